/* Tensors share a mapping so that they can share huge pages and reads. The pages inside a tensor
 * are its alone; the two at its edges are counted, and go back with their last lease. Counting
 * takes no lock, so a forked child can free tensors whatever its parent's threads were doing. */
#include "memory/lease.h"

#include "base/heap.h"
#include "os/system.h"

/* Giving back part of a file's huge page unmaps all of it, which its neighbours then pay for. */
#define WORTH_RETURNING (256 * TL_KIB)

bool tl_buffer_divide(tl_buffer *buffer, size_t count) {
    if (count < 2 || !buffer->is_ours)
        return true;
    buffer->edges = count <= UINT32_MAX / 2 ? tl_allocate(count * 2, sizeof *buffer->edges) : NULL;
    return buffer->edges != NULL;
}

/* No other thread can see the buffer's counters yet. */
static uint32_t count_edge(tl_buffer *buffer, size_t offset) {
    size_t page = tl_round_down(offset, tl_sys_page_size());
    unsigned leases = 0;
    if (buffer->edge_count > 0 && buffer->last_edge_page == page)
        leases = buffer->edges[buffer->edge_count - 1];
    else
        buffer->edge_count++;
    buffer->last_edge_page = page;
    atomic_init(&buffer->edges[buffer->edge_count - 1], leases + 1);
    return buffer->edge_count - 1;
}

tl_lease tl_lease_take(tl_buffer *buffer, size_t offset, size_t size) {
    tl_lease lease = {.buffer = tl_buffer_retain(buffer)};
    if (buffer->edges) {
        lease.first_edge = count_edge(buffer, offset);
        lease.last_edge = count_edge(buffer, offset + size - 1);
    }
    return lease;
}

void tl_lease_end(tl_lease lease, unsigned char *data, size_t size) {
    tl_buffer *buffer = lease.buffer;
    size_t page = tl_sys_page_size();
    if (buffer && buffer->is_common && size >= WORTH_RETURNING) {
        unsigned char *begin = tl_address_up(data, page);
        tl_sys_madvise(begin, (size_t)(tl_address_down(data + size, page) - begin), MADV_DONTNEED);
    } else if (buffer && buffer->edges && buffer->references > 1) {
        bool keep_first = --buffer->edges[lease.first_edge] > 0;
        bool keep_last = --buffer->edges[lease.last_edge] > 0;
        unsigned char *begin = tl_address_down(data, page);
        unsigned char *end = tl_address_up(data + size, page);
        /* A lease within one page counts on it twice, and only the second count tells. */
        if (keep_first && lease.first_edge != lease.last_edge)
            begin += page;
        if (keep_last)
            end -= page;
        if (begin < end)
            tl_sys_madvise(begin, (size_t)(end - begin), MADV_DONTNEED);
    }
    tl_buffer_unref(buffer);
}

/* Otherwise khugepaged would rebuild a huge page around each living tensor, and with it take back
 * the memory that freed ones gave up. The huge pages that are there stay. */
void tl_buffer_mark_filled(tl_buffer *buffer) {
    if (buffer->edges && buffer->size >= TL_HUGE_PAGE)
        tl_sys_madvise(buffer->data, buffer->size, MADV_NOHUGEPAGE);
}
