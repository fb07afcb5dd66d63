/* Paths, by value. One that grows too long is cut to a length that the kernel refuses. */
#ifndef TL_OS_PATH_H
#define TL_OS_PATH_H

#include <limits.h>

#include <tensorlift/error.h>

typedef struct tl_path {
    char text[PATH_MAX + 1];
} tl_path;

/* These two may be used in place: unlink(tl_path_join(folder, name).text). */
tl_path tl_path_join(const char *folder, const char *name);
tl_path tl_path_folder(const char *absolute);

/* Returns what follows the last slash, or all of a path that has none. */
const char *tl_path_name(const char *path);

/* For work that goes on while the program may change folders. Links stay unresolved, and a
 * URL is refused. */
tl_status tl_path_absolute(const char *path, tl_path *absolute, tl_error *error);

/* Finds the absolute folder of Tensorlift's own cache, which may not exist yet. */
tl_status tl_cache_folder(tl_path *folder, tl_error *error);

/* Puts the home folder in the place of a leading "~", as Python's programs do with settings. */
tl_path tl_path_expand(const char *path);

/* Finds the file that writing to a path is to replace: the one at the end of any symbolic links,
 * whether or not it exists. A link that leads to a blob of the Hugging Face cache stays as it is,
 * since other snapshots share the blob, and its name is the digest of its bytes. */
tl_status tl_path_follow(tl_path *absolute, tl_error *error);

#endif
