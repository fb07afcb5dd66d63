#include "save/download.h"

#include "base/arithmetic.h"

void tl_download_array(tl_batch *batch, const tl_array *array, tl_dtype dtype, uint64_t offset,
                       size_t size, unsigned char *to, struct iovec room) {
    if (array->dtype == dtype) {
        tl_batch_download(batch, to, array->data + offset, size);
        return;
    }
    size_t stored_width = tl_dtype_bits(dtype) / 8;
    size_t width = tl_dtype_bits(array->dtype) / 8;
    tl_array copy = {.data = room.iov_base, .dtype = array->dtype, .loss = array->loss};
    for (size_t some = 0; size > 0 && batch->result == 0;
         offset += some, size -= some, to += some) {
        size_t lead = offset % stored_width;
        size_t elements = tl_min((lead + size - 1) / stored_width + 1, room.iov_len / width);
        some = tl_min(size, elements * stored_width - lead);
        tl_batch_download(batch, room.iov_base, array->data + offset / stored_width * width,
                          elements * width);
        tl_batch_wait(batch);
        tl_gather(&copy, dtype, lead, some, to);
    }
}
