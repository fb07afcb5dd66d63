/* A fetch completes a snapshot in a cache entry, which is the Hub's or our own. Each file is
 * downloaded under a lock that ends with its process, so that another can take the download over.
 */
#include <tensorlift/fetch.h>

#include <stdio.h>

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "model/companions.h"
#include "net/hub_cache.h"
#include "os/writing.h"
#include "save/commit/overwrite.h"
#include "save/sink/target.h"
#include "source/url.h"
#include "tools/pull/cache.h"
#include "tools/pull/download.h"

struct tl_local_copy {
    int use; /* The descriptor that keeps it in use, or -1. */
    tl_path path;
};

typedef struct cached_file {
    tl_download download;
    char *name;               /* Below the model's folder. */
    const tl_file_head *head; /* NULL unless it is a companion. */
    bool is_there;
} cached_file;

typedef struct fetcher {
    const tl_model *model;
    tl_fetch_options options;
    tl_downloader downloader;
    tl_version_finder finder;
    tl_companions companions;
    cached_file *files; /* The companions come first. */
    size_t count;
    size_t first_of_run; /* The file that the running tasks count from. */
    bool lacks_file;
    atomic_bool has_told_of_wait;
    tl_path entry;
    tl_path locks;
    tl_path snapshot; /* Where the model's folder is in it. */
} fetcher;

/* A file that was opened from the cache needs nothing. */
static tl_status add_file(fetcher *fetcher, const char *prefix, const char *name, tl_source *source,
                          const tl_header *header, tl_error *error) {
    cached_file *file = &fetcher->files[fetcher->count++];
    tl_builder tidy = {0};
    tl_build_string(&tidy, prefix);
    tl_build_tidy_path(&tidy, name);
    *file = (cached_file){
        {.source = source}, tl_build_finish(&tidy), .is_there = !tl_source_object(source)};
    return file->name
               ? tl_find_version(&fetcher->finder, source, header, &file->download.version, error)
               : tl_fail_memory(error);
}

static tl_status add_part(fetcher *fetcher, const tl_model *part, tl_error *error) {
    const char *prefix = tl_model_part_prefix(fetcher->model, part);
    tl_status status = TL_OK;
    for (const tl_shard *shard = part->shards;
         status == TL_OK && shard < part->shards + part->shard_count; shard++)
        status = add_file(fetcher, prefix, shard->info.name, shard->source, shard->header, error);
    return status == TL_OK && part->index.path
               ? add_file(fetcher, prefix, part->index.info.name, part->index.source, NULL, error)
               : status;
}

static tl_status list_files(fetcher *fetcher, tl_error *error) {
    const tl_model *model = fetcher->model;
    const tl_fetch_options *options = &fetcher->options;
    tl_companions *companions = &fetcher->companions;
    fetcher->finder.trusts_cache = true;
    tl_companion_rules rules = {&fetcher->downloader.canceller, TL_WARNER_OF(options),
                                .for_lone_file = options->companions_only};
    tl_status status =
        options->weights_only ? TL_OK : tl_companions_open(companions, model, rules, error);
    size_t most = companions->count;
    for (size_t i = 0; i < tl_model_part_count(model); i++)
        most += tl_model_part(model, i)->shard_count + 1;
    if (status == TL_OK && !(fetcher->files = tl_allocate(most, sizeof *fetcher->files)))
        return tl_fail_memory(error);
    for (size_t i = 0; status == TL_OK && i < companions->count; i++) {
        status = add_file(fetcher, "", companions->items[i].name, companions->items[i].head.source,
                          NULL, error);
        fetcher->files[i].head = &companions->items[i].head;
    }
    for (size_t i = 0;
         status == TL_OK && !options->companions_only && i < tl_model_part_count(model); i++)
        status = add_part(fetcher, tl_model_part(model, i), error);
    return status;
}

static tl_path blob_path(const fetcher *fetcher, const cached_file *file) {
    return tl_path_join(tl_path_join(fetcher->entry.text, "blobs").text, file->download.version.id);
}

static bool has_blob(const fetcher *fetcher, const cached_file *file) {
    struct statx found;
    return tl_sys_stat(AT_FDCWD, blob_path(fetcher, file).text, 0, &found) == 0 &&
           found.stx_size == file->download.source->size;
}

