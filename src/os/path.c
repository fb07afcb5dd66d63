#include "os/path.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/url.h"
#include "os/system.h"

enum {
    MOST_LINKS = 40 /* As in the kernel. */
};

static void append(tl_path *path, const char *text) {
    size_t used = strlen(path->text);
    size_t size = strnlen(text, PATH_MAX - used);
    memcpy(path->text + used, text, size);
    path->text[used + size] = '\0';
}

tl_path tl_path_join(const char *folder, const char *name) {
    tl_path path;
    path.text[0] = '\0';
    append(&path, folder);
    if (folder[0] != '\0' && folder[strlen(folder) - 1] != '/')
        append(&path, "/");
    append(&path, name);
    return path;
}

const char *tl_path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

tl_path tl_path_folder(const char *absolute) {
    tl_path folder = tl_path_join("", absolute);
    char *slash = strrchr(folder.text, '/');
    slash[slash == folder.text] = '\0';
    return folder;
}

tl_status tl_path_absolute(const char *path, tl_path *absolute, tl_error *error) {
    if (tl_is_url(path))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "%s: this takes a local path, not a URL",
                       tl_show_location(path).text);
    if (tl_is_damaged_url(path)) /* It may have secrets, in no place that we could tell. */
        return TL_FAIL(
            error, TL_ERROR_ARGUMENT,
            "the path looks like a URL with a space before it, or with one slash lost, as "
            "pathlib loses it; give a URL as a string, or start a path with ./");
    char base[PATH_MAX] = "";
    int result = path[0] == '/' ? 0 : tl_sys_working_folder(base, sizeof base);
    if (result < 0)
        return tl_fail_system(error, -result, path, "find the working folder");
    *absolute = tl_path_join(base, path);
    return strlen(absolute->text) < PATH_MAX ? TL_OK
                                             : tl_fail_system(error, ENAMETOOLONG, path, "open");
}

static const char *get_variable(const char *name) {
    const char *value = secure_getenv(name);
    return value && value[0] != '\0' ? value : NULL;
}

tl_status tl_cache_folder(tl_path *folder, tl_error *error) {
    const char *named = get_variable("TENSORLIFT_CACHE");
    const char *cache = get_variable("XDG_CACHE_HOME");
    const char *home = get_variable("HOME");
    if (named)
        return tl_path_absolute(named, folder, error);
    if (cache && cache[0] == '/')
        return tl_path_absolute(tl_path_join(cache, "tensorlift").text, folder, error);
    if (home && home[0] == '/' && tl_sys_access(home, F_OK) == 0)
        return tl_path_absolute(tl_path_join(home, ".cache/tensorlift").text, folder, error);
    return TL_FAIL(
        error, TL_ERROR_NOT_FOUND,
        "there is no home folder to keep the store and fetched models in; set TENSORLIFT_CACHE");
}

tl_path tl_path_expand(const char *path) {
    const char *home = getenv("HOME");
    bool is_home = home && path[0] == '~' && strchr("/", path[1]);
    return is_home ? tl_path_join(home, path + 1 + (path[1] == '/')) : tl_path_join("", path);
}

/* The cache has TYPE--OWNER--NAME/blobs/DIGEST, beside TYPE--OWNER--NAME/snapshots. */
static bool is_hub_blob(const tl_path *path) {
    tl_path folder;
    if (!realpath(tl_path_folder(path->text).text, folder.text) ||
        strcmp(tl_path_name(folder.text), "blobs") != 0)
        return false;
    tl_path repository = tl_path_folder(folder.text);
    return strstr(tl_path_name(repository.text), "--") ||
           tl_sys_access(tl_path_join(repository.text, "snapshots").text, F_OK) == 0;
}

tl_status tl_path_follow(tl_path *absolute, tl_error *error) {
    tl_path end = *absolute;
    for (int links = 0; links < MOST_LINKS; links++) {
        tl_path link;
        ssize_t size = tl_sys_read_link(end.text, link.text, PATH_MAX);
        if (size == -EINVAL || size == -ENOENT) {
            *absolute = end;
            return TL_OK;
        }
        if (size < 0)
            return tl_fail_system(error, (int)-size, end.text, "open");
        link.text[size] = '\0';
        end = link.text[0] == '/' ? link : tl_path_join(tl_path_folder(end.text).text, link.text);
        if (is_hub_blob(&end))
            return TL_OK;
    }
    return tl_fail_system(error, ELOOP, absolute->text, "open");
}
