#include "model/file_head.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/heap.h"
#include "format/json.h"
#include "format/safetensors/frame.h"

tl_status tl_file_head_open(tl_file_head *head, const tl_source_ops *kind, void *context,
                            const char *path, tl_canceller *canceller, tl_error *error) {
    head->source = NULL;
    head->base = 0;
    head->cancel_check = tl_cancel_check_of(canceller);
    tl_status status = kind->open(context, path, (struct iovec){head->bytes, sizeof head->bytes},
                                  head->cancel_check, &head->source, error);
    head->size = head->source ? tl_min(head->source->size, sizeof head->bytes) : 0;
    return status;
}

tl_status tl_file_head_read(const tl_file_head *head, void *bytes, size_t size, uint64_t offset,
                            tl_error *error) {
    size_t known = offset < head->size ? tl_min(size, head->size - offset) : 0;
    if (known > 0)
        memcpy(bytes, head->bytes + offset, known);
    return tl_source_read(head->source, (char *)bytes + known, size - known,
                          head->base + offset + known, head->cancel_check, error);
}

tl_status tl_file_head_read_all(const tl_file_head *head, char **bytes, tl_error *error) {
    const tl_source *source = head->source;
    *bytes = tl_allocate(source->size + TL_JSON_PADDING, 1);
    return *bytes ? tl_file_head_read(head, *bytes, source->size, 0, error)
                  : tl_fail_system(error, ENOMEM, source->path, "read");
}

bool tl_file_head_is_index(const tl_file_head *head) {
    return tl_frame_is_json((tl_text){head->bytes, head->size});
}

tl_status tl_file_head_read_index(const tl_file_head *head, tl_index *index, char **text,
                                  tl_error *error) {
    const tl_source *source = head->source;
    *index = (tl_index){0};
    *text = NULL;
    if (source->size > TL_MAX_INDEX_SIZE)
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "%s: an index of %" PRIu64 " bytes is over the limit of 256 MiB",
                       tl_show_string(source->path).text, source->size);
    tl_status status = tl_file_head_read_all(head, text, error);
    if (status == TL_OK && (status = tl_index_parse(*text, source->size, index, error)) != TL_OK)
        tl_error_prefix_path(error, source->path);
    return status;
}
