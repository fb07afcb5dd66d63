/* The part of zlib's API that we use, for the CRCs of zip archives. */
#ifndef TL_DRIVER_ZLIB_H
#define TL_DRIVER_ZLIB_H

#include <stdint.h>

#include "driver/library.h"

/* Adds up to 4 GiB to a CRC-32, which starts as 0. It loads the library the first time. */
tl_status tl_crc32_add(uint32_t *crc, const void *bytes, size_t size, tl_error *error);

#endif
