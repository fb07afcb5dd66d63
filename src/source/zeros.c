#include "source/zeros.h"

#include <string.h>

#include "base/arithmetic.h"

typedef struct zeros {
    tl_source source;
    tl_handle handle;
} zeros;

static bool submit(tl_read *read) {
    for (const struct iovec *to = read->vectors; read->done < read->needed; to++) {
        size_t size = tl_min(to->iov_len, read->needed - read->done);
        memset(to->iov_base, 0, size);
        read->done += size;
    }
    return true;
}

static tl_status prepare(tl_read *read, uint64_t begin, uint64_t end) {
    static const tl_engine_ops engine = {.submit = submit};
    (void)begin, (void)end;
    read->engine = &engine;
    return TL_OK;
}

static tl_status open_handle(const tl_source *source, const tl_strategy *strategy,
                             tl_handle **handle, tl_error *error) {
    (void)strategy, (void)error;
    *handle = &((zeros *)source)->handle;
    return TL_OK;
}

tl_source *tl_zeros_create(const char *path) {
    static const tl_source_ops ops = {.open_handle = open_handle, .prepare = prepare};
    zeros *created = tl_source_create(&ops, sizeof *created, path);
    if (created)
        created->handle = (tl_handle){&created->source, 1};
    return created ? &created->source : NULL;
}
