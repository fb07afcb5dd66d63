/* Writing to files, and making that last. An int is a negative errno after a failure. */
#ifndef TL_BASE_STORAGE_H
#define TL_BASE_STORAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <tensorlift/error.h>

/* Resumes after short and interrupted writes. */
int tl_write_fully(int descriptor, const void *bytes, size_t size, uint64_t offset);

/* Waits until the folder's entries are on the storage. A mount that has no such call passes. */
int tl_sync_folder(const char *path);

/* Makes each folder on an absolute path that is missing. Returns how many that was. */
int tl_make_folders(const char *path, bool sync);

/* Gives a small file its whole contents in one step. It keeps the mode. A link is replaced itself,
 * unless it is to be followed. */
tl_status tl_replace_file(const char *path, bool follows_links, const void *bytes, size_t size,
                          tl_error *error);

#endif
