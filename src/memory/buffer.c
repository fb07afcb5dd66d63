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

static tl_status fail_to_allocate(size_t size, tl_error *error) {
    return TL_FAIL(error, TL_ERROR_MEMORY, "out of memory: cannot allocate %zu bytes", size);
}

tl_status tl_buffer_allocate_host(size_t size, tl_buffer **buffer, tl_error *error) {
    *buffer = NULL;
    unsigned char *data = size <= PTRDIFF_MAX ? tl_map_pages(mapped_size(size)) : NULL;
    return data ? describe(data, size, true, buffer, error) : fail_to_allocate(size, error);
}

tl_status tl_buffer_recycle(tl_context *context, size_t size, size_t alignment, tl_buffer **buffer,
                            tl_error *error) {
    context = size >= TL_WORTH_RECYCLING && size <= PTRDIFF_MAX ? tl_context_retain(context) : NULL;
    if (!context)
        return tl_buffer_create(size, alignment, buffer, error);
    *buffer = NULL;
    bool was_used = false;
    unsigned char *data = tl_context_take_pages(context, mapped_size(size), &was_used);
    tl_status status =
        data ? describe(data, size, true, buffer, error) : fail_to_allocate(size, error);
    if (*buffer) {
        (*buffer)->context = context;
        (*buffer)->is_resident = was_used;
    } else {
        tl_context_unref(context);
    }
    return status;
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
    if (buffer->context)
        tl_context_give_pages(buffer->context, (tl_pages){buffer->data, mapped_size(buffer->size)});
    else if (buffer->is_ours)
        tl_sys_munmap(buffer->data, mapped_size(buffer->size));
    tl_context_unref(buffer->context);
    free(buffer->edges);
    free(buffer);
}

void *tl_buffer_data(const tl_buffer *buffer) {
    return buffer->data;
}

size_t tl_buffer_size(const tl_buffer *buffer) {
    return buffer->size;
}

#define WORTH_A_CALL (64 * TL_KIB)

void tl_prefault(void *start, size_t size) {
    if (size < WORTH_A_CALL)
        return;
    unsigned char *first = tl_address_down(start, tl_sys_page_size());
    tl_sys_madvise(first, size + (size_t)((unsigned char *)start - first), MADV_POPULATE_WRITE);
}

bool tl_seems_resident(void *start, size_t size) {
    unsigned char state = 0;
    if (size >= WORTH_A_CALL)
        tl_sys_mincore(tl_address_down((unsigned char *)start + size / 2, tl_sys_page_size()), 1,
                       &state);
    return state & 1;
}