static tl_status make_folder(const char *path, tl_error *error) {
    int result = tl_make_folders(path, false);
    return result >= 0 ? TL_OK : tl_fail_system(error, -result, path, "make the folder");
}

/* The link is relative, so that the cache can be moved. One that is there has the same bytes. */
static tl_status link_to_blob(const fetcher *fetcher, const cached_file *file, tl_error *error) {
    tl_path path = tl_path_join(fetcher->snapshot.text, file->name);
    tl_path target = tl_path_join("blobs", file->download.version.id);
    for (const char *at = path.text + strlen(fetcher->entry.text) + 1; *at; at++) {
        if (at[0] == '/' && at[1] != '/' && !(at[1] == '.' && at[2] == '/'))
            target = tl_path_join("..", target.text);
    }
    tl_status status = make_folder(tl_path_folder(path.text).text, error);
    int result = status == TL_OK ? tl_sys_make_link(target.text, path.text) : 0;
    if (result == -EEXIST && has_blob(fetcher, file) && tl_sys_access(path.text, F_OK) == -ENOENT) {
        tl_sys_unlink(path.text);
        result = tl_sys_make_link(target.text, path.text);
    }
    return result == 0 || result == -EEXIST
               ? status
               : tl_fail_system(error, -result, path.text, "make the link");
}

static tl_status store_companion(fetcher *fetcher, const cached_file *file, tl_error *error) {
    const tl_source *source = file->download.source;
    char *bytes = NULL;
    tl_status status = tl_file_head_read_all(file->head, &bytes, error);
    if (status == TL_OK)
        status = tl_check_bytes((tl_text){bytes, source->size}, &file->download.version,
                                source->path, error);
    if (status == TL_OK)
        status = tl_replace_file(blob_path(fetcher, file).text, TL_TARGET_NAME, true, bytes,
                                 source->size, error);
    free(bytes);
    fetcher->downloader.done += status == TL_OK ? source->size : 0;
    return status;
}

/* The Hub's client would append to a file named ID.incomplete, whatever is in it. */
static tl_status store_shard(fetcher *fetcher, cached_file *file, tl_error *error) {
    tl_download *download = &file->download;
    tl_path blob = blob_path(fetcher, file);
    download->path = tl_concatenate(blob.text, ".tensorlift", TL_PARTIAL_SUFFIX);
    if (!download->path)
        return tl_fail_memory(error);
    tl_download_resume(download, &fetcher->downloader.canceller);
    fetcher->downloader.done += download->kept;
    tl_status status = tl_download_complete(download, &fetcher->downloader, error);
    int result = status == TL_OK ? tl_sys_rename(download->path, blob.text) : 0;
    if (status == TL_OK)
        tl_remove_partial(download->path);
    return result == 0
               ? status
               : tl_fail_system(error, -result, blob.text, "rename the new file into place");
}

static tl_status store_once(fetcher *fetcher, cached_file *file, tl_error *error) {
    char name[sizeof file->download.version.id + sizeof ".lock"];
    snprintf(name, sizeof name, "%s.lock", file->download.version.id);
    tl_path path = tl_path_join(fetcher->locks.text, name);
    tl_cancel_check cancel_check = {tl_downloader_should_continue, &fetcher->downloader};
    tl_lock lock;
    int result = 0;
    uint64_t start = tl_sys_now();
    do {
        result = tl_lock_take_unless_alive(&lock, path.text);
        if (result < 0 && tl_sys_now() - start > 2 * TL_SECOND &&
            !atomic_exchange(&fetcher->has_told_of_wait, true))
            tl_warn(fetcher->model->endpoint->options.wait_warner,
                    "%s: another process is downloading this file, so this one waits for it",
                    tl_show_string(file->download.source->path).text);
    } while (!has_blob(fetcher, file) && tl_may_wait_for_lock(result, cancel_check));
    tl_status status = TL_OK;
    if (has_blob(fetcher, file))
        fetcher->downloader.done += file->download.source->size;
    else if ((status = tl_explain_lock(result, path.text, error)) == TL_OK)
        status =
            file->head ? store_companion(fetcher, file, error) : store_shard(fetcher, file, error);
    tl_lock_release(&lock, false);
    return status;
}

