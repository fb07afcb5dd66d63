#include "save/commit/overwrite.h"

#include <stdlib.h>

#include <fnmatch.h>

#include "base/error.h"
#include "model/folder.h"
#include "model/index_file.h"
#include "model/model.h"

enum {
    COMMIT_DIGITS = 40
};

/* An index may have any name, but reading each old checkpoint's start would slow small saves. */
tl_status tl_check_not_index(const tl_target *target, tl_error *error) {
    const char *name = tl_path_name(target->path.text);
    tl_index_file old = {0};
    if (target->has_old_file && !tl_has_suffix(name, TL_SUFFIX))
        tl_index_file_read(&old, tl_path_folder(target->path.text).text, name, NULL);
    bool is_index = old.index.file_count > 0;
    tl_index_file_free(&old);
    if (is_index)
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "%s: this is an index, which tensors would overwrite; save to its folder",
                       tl_show_string(target->path.text).text);
    if (tl_filename_parse(name).role == TL_FILE_INDEX)
        tl_warn(target->warner,
                "%s: the tensors are saved under the name of an index, where other programs "
                "expect JSON; give the folder to get an index",
                tl_show_string(target->path.text).text);
    return TL_OK;
}

tl_status tl_check_not_cached(const tl_target *target, tl_error *error) {
    const char *path = target->path.text;
    const char *snapshot = strstr(path, "/snapshots/");
    size_t digits = snapshot ? strspn(snapshot + strlen("/snapshots/"), "0123456789abcdef") : 0;
    if (digits == TL_CACHE_DIGITS && fnmatch("*/models/*/snapshots/*", path, 0) == 0)
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "%s: this is the cached copy of a URL, which other programs share; save to "
                       "another place",
                       tl_show_string(path).text);
    if (digits == COMMIT_DIGITS && strstr(path, "/models--"))
        tl_warn(target->warner,
                "%s: this is in the Hub's cache, so programs will take the new weights for the "
                "Hub's own",
                tl_show_string(path).text);
    return TL_OK;
}

static tl_status check_index(const char *path, const char *index, tl_error *error) {
    tl_index_file file;
    tl_status status = tl_index_file_read(&file, tl_path_folder(path).text, index, error);
    if (file.index.file_count > 1 && tl_index_names(&file.index, tl_path_name(path)))
        status = TL_FAIL(error, TL_ERROR_FORMAT,
                         "%s: this is one shard of %s, which would be left mixed or broken; "
                         "give the folder or another file as the output",
                         tl_show_string(path).text, tl_show_string(index).text);
    tl_index_file_free(&file);
    return status;
}

tl_status tl_check_not_shard(const char *path, const tl_model *source, size_t count,
                             tl_error *error) {
    if (tl_is_url(path))
        return TL_OK;
    tl_path absolute;
    tl_identity found;
    tl_status status = tl_path_absolute(path, &absolute, error);
    if (status != TL_OK || tl_identify(absolute.text, &found) == -ENOENT)
        return status;
    const char *first = source->shards[0].path;
    tl_path folder = tl_path_folder(absolute.text);
    if (tl_model_is_local(source) && source->shard_count == 1 &&
        count == source->shards[0].header->tensor_count &&
        strcmp(tl_path_name(first), tl_path_name(absolute.text)) == 0 &&
        tl_is_same_file(tl_path_folder(first).text, folder.text))
        return TL_OK;
    tl_listing files;
    status = tl_folder_scan(folder.text, &files, error);
    for (size_t i = 0; status == TL_OK && i < files.count; i++) {
        if (tl_filename_parse(files.names[i]).role == TL_FILE_INDEX)
            status = check_index(absolute.text, files.names[i], error);
    }
    tl_listing_free(&files);
    return status;
}

bool tl_replaces_source(const char *path, const tl_model *source) {
    if (tl_is_url(path))
        return strcmp(path, source->folder) == 0 || strcmp(path, source->shards->path) == 0;
    if (!tl_model_is_local(source))
        return false;
    for (size_t i = 0; i < source->shard_count; i++) {
        const char *shard = source->shards[i].path;
        tl_path real;
        if (tl_is_same_file(path, shard) || tl_is_same_file(path, tl_path_folder(shard).text) ||
            (realpath(shard, real.text) && tl_is_same_file(path, tl_path_folder(real.text).text)))
            return true;
    }
    return tl_is_same_file(path, source->path);
}
