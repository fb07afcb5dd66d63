#include "model/resolve.h"

#include "base/error.h"
#include "base/heap.h"
#include "format/filename.h"
#include "format/safetensors/frame.h"
#include "model/index_file.h"
#include "os/thread_group.h"

/* Headers are read in parallel, because on a cold disk or a network each one is mostly waiting. */
enum {
    SHARDS_PER_THREAD = 4,
    MOST_THREADS = 8,
    MOST_REMOTE_THREADS = 16,
};

static tl_status open_start(tl_resolver *resolver, const char *path, tl_file_head *head,
                            tl_error *error) {
    tl_endpoint *endpoint = resolver->model->endpoint;
    return endpoint ? tl_file_head_fetch(head, endpoint, path,
                                         (tl_cancel_check){tl_should_continue, resolver->canceller},
                                         error)
                    : tl_file_head_read(head, path, error);
}

/* `folder` ends with a slash. */
static tl_status name_shards(tl_model *model, const char *folder, const char *const *names,
                             size_t count, tl_error *error) {
    model->shards = tl_allocate(count, sizeof *model->shards);
    if (!model->shards)
        return tl_fail_memory(error);
    for (; model->shard_count < count; model->shard_count++) {
        char *path = tl_concatenate(folder, names[model->shard_count], "");
        if (!path)
            return tl_fail_memory(error);
        model->shards[model->shard_count] =
            (tl_shard){.path = path, .info = {.path = path, .name = path + strlen(folder)}};
    }
    return TL_OK;
}

static tl_status read_shard(void *context, size_t number, tl_error *error) {
    tl_resolver *resolver = context;
    const char *index_path = resolver->model->index.path;
    tl_shard *shard = &resolver->model->shards[number];
    tl_file_head head;
    tl_status status = open_start(resolver, shard->path, &head, error);
    if (status == TL_ERROR_NOT_FOUND && index_path)
        tl_error_append(error, "; this shard of %s is missing", tl_show_string(index_path).text);
    if (status != TL_OK)
        return status;
    status = tl_shard_read(shard, (uint32_t)number, &head, resolver->options, error);
    tl_file_close(&head.file);
    return status;
}

static tl_status read_shards(tl_resolver *resolver, const char *folder, const char *const *names,
                             size_t count, tl_error *error) {
    tl_status status = name_shards(resolver->model, folder, names, count, error);
    if (status != TL_OK)
        return status;
    /* A server that ignores ranges may also serve one request at a time. */
    const tl_object *index = resolver->model->index.object;
    size_t threads = !index                  ? tl_min(count / SHARDS_PER_THREAD, MOST_THREADS)
                     : index->ignores_ranges ? 1
                                             : MOST_REMOTE_THREADS;
    return tl_run_cancellable_tasks(read_shard, resolver, count, tl_min(threads, count),
                                    resolver->canceller, error);
}

/* Shards are replaced only after their index. So if that is still in place once the last of them is
 * open, they are all of one version, and one that is missing is really missing. */
static tl_status check_index(const tl_file_head *head, tl_status status, tl_error *error) {
    tl_object *object = head->object;
    if (status == TL_ERROR_CANCELLED || (object && object->is_immutable))
        return status;
    tl_error cause;
    tl_status verdict = object
                            ? tl_object_read(object, &(char){0}, 1, 0, head->cancel_check, &cause)
                            : tl_file_check_path(&head->file, &cause);
    return verdict == TL_OK || (status != TL_OK && verdict != TL_ERROR_CHANGED)
               ? status
               : tl_fail_as(error, &cause);
}

static tl_status open_index(tl_resolver *resolver, const char *folder, tl_file_head *head,
                            tl_error *error) {
    tl_shard *file = &resolver->model->index;
    char *path = tl_concatenate(head->file.path, "", "");
    if (!path)
        return tl_fail_memory(error);
    *file = (tl_shard){.path = path, .info = {.path = path, .name = path + strlen(folder)}};
    tl_shard_identify(file, head, false);
    tl_index index;
    char *text = NULL;
    tl_status status = tl_file_head_read_index(head, &index, &text, error);
    if (status == TL_OK)
        status = read_shards(resolver, folder, index.files, index.file_count, error);
    if (status == TL_OK)
        status = tl_model_list_indexed(resolver->model, &index, path, error);
    tl_index_free(&index);
    free(text);
    return check_index(head, status, error);
}

