#include "tools/pull/cache.h"

#include <fts.h>
#include <inttypes.h>
#include <unistd.h>

#include <tensorlift/fetch.h>

#include "base/error.h"
#include "base/heap.h"
#include "net/hub_cache.h"
#include "os/listing.h"
#include "os/writing.h"
#include "save/sink/target.h"

#define DEFAULT_LIMIT "100GB"

typedef struct snapshot {
    char entry[NAME_MAX + 1];
    char version[NAME_MAX + 1];
    uint64_t used_at;
} snapshot;

typedef struct snapshots {
    snapshot *items;
    size_t count;
    size_t capacity;
} snapshots;

bool tl_may_wait_for_lock(int result, tl_cancel_check cancel_check) {
    if (result != -EWOULDBLOCK && result != -EBUSY)
        return false;
    tl_sys_sleep(TL_SECOND / 100);
    return !tl_is_cancelled(cancel_check);
}

tl_status tl_explain_lock(int result, const char *path, tl_error *error) {
    if (result == -EWOULDBLOCK || result == -EBUSY)
        return TL_FAIL(error, TL_ERROR_CANCELLED, "%s: waiting for another process was cancelled",
                       tl_show_string(path).text);
    return result == 0 ? TL_OK : tl_fail_system(error, -result, path, "lock");
}

static tl_status locate(tl_model_cache *cache, tl_error *error) {
    *cache = (tl_model_cache){.lock.file.descriptor = -1};
    tl_status status = tl_cache_folder(&cache->path, error);
    cache->path = tl_path_join(cache->path.text, "models");
    return status;
}

tl_status tl_model_cache_open(tl_model_cache *cache, tl_cancel_check cancel_check,
                              tl_error *error) {
    tl_status status = locate(cache, error);
    if (status != TL_OK)
        return status;
    tl_path path = tl_path_join(cache->path.text, "lock");
    int result = tl_make_folders(cache->path.text, false);
    if (result < 0)
        return tl_fail_system(error, -result, cache->path.text, "make the cache's folder");
    do {
        result = tl_lock_take_unless_alive(&cache->lock, path.text);
        if (result == -ENOENT &&
            tl_is_folder(cache->path.text)) /* Its owner has just removed it. */
            result = -EBUSY;
    } while (tl_may_wait_for_lock(result, cancel_check));
    return tl_explain_lock(result, path.text, error);
}

void tl_model_cache_close(tl_model_cache *cache) {
    tl_lock_release(&cache->lock, true);
}

static tl_path path_in(const char *entry, const char *folder, const char *name) {
    return tl_path_join(tl_path_join(entry, folder).text, name);
}

tl_status tl_model_cache_use(const char *entry, const char *url, const char *version, int *use,
                             tl_error *error) {
    tl_path path = path_in(entry, "uses", version);
    int result = tl_make_folders(tl_path_folder(path.text).text, false);
    if (result >= 0)
        result = *use = tl_sys_open(path.text, O_RDWR | O_CREAT | O_NOFOLLOW);
    if (result < 0)
        return tl_fail_system(error, -result, path.text, "create the file");
    tl_sys_flock(*use, LOCK_SH | LOCK_NB);
    tl_sys_touch(*use);
    path = tl_path_join(entry, "url");
    return tl_file_has_bytes(path.text, url, strlen(url))
               ? TL_OK
               : tl_replace_file(path.text, TL_TARGET_NAME, false, url, strlen(url), error);
}

/* Calls back for all that is below a folder, and for each folder after what is in it. It follows no
 * link. Returns false unless it has seen everything. */