static tl_status complete_file(void *context, size_t index, tl_error *error) {
    fetcher *fetcher = context;
    cached_file *file = &fetcher->files[fetcher->first_of_run + index];
    return file->is_there ? TL_OK : store_once(fetcher, file, error);
}

/* It also tells the downloader how much is there. */
static uint64_t count_missing_bytes(fetcher *fetcher) {
    tl_downloader *downloader = &fetcher->downloader;
    uint64_t total = 0;
    for (cached_file *file = fetcher->files; file < fetcher->files + fetcher->count; file++) {
        file->is_there |= has_blob(fetcher, file);
        fetcher->lacks_file |= !file->is_there;
        total += file->download.source->size;
        downloader->done += file->is_there ? file->download.source->size : 0;
    }
    downloader->total = total;
    return total - downloader->done;
}

static tl_status download_all(fetcher *fetcher, tl_error *error) {
    tl_downloader *downloader = &fetcher->downloader;
    size_t small_count = fetcher->companions.count;
    size_t large_count = fetcher->count - small_count;
    tl_status status = tl_downloader_report(downloader, error);
    if (status != TL_OK || !fetcher->lacks_file)
        return status;
    status = make_folder(tl_path_join(fetcher->entry.text, "blobs").text, error);
    if (status == TL_OK)
        status = make_folder(fetcher->locks.text, error);
    downloader->at_once = fetcher->companions.threads;
    if (status == TL_OK)
        status = tl_downloader_run(downloader, complete_file, fetcher, small_count, error);
    fetcher->first_of_run = small_count;
    if (status == TL_OK && large_count > 0) {
        downloader->at_once =
            tl_count_downloads_at_once(fetcher->files[small_count].download.source, large_count);
        status = tl_downloader_run(downloader, complete_file, fetcher, large_count, error);
    }
    return status == TL_OK ? tl_downloader_report(downloader, error) : status;
}

static tl_status link_all(const fetcher *fetcher, tl_error *error) {
    tl_status status = make_folder(fetcher->snapshot.text, error);
    for (size_t i = 0; status == TL_OK && i < fetcher->count; i++) {
        if (tl_source_object(fetcher->files[i].download.source))
            status = link_to_blob(fetcher, &fetcher->files[i], error);
    }
    return status;
}

/* A cache that is read-only still serves. */
static void write_ref(const tl_hub_entry *entry) {
    tl_path path = tl_ref_path(entry);
    size_t size = strlen(entry->commit);
    if (strcmp(entry->revision, entry->commit) != 0 &&
        !tl_file_has_bytes(path.text, entry->commit, size) &&
        make_folder(tl_path_folder(path.text).text, NULL) == TL_OK)
        tl_replace_file(path.text, TL_TARGET_NAME, true, entry->commit, size, NULL);
}

/* The Hub's client takes a link for a whole file, so the links come last. */
static tl_status fetch_into_hub_cache(fetcher *fetcher, tl_error *error) {
    const tl_endpoint *endpoint = fetcher->model->endpoint;
    const char *entry = endpoint->hub_entry.path;
    fetcher->entry = tl_path_join("", entry);
    fetcher->locks =
        tl_path_join(tl_path_join(tl_path_folder(entry).text, ".locks").text, tl_path_name(entry));
    fetcher->snapshot = tl_snapshot_path(endpoint, fetcher->model->folder);
    count_missing_bytes(fetcher);
    tl_status status = download_all(fetcher, error);
    if (status == TL_OK)
        status = link_all(fetcher, error);
    if (status == TL_OK)
        write_ref(&endpoint->hub_entry);
    return status;
}

static tl_status finish_name(tl_sha256 *digest, char *name, tl_error *error) {
    tl_status status = tl_sha256_finish(digest, name, error);
    name[TL_CACHE_DIGITS] = '\0';
    return status;
}

