#include "model/resolve.h"

#include "base/error.h"
#include "base/heap.h"
#include "format/filename.h"
#include "model/distributed.h"
#include "model/index_file.h"
#include "os/thread_group.h"

/* Headers are read in parallel, because on a cold disk or a network each one is mostly waiting. */
enum {
    SHARDS_PER_THREAD = 4,
    MOST_THREADS = 8,
};

tl_model *tl_model_create(const tl_source_ops *kind) {
    tl_model *model = tl_allocate(1, sizeof *model);
    if (model)
        *model = (tl_model){.references = 1, .users = 1, .kind = kind};
    return model;
}

tl_status tl_resolver_set_folder(tl_resolver *resolver, const char *first, const char *second,
                                 bool is_model, tl_error *error) {
    tl_model *model = resolver->model;
    free(model->folder);
    model->folder = tl_concatenate(first, second, tl_missing_slash(second[0] ? second : first));
    model->is_folder = is_model && model->folder;
    return model->folder ? TL_OK : tl_fail_memory(error);
}

static tl_status open_head(tl_resolver *resolver, const char *path, tl_file_head *head,
                           tl_error *error) {
    const tl_model *model = resolver->model;
    return tl_file_head_open(head, model->kind, model->endpoint, path, resolver->canceller, error);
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
    if (shard->source)
        return TL_OK;
    tl_file_head head;
    tl_status status = open_head(resolver, shard->path, &head, error);
    if (status == TL_ERROR_NOT_FOUND && index_path)
        tl_error_append(error, "; this shard of %s is missing", tl_show_string(index_path).text);
    return status == TL_OK ? tl_shard_read(shard, (uint32_t)number, &head, resolver->options, error)
                           : status;
}

static tl_status read_shards(tl_resolver *resolver, const char *folder, const char *const *names,
                             size_t count, tl_error *error) {
    tl_status status = name_shards(resolver->model, folder, names, count, error);
    if (status != TL_OK)
        return status;
    /* The first remote file goes alone, since its response may move the endpoint. */
    const tl_model *model = resolver->model;
    const tl_source *first = model->index.source;
    if (!first && model->endpoint) {
        if ((status = read_shard(resolver, 0, error)) != TL_OK)
            return status;
        first = model->shards->source;
    }
    size_t threads = first && first->connections ? first->connections
                                                 : tl_min(count / SHARDS_PER_THREAD, MOST_THREADS);
    return tl_run_tasks(
        &(tl_tasks){read_shard, resolver, count, threads, .canceller = resolver->canceller}, error);
}

/* Shards are replaced only after their index. So if that is still in place once the last of them is
 * open, they are all of one version, and one that is missing is really missing. */
static tl_status check_index(const tl_file_head *head, tl_status status, tl_error *error) {
    if (status == TL_ERROR_CANCELLED)
        return status;
    tl_error cause;
    tl_status verdict = head->source->ops->check(head->source, head->cancel_check, &cause);
    return verdict == TL_OK || (status != TL_OK && verdict != TL_ERROR_CHANGED)
               ? status
               : tl_fail_as(error, &cause);
}

static tl_status list_indexed(tl_resolver *resolver, const char *folder, const tl_file_head *head,
                              tl_error *error) {
    tl_index index;
    char *text = NULL;
    tl_status status = tl_file_head_read_index(head, &index, &text, error);
    if (status == TL_OK)
        status = read_shards(resolver, folder, index.files, index.file_count, error);
    if (status == TL_OK)
        status = tl_model_list_indexed(resolver->model, &index, resolver->model->index.path, error);
    tl_index_free(&index);
    free(text);
    return status;
}

static tl_status list_dcp(tl_resolver *resolver, const char *folder, const tl_file_head *head,
                          tl_error *error) {
    tl_dcp dcp;
    tl_status status = tl_shard_read_dcp(head, &dcp, error);
    resolver->model->index.header = dcp.header;
    resolver->options.has_blobs = true;
    if (status == TL_OK)
        status = read_shards(resolver, folder, dcp.files, dcp.file_count, error);
    resolver->options.has_blobs = false;
    if (status == TL_OK)
        status =
            tl_model_list_dcp(resolver->model, &dcp, resolver->options, resolver->canceller, error);
    dcp.header = NULL;
    tl_dcp_free(&dcp);
    return status;
}

static bool is_dcp_metadata(const tl_resolver *resolver, const tl_file_head *head) {
    return !resolver->options.safetensors_only &&
           tl_dcp_recognises((tl_text){head->bytes, head->size});
}