static bool walk(const char *folder, void (*visit)(void *context, const FTSENT *found),
                 void *context) {
    FTS *tree = fts_open((char *[]){(char *)folder, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    bool is_whole = tree != NULL;
    for (const FTSENT *found = NULL; tree && (found = fts_read(tree));) {
        bool has_failed =
            found->fts_info == FTS_DNR || found->fts_info == FTS_ERR || found->fts_info == FTS_NS;
        is_whole &= !has_failed || found->fts_errno == ENOENT;
        if (!has_failed && found->fts_info != FTS_D)
            visit(context, found);
    }
    if (tree)
        fts_close(tree);
    return is_whole;
}

static void remove_found(void *result, const FTSENT *found) {
    int own = (found->fts_info == FTS_DP ? tl_sys_remove_folder : tl_sys_unlink)(found->fts_path);
    *(int *)result = *(int *)result == 0 ? own : *(int *)result;
}

static void add_size(void *total, const FTSENT *found) {
    if (found->fts_info == FTS_F)
        *(uint64_t *)total += (uint64_t)found->fts_statp->st_size;
}

static uint64_t measure(const char *folder) {
    uint64_t total = 0;
    walk(folder, add_size, &total);
    return total;
}

/* A network mount refuses leases for reasons of its own. */
static void examine_file(void *context, const FTSENT *found) {
    tl_cached_copy *copy = context;
    tl_file file;
    if (found->fts_info == FTS_DP || tl_file_open(&file, found->fts_path, 0, NULL, NULL) != TL_OK)
        return;
    copy->size += file.identity.size;
    copy->is_in_use |= tl_mount_of(file.descriptor)->kind != TL_MOUNT_NETWORK &&
                       tl_sys_probe_lease(file.descriptor) == -EAGAIN;
    tl_file_close(&file);
}

static bool is_locked(const char *path) {
    int descriptor = tl_sys_open(path, O_RDWR | O_NOFOLLOW);
    if (descriptor < 0)
        return descriptor != -ENOENT;
    int result = tl_sys_flock(descriptor, LOCK_EX | LOCK_NB);
    tl_sys_flock(descriptor, LOCK_UN);
    tl_sys_close(descriptor);
    return result == -EWOULDBLOCK;
}

typedef struct blob_names {
    tl_listing names;
    bool has_failed;
} blob_names;

static void note_blob(void *context, const FTSENT *found) {
    blob_names *needed = context;
    needed->has_failed |= !tl_listing_adopt(
        &needed->names, tl_concatenate(tl_blob_name_at(found->fts_path).text, "", ""));
}

/* The files of a download have the blob's name up to their first dot. */
static void remove_unless_needed(void *needed, const FTSENT *found) {
    tl_blob_name name;
    tl_copy_text(name.text, sizeof name.text,
                 (tl_text){found->fts_name, strcspn(found->fts_name, ".")});
    if (found->fts_info != FTS_DP && !tl_listing_find(needed, name.text))
        tl_sys_unlink(found->fts_path);
}

static tl_status evict(const char *entry, const char *version, tl_error *error) {
    int result = 0;
    tl_path path = path_in(entry, "snapshots", version);
    walk(path.text, remove_found, &result);
    if (result < 0)
        return tl_fail_system(error, -result, path.text, "remove it from the cache");
    blob_names needed = {0};
    if (walk(tl_path_join(entry, "snapshots").text, note_blob, &needed) && !needed.has_failed) {
        tl_listing_sort(&needed.names);
        walk(tl_path_join(entry, "blobs").text, remove_unless_needed, &needed.names);
        walk(tl_path_join(entry, "locks").text, remove_unless_needed, &needed.names);
    }
    tl_listing_free(&needed.names);
    tl_sys_unlink(path_in(entry, "uses", version).text);
    if (tl_sys_remove_folder(tl_path_join(entry, "uses").text) == 0)
        walk(entry, remove_found, &result);
    return TL_OK;
}

static tl_status list_entry(const char *cache, const char *entry, snapshots *found,
                            tl_error *error) {
    tl_path uses = path_in(cache, entry, "uses");
    tl_listing versions;
    tl_folder_list(uses.text, "", &versions, NULL);
    for (size_t i = 0; i < versions.count; i++) {
        snapshot *items = found->count == found->capacity
                              ? tl_grow(found->items, &found->capacity, sizeof *items)
                              : found->items;
        if (!items) {
            tl_listing_free(&versions);
            return tl_fail_memory(error);
        }
        found->items = items;
        snapshot *added = &items[found->count++];
        tl_identity use = {0};
        tl_identify(tl_path_join(uses.text, versions.names[i]).text, &use);
        added->used_at = use.modified;
        tl_copy_text(added->entry, sizeof added->entry, tl_text_of(entry));
        tl_copy_text(added->version, sizeof added->version, tl_text_of(versions.names[i]));
    }
    tl_listing_free(&versions);
    return TL_OK;
}

static int compare_use(const void *left, const void *right) {
    return tl_compare(((const snapshot *)left)->used_at, ((const snapshot *)right)->used_at);
}

static tl_status visit_snapshot(const char *entry, const snapshot *snapshot,
                                tl_cached_copy_callback callback, void *context, tl_error *error) {
    tl_path url = {""};
    tl_path path = path_in(entry, "snapshots", snapshot->version);
    tl_read_setting(tl_path_join(entry, "url").text, url.text, sizeof url.text);
    tl_cached_copy copy = {url.text, path.text, 0, (int64_t)(snapshot->used_at / TL_SECOND),
                           is_locked(path_in(entry, "uses", snapshot->version).text)};
    walk(path.text, examine_file, &copy);
    return callback(context, &copy) && !copy.is_in_use ? evict(entry, snapshot->version, error)
                                                       : TL_OK;
}

static tl_status visit_all(const char *cache, tl_cached_copy_callback callback, void *context,
                           tl_error *error) {
    tl_contents entries;
    snapshots found = {0};
    tl_status status = tl_folder_sort_out(cache, "", &entries, error);
    for (size_t i = 0; status == TL_OK && i < entries.folders.count; i++)
        status = list_entry(cache, entries.folders.names[i], &found, error);
    tl_contents_free(&entries);
    if (found.count > 0)
        qsort(found.items, found.count, sizeof *found.items, compare_use);
    for (size_t i = 0; status == TL_OK && i < found.count; i++)
        status = visit_snapshot(tl_path_join(cache, found.items[i].entry).text, &found.items[i],
                                callback, context, error);
    free(found.items);
    return status;
}

typedef struct room {
    const char *cache;
    uint64_t wanted;
    uint64_t limit;
    bool is_enough;
} room;

static bool lacks_room(void *context, const tl_cached_copy *copy) {
    (void)copy;
    room *room = context;
    room->is_enough = room->is_enough || measure(room->cache) + room->wanted <= room->limit;
    return !room->is_enough;
}

tl_status tl_model_cache_make_room(const tl_model_cache *cache, uint64_t bytes, tl_warner warner,
                                   tl_error *error) {
    const char *limit = tl_variable("TENSORLIFT_CACHE_SIZE");
    limit = limit ? limit : DEFAULT_LIMIT;
    room room = {cache->path.text, .wanted = bytes};
    if (!tl_text_to_size(tl_text_of(limit), &room.limit))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "TENSORLIFT_CACHE_SIZE is a positive size, such as 500GB or 2TiB");
    tl_status status =
        lacks_room(&room, NULL) ? visit_all(room.cache, lacks_room, &room, error) : TL_OK;
    if (status == TL_OK && bytes > 0 && lacks_room(&room, NULL))
        tl_warn(warner,
                "%s: the models that are in use take %" PRIu64
                " MB, which is over the limit of %s; TENSORLIFT_CACHE_SIZE sets that",
                tl_show_string(room.cache).text, (measure(room.cache) + bytes) / 1000000,
                tl_show_string(limit).text);
    return status;
}

tl_status tl_cached_copies_visit(tl_cached_copy_callback callback, void *context, tl_error *error) {
    if (!callback)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_cached_copies_visit needs a callback");
    tl_model_cache cache;
    tl_status status = locate(&cache, error);
    if (status != TL_OK || !tl_is_folder(cache.path.text))
        return status;
    status = tl_model_cache_open(&cache, (tl_cancel_check){0}, error);
    if (status == TL_OK)
        status = visit_all(cache.path.text, callback, context, error);
    tl_model_cache_close(&cache);
    return status;
}
