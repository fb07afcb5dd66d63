/* Opening and reading regular files, and telling whether one is still the same. */
#ifndef TL_OS_FILE_H
#define TL_OS_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <tensorlift/error.h>

/* What a file was when it was first opened. The birth time tells a reused inode number apart. A
 * new hard link or mode changes the ctime and none of the bytes, so that counts only where inode
 * numbers do not last. */
typedef struct tl_identity {
    uint64_t device;
    uint64_t inode;
    uint64_t size;
    uint64_t born;
    uint64_t modified;
    uint64_t changed;
} tl_identity;

typedef struct tl_file {
    const char *path; /* Borrowed. */
    int descriptor;   /* Negative when closed. */
    tl_identity identity;
    uint32_t owner;
    uint32_t group;
    uint16_t mode;
    bool is_borrowed; /* So closing it leaves the descriptor open. */
    /* What a direct read must be aligned to, in the file and in memory. */
    size_t block;
    size_t memory_alignment;
} tl_file;

/* Opens a regular file, and refuses anything else without blocking on it. `flags` are those of
 * open(2), so 0 is for reading. With an `expected` identity, any other file is TL_ERROR_CHANGED. */
tl_status tl_file_open(tl_file *file, const char *path, int flags, const tl_identity *expected,
                       tl_error *error);
void tl_file_close(tl_file *file);

/* Fails with TL_ERROR_CHANGED if the file was written to or cut since it was opened. */
tl_status tl_file_check(const tl_file *file, tl_error *error);

/* Reads exactly `size` bytes. */
tl_status tl_file_read(const tl_file *file, void *bytes, size_t size, uint64_t offset,
                       tl_error *error);

/* Explains a read that failed with `code`; ENODATA stands for an early end of the file. */
tl_status tl_file_fail_read(const tl_file *file, int code, tl_error *error);

/* Fails with TL_ERROR_CHANGED unless the file's path still leads to the file, as it was. */
tl_status tl_file_check_path(const tl_file *file, tl_error *error);

/* Opens the very file again, wherever its path leads by now. */
tl_status tl_file_reopen(tl_file *copy, const tl_file *file, int flags, tl_error *error);

/* Finds what is at `path` without following a last link, and past a network mount's cache. Returns
 * 0 or a negative errno. */
int tl_identify(const char *path, tl_identity *identity);

/* Whether both paths lead to one file or folder. */
bool tl_is_same_file(const char *a, const char *b);

/* Whether the file at `path` has exactly these bytes. */
bool tl_file_has_bytes(const char *path, const void *bytes, size_t size);

/* Reads the start of a file in /proc or /sys as a C string. Returns false if it cannot. */
bool tl_read_setting(const char *path, char *text, size_t capacity);

#endif
