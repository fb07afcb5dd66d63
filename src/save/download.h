/* Reading tensors on GPUs as the bytes that a file stores. */
#ifndef TL_SAVE_DOWNLOAD_H
#define TL_SAVE_DOWNLOAD_H

#include <sys/uio.h>

#include "memory/copy_stream.h"
#include "save/manifest/gather.h"

/* As tl_gather(), for an array on the batch's GPU. The bytes are there once the batch is waited
 * for. A cast goes through `room`. */
void tl_download_array(tl_batch *batch, const tl_array *array, tl_dtype dtype, uint64_t offset,
                       size_t size, unsigned char *to, struct iovec room);

#endif
