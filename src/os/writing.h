/* Writing to files, and making that last. An int is a negative errno after a failure. */
#ifndef TL_OS_WRITING_H
#define TL_OS_WRITING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Resumes after short and interrupted writes. */
int tl_write_fully(int descriptor, const void *bytes, size_t size, uint64_t offset);

/* Waits until the folder's entries are on the storage. A mount that has no such call passes. */
int tl_sync_folder(const char *path);

/* Makes each folder on an absolute path that is missing. Returns how many that was. */
int tl_make_folders(const char *path, bool sync);

/* Renames a file unless the new name is taken, which is -EEXIST. On a mount that has no hard links,
 * another writer could take it between the check and the rename. */
int tl_move_exclusively(const char *from, const char *to);

/* Sets the owner, the group and the mode, as far as this user and the mount allow. */
int tl_set_access(int descriptor, uid_t user, gid_t group, mode_t mode);

#endif
