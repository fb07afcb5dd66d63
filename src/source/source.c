#include "source/source.h"

#include "base/error.h"
#include "base/heap.h"
#include "base/text.h"

void *tl_source_create(const tl_source_ops *ops, size_t size, const char *path) {
    tl_source *source = tl_allocate_zeroed(size + strlen(path) + 1, 1);
    if (source)
        *source = (tl_source){ops, .path = memcpy((char *)source + size, path, strlen(path) + 1)};
    return source;
}

void tl_source_close(tl_source *source, bool may_hold) {
    if (source && source->ops->close)
        source->ops->close(source, may_hold);
}

void tl_source_free(tl_source *source) {
    tl_source_close(source, false);
    free(source);
}

tl_status tl_source_map(const tl_source *source, uint64_t offset, size_t size, bool is_sparse,
                        tl_buffer **buffer, tl_error *error) {
    if (source->ops->map)
        return source->ops->map(source, offset, size, is_sparse, buffer, error);
    return TL_FAIL(error, TL_ERROR_UNSUPPORTED,
                   "%s: only a local file can be mapped; use the auto engine",
                   tl_show_string(source->path).text);
}
