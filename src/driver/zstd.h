/* The part of libzstd's API that we use, for deltas. */
#ifndef TL_DRIVER_ZSTD_H
#define TL_DRIVER_ZSTD_H

#include "driver/library.h"

enum {
    TL_ZSTD_LEVEL = 100, /* ZSTD_c_compressionLevel */
    TL_ZSTD_LITERAL_MODE = 1002,
    TL_ZSTD_HUFFMAN_LITERALS = 1,
};

#define TL_ZSTD_FUNCTIONS(X)                                                                       \
    X(void *, create_compressor, ZSTD_createCCtx, void)                                            \
    X(size_t, free_compressor, ZSTD_freeCCtx, void *)                                              \
    X(size_t, set, ZSTD_CCtx_setParameter, void *, int, int)                                       \
    X(size_t, bound, ZSTD_compressBound, size_t)                                                   \
    X(size_t, compress, ZSTD_compress2, void *, void *, size_t, const void *, size_t)              \
    X(void *, create_decompressor, ZSTD_createDCtx, void)                                          \
    X(size_t, free_decompressor, ZSTD_freeDCtx, void *)                                            \
    X(size_t, decompress, ZSTD_decompressDCtx, void *, void *, size_t, const void *, size_t)       \
    X(unsigned long long, content_size, ZSTD_getFrameContentSize, const void *, size_t)            \
    X(unsigned, is_error, ZSTD_isError, size_t)

typedef struct tl_zstd {
    TL_ZSTD_FUNCTIONS(TL_DECLARE_FUNCTION)
} tl_zstd;

/* It loads the library the first time. */
tl_status tl_zstd_start(const tl_zstd **zstd, tl_error *error);

#endif
