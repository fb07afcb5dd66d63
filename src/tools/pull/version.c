#include "tools/pull/version.h"

#include "base/error.h"
#include "base/heap.h"
#include "format/header.h"
#include "net/folder.h"
#include "net/hub_cache.h"
#include "net/object.h"
#include "source/url.h"

static void add_string(tl_sha256 *digest, const char *string) {
    tl_sha256_add(digest, string, strlen(string) + 1);
}

/* A save to a bucket gives its shards new names each time, so there the header stands for the name.
 */
static void describe_object(tl_sha256 *digest, const tl_object *object, bool has_header) {
    const tl_endpoint *endpoint = object->endpoint;
    const tl_validator *validator = &object->validator;
    const char *name = tl_path_name(object->path);
    tl_sha256_add(digest, object->path, (size_t)(name - object->path));
    add_string(digest,
               has_header && endpoint->provider->has_content_tags && validator->tag[0] ? "" : name);
    /* The query, or an endpoint, may be what says which file this is. */
    add_string(digest, endpoint->origin);
    add_string(digest, validator->tag[0] ? "" : endpoint->query);
    add_string(digest, validator->tag);
    add_string(digest, validator->tag[0] && !validator->is_weak ? "" : validator->date);
}

/* Sets `*file` to NULL if the folder cannot be listed. */
static tl_status find_listed(tl_version_finder *finder, const char *path,
                             const tl_listed_file **file, tl_error *error) {
    const char *name = tl_path_name(path);
    tl_text folder = {path, (size_t)(name - path)};
    if (!tl_text_equal(tl_text_of(finder->folder), folder)) {
        tl_version_finder_free(finder);
        finder->folder = tl_format("%.*s", (int)folder.size, folder.data);
        tl_error cause;
        tl_status status =
            finder->folder ? tl_list_remote_folder(finder->endpoint, finder->folder, TL_EFFORT_FULL,
                                                   tl_cancel_check_of(finder->canceller),
                                                   &finder->listing, &cause)
                           : tl_fail_memory(&cause);
        if (status == TL_ERROR_CANCELLED || status == TL_ERROR_MEMORY)
            return tl_fail_as(error, &cause);
    }
    *file = tl_file_list_find(&finder->listing, name, false);
    return TL_OK;
}

/* Without a validator, only a listing can tell the version. */
static tl_status derive_id(tl_version_finder *finder, const tl_source *source,
                           const tl_header *header, tl_file_version *version, tl_error *error) {
    const tl_object *object = tl_source_object(source);
    uint64_t numbers[] = {source->size, object ? 0 : source->version};
    if (object && !tl_object_has_validator(object)) {
        const tl_listed_file *file = NULL;
        tl_status status = find_listed(finder, object->path, &file, error);
        if (status != TL_OK)
            return status;
        version->is_known = file && file->generation;
        numbers[1] = version->is_known ? file->generation : tl_sys_random();
    }
    tl_sha256 digest = {0};
    tl_sha256_add(&digest, numbers, sizeof numbers);
    if (object)
        describe_object(&digest, object, header != NULL);
    else
        add_string(&digest, source->path);
    if (header)
        tl_sha256_add(&digest, header->text, header->text_size);
    return tl_sha256_finish(&digest, version->id, error);
}

/* A blob's name is not always its SHA-256, so only the Hub's listing can vouch for its bytes. */
static tl_status describe_cached(tl_version_finder *finder, const char *cached,
                                 tl_file_version *version, tl_error *error) {
    const tl_endpoint *endpoint = finder->endpoint;
    tl_text name = tl_text_of(cached);
    version->is_known = false;
    if (endpoint->hub_entry.is_offline ||
        !tl_take_word(&name, tl_snapshot_path(endpoint, endpoint->folder).text))
        return TL_OK;
    const tl_listed_file *file = NULL;
    char *path = tl_concatenate(endpoint->folder, name.data + (name.data[0] == '/'), "");
    tl_status status = path ? find_listed(finder, path, &file, error) : tl_fail_memory(error);
    free(path);
    version->is_known = file != NULL;
    if (file)
        memcpy(version->sha256, file->sha256, sizeof version->sha256);
    return status;
}

/* A mirror of the Hub may send no X-Linked-ETag, and then its ETag may be another kind of hash. */
tl_status tl_find_version(tl_version_finder *finder, const tl_source *source,
                          const tl_header *header, tl_file_version *version, tl_error *error) {
    const tl_object *object = tl_source_object(source);
    tl_blob_name blob = object ? tl_blob_name_of(object) : tl_blob_name_at(source->path);
    *version = (tl_file_version){.is_known = true};
    memcpy(version->id, blob.text, sizeof version->id);
    tl_status status = blob.text[0] ? TL_OK : derive_id(finder, source, header, version, error);
    bool has_git_name = blob.text[0] && strlen(blob.text) < TL_SHA256_DIGITS;
    if (status == TL_OK && !object && !has_git_name && !finder->trusts_cache &&
        tl_has_snapshot(finder->endpoint))
        return describe_cached(finder, source->path, version, error);
    if (status != TL_OK || !object || !object->endpoint->hub_entry.path || has_git_name)
        return status;
    const tl_listed_file *file = NULL;
    if (!object->linked_tag[0])
        status = find_listed(finder, object->path, &file, error);
    memcpy(version->sha256, file && file->sha256[0] ? file->sha256 : blob.text,
           sizeof version->sha256);
    return status;
}

void tl_version_finder_free(tl_version_finder *finder) {
    tl_file_list_free(&finder->listing);
    free(finder->folder);
    finder->folder = NULL;
}

tl_status tl_check_digest(tl_sha256 *digest, const tl_file_version *version, const char *path,
                          tl_error *error) {
    char hex[TL_SHA256_DIGITS + 1];
    tl_status status = tl_sha256_finish(digest, hex, error);
    if (status != TL_OK || !version->sha256[0] || strcmp(hex, version->sha256) == 0)
        return status;
    return TL_FAIL(error, TL_ERROR_DAMAGED,
                   "%s: the %s has the SHA-256 %s, and the Hub says %s; %s",
                   tl_show_string(path).text, tl_is_url(path) ? "download" : "cached file", hex,
                   version->sha256, tl_is_url(path) ? "it is not kept" : "remove its blob");
}

tl_status tl_check_bytes(tl_text bytes, const tl_file_version *version, const char *path,
                         tl_error *error) {
    if (!version->sha256[0])
        return TL_OK;
    tl_sha256 digest = {0};
    tl_sha256_add(&digest, bytes.data, bytes.size);
    return tl_check_digest(&digest, version, path, error);
}
