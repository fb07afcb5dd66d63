/* What kind of storage a file is on. */
#ifndef TL_OS_MOUNT_H
#define TL_OS_MOUNT_H

#include <stdbool.h>

typedef enum tl_mount_kind {
    TL_MOUNT_MEMORY,  /* The page cache is the storage. */
    TL_MOUNT_LOCAL,   /* A disk, and any file system that we don't know. */
    TL_MOUNT_NETWORK, /* Each request takes a round trip. FUSE counts, as it usually does too. */
} tl_mount_kind;

typedef struct tl_mount {
    const char *name;
    tl_mount_kind kind;
    bool is_stacked; /* Its pages may be cached elsewhere than under the file that we open. */
    /* It may stand for an object store: inode numbers need not last, nor renames or seeks work. */
    bool is_emulated;
} tl_mount;

/* Returns a static description. */
const tl_mount *tl_mount_of(int descriptor);
const tl_mount *tl_mount_at(const char *path);

#endif