/* It takes the path and the head's source over. */
static tl_status open_index(tl_resolver *resolver, const char *folder, char *path,
                            const tl_file_head *head, tl_error *error) {
    tl_shard *file = &resolver->model->index;
    *file = (tl_shard){.path = path, .info = {.path = path, .name = path + strlen(folder)}};
    tl_shard_adopt(file, head->source);
    tl_status status =
        (is_dcp_metadata(resolver, head) ? list_dcp : list_indexed)(resolver, folder, head, error);
    status = check_index(head, status, error);
    tl_source_close(file->source, false);
    return status;
}

static tl_status open_lone_shard(tl_resolver *resolver, const char *folder, const char *name,
                                 const tl_file_head *head, tl_error *error) {
    tl_status status = name_shards(resolver->model, folder, &name, 1, error);
    if (status == TL_OK)
        status = tl_shard_read(resolver->model->shards, 0, head, resolver->options, error);
    else
        tl_source_free(head->source);
    return status == TL_OK ? tl_model_list_all(resolver->model, error) : status;
}

tl_status tl_resolve_file(tl_resolver *resolver, const char *folder, const char *name,
                          tl_error *error) {
    char *path = tl_concatenate(folder, name, "");
    if (!path)
        return tl_fail_memory(error);
    tl_file_head head;
    tl_status status = open_head(resolver, path, &head, error);
    if (status == TL_OK && (tl_file_head_is_index(&head) || is_dcp_metadata(resolver, &head)))
        return open_index(resolver, folder, path, &head, error);
    free(path);
    return status == TL_OK ? open_lone_shard(resolver, folder, name, &head, error) : status;
}

tl_status tl_resolve_shards(tl_resolver *resolver, const char *folder, const char *const *names,
                            size_t count, tl_error *error) {
    tl_status status = read_shards(resolver, folder, names, count, error);
    return status == TL_OK ? tl_model_list_all(resolver->model, error) : status;
}

tl_status tl_resolve_rank_shards(tl_resolver *resolver, const char *folder, const tl_listing *files,
                                 tl_error *error) {
    tl_status status =
        read_shards(resolver, folder, (const char *const *)files->names, files->count, error);
    return status == TL_OK ? tl_model_list_dcp_shards(resolver->model, error) : status;
}

/* A listing leaves hidden names out, so there the other files of a checkpoint must tell. */
static bool may_have(const tl_resolver *resolver, const char *name) {
    const tl_file_list *listing = &resolver->listing;
    bool may = !resolver->is_listed || tl_file_list_find(listing, name, false);
    for (size_t i = 0; !may && name[0] == '.' && i < listing->count; i++)
        may = tl_has_suffix(listing->files[i].name, TL_DCP_SUFFIX);
    return may;
}

tl_status tl_resolve_pytorch_folder(tl_resolver *resolver, const char *folder, tl_status outcome,
                                    tl_error *error) {
    const char *name = "";
    for (size_t i = 0; name[0] != '.' && !resolver->options.safetensors_only && !resolver->variant;
         i++) {
        name = tl_pytorch_name(i) ? tl_pytorch_name(i) : TL_DCP_METADATA_NAME;
        if (!may_have(resolver, name))
            continue;
        tl_error cause;
        if (tl_resolve_file(resolver, folder, name, &cause) == TL_OK)
            return TL_OK;
        if (!tl_resolver_found_nothing(resolver, &cause) ||
            (cause.system_code == EACCES && !resolver->model->endpoint))
            return tl_fail_as(error, &cause);
    }
    return outcome;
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
    tl_file_head head = {0};
    tl_index_file file = {0};
    tl_error cause;
    tl_status status = path ? open_head(resolver, path, &head, &cause) : tl_fail_memory(&cause);
    if (status == TL_OK)
        status = tl_file_head_read_index(&head, &file.index, &file.text, &cause);
    size_t count = 0;
    bool fits = status == TL_OK && fits_single(resolver->model, &file.index, &count);
    bool decides = fits && tl_index_has_single_as_shard(&file.index);
    *hides_index = status == TL_OK && !decides && !(fits && count == resolver->model->tensor_count);
    tl_index_file_free(&file);
    tl_source_free(head.source);
    free(path);
    if (decides) {
        tl_model_clear(resolver->model);
        return tl_resolve_file(resolver, folder, name, error);
    }
    /* S3 answers 403 for a missing key, unless the caller may list the bucket. */
    bool is_remote = resolver->model->endpoint != NULL;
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