static tl_status open_lone_shard(tl_resolver *resolver, const char *folder, const char *name,
                                 tl_file_head *head, tl_error *error) {
    tl_status status = name_shards(resolver->model, folder, &name, 1, error);
    if (status == TL_OK)
        status = tl_shard_read(resolver->model->shards, 0, head, resolver->options, error);
    return status == TL_OK ? tl_model_list_all(resolver->model, error) : status;
}

/* Any extension will do, so the content tells an index from a safetensors file. */
tl_status tl_resolve_file(tl_resolver *resolver, const char *folder, const char *name,
                          tl_error *error) {
    char *path = tl_concatenate(folder, name, "");
    if (!path)
        return tl_fail_memory(error);
    tl_file_head head;
    tl_status status = open_start(resolver, path, &head, error);
    if (status == TL_OK) {
        status = tl_frame_is_json((tl_text){head.bytes, head.size})
                     ? open_index(resolver, folder, &head, error)
                     : open_lone_shard(resolver, folder, name, &head, error);
        tl_file_close(&head.file);
    }
    free(path);
    return status;
}

tl_status tl_resolve_shards(tl_resolver *resolver, const char *folder, const char *const *names,
                            size_t count, tl_error *error) {
    tl_status status = read_shards(resolver, folder, names, count, error);
    return status == TL_OK ? tl_model_list_all(resolver->model, error) : status;
}

/* Counts the tensors that the index puts in the lone file, and says whether that has them all. */
static bool fits_single(const tl_model *single, const tl_index *index, size_t *count) {
    bool fits = true;
    for (size_t i = 0; i < index->entry_count; i++) {
        const tl_index_entry *entry = &index->entries[i];
        tl_text path = entry->path;
        tl_take_word(&path, "./");
        bool is_in_single = tl_text_equal(path, TL_LITERAL(TL_SINGLE_NAME));
        *count += is_in_single;
        fits &= !is_in_single || tl_model_find(single, entry->name);
    }
    return fits;
}

/* An index that cannot be read is no reason to refuse a file that can. */
tl_status tl_resolve_beside_single(tl_resolver *resolver, const char *folder, const char *name,
                                   bool *hides_index, tl_error *error) {
    char *path = tl_concatenate(folder, name, "");
    tl_file_head head = {.file.descriptor = -1};
    tl_index_file file = {0};
    tl_error cause;
    tl_status status = path ? open_start(resolver, path, &head, &cause) : tl_fail_memory(&cause);
    if (status == TL_OK)
        status = tl_file_head_read_index(&head, &file.index, &file.text, &cause);
    size_t count = 0;
    bool fits = status == TL_OK && fits_single(resolver->model, &file.index, &count);
    bool decides = fits && tl_index_has_single_as_shard(&file.index);
    *hides_index = status == TL_OK && !decides && !(fits && count == resolver->model->tensor_count);
    tl_index_file_free(&file);
    tl_file_close(&head.file);
    free(path);
    if (decides) {
        tl_model_clear(resolver->model);
        return tl_resolve_file(resolver, folder, name, error);
    }
    /* S3 answers 403 for a missing key, unless the caller may list the bucket. */
    bool is_remote = resolver->model->endpoint;
    if (status == TL_OK || status == TL_ERROR_NOT_FOUND ||
        (is_remote && cause.system_code == EACCES))
        return TL_OK;
    bool is_refused =
        is_remote ? head.size == 0 && status != TL_ERROR_CANCELLED && status != TL_ERROR_MEMORY
                  : cause.system_code == EACCES;
    if (status != TL_ERROR_FORMAT && !is_refused)
        return tl_fail_as(error, &cause);
    tl_warn(resolver->warner, "%s; so this index is passed over, and " TL_SINGLE_NAME " is read",
            cause.message);
    return TL_OK;
}
