/* Writing to files, and making that last. Each call returns 0 or a negative errno. */
#ifndef TL_BASE_STORAGE_H
#define TL_BASE_STORAGE_H

#include <stddef.h>
#include <stdint.h>

/* Resumes after short and interrupted writes. */
int tl_write_fully(int descriptor, const void *bytes, size_t size, uint64_t offset);

/* Waits until the folder's entries are on the storage. A mount that has no such call passes. */
int tl_sync_folder(const char *path);

#endif
