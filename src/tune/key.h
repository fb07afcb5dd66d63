/* What a tuning is stored under: the kind of hardware, with nothing that names one machine. */
#ifndef TL_TUNE_KEY_H
#define TL_TUNE_KEY_H

#include "base/text.h"
#include "os/file.h"
#include "os/mount.h"

typedef struct tl_key {
    char text[3 * sizeof(tl_shown) + 64];
} tl_key;

/* `destination` is "host", or the model of a GPU. */
tl_key tl_key_for(const tl_file *file, const tl_mount *mount, const char *destination, size_t cpus);

#endif
