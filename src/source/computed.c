#include "source/computed.h"

#include <string.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/heap.h"

void *tl_computed_create(const tl_source_ops *ops, size_t size, const char *path) {
    tl_computed_source *created = tl_source_create(ops, size, path);
    if (created)
        created->handle = (tl_handle){&created->source, 1};
    return created;
}

tl_status tl_computed_open_handle(const tl_source *source, const tl_strategy *strategy,
                                  tl_handle **handle, tl_error *error) {
    (void)strategy, (void)error;
    *handle = &((tl_computed_source *)source)->handle;
    return TL_OK;
}

/* Many vectors might each cost a request, so they are filled from one. */
static bool submit(tl_read *read) {
    const struct iovec *vector = read->vectors;
    unsigned char *joined = read->vector_count > 1 ? malloc(read->needed) : NULL;
    read->status =
        read->vector_count > 1 && !joined
            ? tl_fail_memory(read->failure)
            : tl_source_read(read->handle->source, joined ? joined : vector->iov_base, read->needed,
                             read->offset, read->cancel_check, read->failure);
    for (size_t done = 0; joined && read->status == TL_OK && done < read->needed; vector++) {
        memcpy(vector->iov_base, joined + done, tl_min(vector->iov_len, read->needed - done));
        done += vector->iov_len;
    }
    free(joined);
    return true;
}

tl_status tl_computed_prepare(tl_read *read, uint64_t begin, uint64_t end) {
    static const tl_engine_ops engine = {.submit = submit};
    (void)begin, (void)end;
    read->engine = &engine;
    return TL_OK;
}

static tl_status read_zeros(const tl_source *source, void *bytes, size_t size, uint64_t offset,
                            tl_cancel_check cancel_check, tl_error *error) {
    (void)source, (void)offset, (void)cancel_check, (void)error;
    memset(bytes, 0, size);
    return TL_OK;
}

tl_source *tl_zeros_create(const char *path) {
    static const tl_source_ops ops = {
        .read = read_zeros, .open_handle = tl_computed_open_handle, .prepare = tl_computed_prepare};
    return tl_computed_create(&ops, sizeof(tl_computed_source), path);
}
