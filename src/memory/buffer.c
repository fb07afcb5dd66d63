#include "memory/buffer.h"

#include "base/error.h"
#include "base/heap.h"
#include "base/text.h"
#include "os/system.h"

static size_t mapped_size(size_t size) {
    return tl_round_up(tl_max(size, 1), tl_sys_page_size());
}

static tl_status describe(unsigned char *data, size_t size, bool is_ours, tl_buffer **result,
                          tl_error *error) {
    tl_buffer *buffer = tl_allocate(1, sizeof *buffer);
    if (!buffer) {
        if (is_ours)
            tl_sys_munmap(data, mapped_size(size));
        return tl_fail_memory(error);
    }
    *buffer = (tl_buffer){.references = 1, .data = data, .size = size, .is_ours = is_ours};
    *result = buffer;
    return TL_OK;
}

/* A huge page needs an aligned address, so a large mapping is made too long and then trimmed. */
static int map_anonymous(size_t size, unsigned char **data) {
    size_t slack = size >= TL_HUGE_PAGE ? TL_HUGE_PAGE : 0;
    unsigned char *mapping = NULL;
    int result = tl_sys_mmap(size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
                             0, &mapping);
    *data = mapping;
    if (result < 0 || slack == 0)
        return result;
    *data = tl_address_up(mapping, TL_HUGE_PAGE);
    size_t before = (size_t)(*data - mapping);
    if (before > 0)
        tl_sys_munmap(mapping, before);
    tl_sys_munmap(*data + size, slack - before);
    tl_sys_madvise(*data, size, MADV_HUGEPAGE);
    return 0;
}

tl_status tl_buffer_allocate_host(size_t size, tl_buffer **buffer, tl_error *error) {
    *buffer = NULL;
    unsigned char *data = NULL;
    if (size > PTRDIFF_MAX || map_anonymous(mapped_size(size), &data) < 0)
        return TL_FAIL(error, TL_ERROR_MEMORY, "out of memory: cannot allocate %zu bytes", size);
    return describe(data, size, true, buffer, error);
}

tl_status tl_buffer_create(size_t size, size_t alignment, tl_buffer **result, tl_error *error) {
    if (size >= TL_HUGE_PAGE)
        return tl_buffer_allocate_host(size, result, error);
    tl_buffer *buffer = tl_allocate(sizeof *buffer + alignment + size, 1);
    if (!buffer)
        return tl_fail_memory(error);
    *buffer =
        (tl_buffer){.references = 1, .data = tl_address_up(buffer + 1, alignment), .size = size};
    *result = buffer;
    return TL_OK;
}

tl_status tl_buffer_wrap_host(void *data, size_t size, tl_buffer **buffer, tl_error *error) {
    return describe(data, size, false, buffer, error);
}

tl_status tl_buffer_map(const tl_file *file, uint64_t offset, size_t size, bool is_sparse,
                        tl_buffer **buffer, tl_error *error) {
    /* Without MAP_NORESERVE, a private mapping larger than memory is refused, written or not. */
    unsigned char *data = NULL;
    int result = tl_sys_mmap(mapped_size(size), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                             file->descriptor, offset, &data);
    if (result == -ENOMEM)
        return tl_fail_system(error, ENOMEM, file->path, "map the file");
    if (result < 0)
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED,
                       "%s: the mount refuses mmap (%s); use another engine",
                       tl_show_string(file->path).text, strerror(-result));
    /* MADV_RANDOM alone would fetch one small page at a time. */
    if (size >= TL_HUGE_PAGE && tl_sys_madvise(data, size, MADV_HUGEPAGE) == 0 && is_sparse)
        tl_sys_madvise(data, size, MADV_RANDOM);
    return describe(data, size, true, buffer, error);
}

tl_buffer *tl_buffer_retain(tl_buffer *buffer) {
    buffer->references++;
    return buffer;
}

void tl_buffer_release(tl_buffer *buffer) {
    if (buffer && buffer->drop_regions)
        buffer->drop_regions(buffer);
    tl_buffer_unref(buffer);
}

void tl_buffer_unref(tl_buffer *buffer) {
    if (!buffer || --buffer->references > 0)
        return;
    if (buffer->detach)
        buffer->detach(buffer);
    if (buffer->release)
        buffer->release(buffer->owner);
    if (buffer->is_ours)
        tl_sys_munmap(buffer->data, mapped_size(buffer->size));
    free(buffer->edges);
    free(buffer);
}

void *tl_buffer_data(const tl_buffer *buffer) {
    return buffer->data;
}

size_t tl_buffer_size(const tl_buffer *buffer) {
    return buffer->size;
}

void tl_prefault(void *start, size_t size) {
    if (size < 64 * TL_KIB)
        return;
    unsigned char *first = tl_address_down(start, tl_sys_page_size());
    tl_sys_madvise(first, size + (size_t)((unsigned char *)start - first), MADV_POPULATE_WRITE);
}