/* All the files of one remote folder share an entry. */
static tl_status name_snapshot(fetcher *fetcher, const tl_model_cache *cache, char *version,
                               tl_error *error) {
    const tl_model *model = fetcher->model;
    char entry[TL_SHA256_DIGITS + 1];
    tl_sha256 digest = {0};
    tl_sha256_add(&digest, model->endpoint->origin, strlen(model->endpoint->origin) + 1);
    tl_sha256_add(&digest, model->folder, strlen(model->folder));
    tl_status status = finish_name(&digest, entry, error);
    if (status != TL_OK)
        return status;
    for (const cached_file *file = fetcher->files; file < fetcher->files + fetcher->count; file++) {
        tl_sha256_add(&digest, file->name, strlen(file->name) + 1);
        tl_sha256_add(&digest, file->download.version.id, strlen(file->download.version.id) + 1);
    }
    status = finish_name(&digest, version, error);
    fetcher->entry = tl_path_join(cache->path.text, entry);
    fetcher->locks = tl_path_join(fetcher->entry.text, "locks");
    fetcher->snapshot = tl_path_join(tl_path_join(fetcher->entry.text, "snapshots").text, version);
    return status;
}

static tl_status fetch_into_own_cache(fetcher *fetcher, int *use, tl_error *error) {
    const tl_model *model = fetcher->model;
    char version[TL_SHA256_DIGITS + 1];
    tl_model_cache cache;
    tl_status status =
        tl_model_cache_open(&cache, tl_cancel_check_of(&fetcher->downloader.canceller), error);
    if (status == TL_OK)
        status = name_snapshot(fetcher, &cache, version, error);
    if (status == TL_OK)
        status = tl_model_cache_use(fetcher->entry.text, model->path, version, use, error);
    if (status == TL_OK)
        status = link_all(fetcher, error);
    if (status == TL_OK)
        status = tl_model_cache_make_room(&cache, count_missing_bytes(fetcher),
                                          TL_WARNER_OF(&fetcher->options), error);
    tl_model_cache_close(&cache);
    return status == TL_OK ? download_all(fetcher, error) : status;
}

static tl_status fetch(fetcher *fetcher, tl_local_copy *copy, tl_error *error) {
    const tl_model *model = fetcher->model;
    const tl_endpoint *endpoint = model->endpoint;
    tl_status status = endpoint ? list_files(fetcher, error) : TL_OK;
    if (!endpoint)
        fetcher->snapshot = tl_path_join("", model->folder);
    else if (status == TL_OK)
        status = tl_has_snapshot(endpoint) ? fetch_into_hub_cache(fetcher, error)
                                           : fetch_into_own_cache(fetcher, &copy->use, error);
    bool is_folder = model->is_folder || fetcher->options.companions_only;
    if (status == TL_OK)
        copy->path = is_folder
                         ? tl_path_folder(tl_path_join(fetcher->snapshot.text, "").text)
                         : tl_path_join(fetcher->snapshot.text, tl_model_head(model)->info.name);
    return status;
}

static void free_fetcher(fetcher *fetcher) {
    for (size_t i = 0; i < fetcher->count; i++) {
        tl_download_free(&fetcher->files[i].download);
        free(fetcher->files[i].name);
    }
    free(fetcher->files);
    tl_version_finder_free(&fetcher->finder);
    tl_companions_free(&fetcher->companions);
}

tl_status tl_fetch(const tl_model *model, const tl_fetch_options *given, tl_local_copy **result,
                   tl_error *error) {
    if (result)
        *result = NULL;
    fetcher fetcher = {.model = model};
    tl_fetch_options *options = &fetcher.options;
    tl_status status = tl_options_copy(options, sizeof *options, given, "tl_fetch_options", error);
    if (status != TL_OK)
        return status;
    if (!model || !result || (options->weights_only && options->companions_only))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "tl_fetch needs a model, an output, and the weights or the companions");
    if (!options->companions_only &&
        (status = tl_model_require_files(model, "a pull", error)) != TL_OK)
        return status;
    tl_local_copy *copy = tl_allocate(1, sizeof *copy);
    if (!copy)
        return tl_fail_memory(error);
    copy->use = -1;
    tl_downloader_init(&fetcher.downloader, options->progress, options->progress_context);
    fetcher.finder =
        (tl_version_finder){model->endpoint, .canceller = &fetcher.downloader.canceller};
    status = fetch(&fetcher, copy, error);
    free_fetcher(&fetcher);
    if (status == TL_OK)
        *result = copy;
    else
        tl_local_copy_close(copy);
    return status;
}

const char *tl_local_copy_path(const tl_local_copy *copy) {
    return copy->path.text;
}

/* A forked child has the lock too, so this does not undo that. */
void tl_local_copy_close(tl_local_copy *copy) {
    if (copy && copy->use >= 0)
        tl_sys_close(copy->use);
    free(copy);
}
