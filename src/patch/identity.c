#include "patch/identity.h"

#include "base/builder.h"
#include "base/error.h"
#include "base/sha256.h"

#include <stdlib.h>

static int compare_names(const void *left, const void *right) {
    return tl_text_compare(((const tl_summed_tensor *)left)->info.name,
                           ((const tl_summed_tensor *)right)->info.name);
}

tl_status tl_identify_content(tl_summed_tensor *tensors, size_t count, tl_content_id *id,
                              tl_error *error) {
    qsort(tensors, count, sizeof *tensors, compare_names);
    tl_builder text = {0};
    for (const tl_summed_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        tl_build_number(&text, tensor->info.name.size);
        tl_build_string(&text, " ");
        tl_build(&text, tensor->info.name);
        tl_build_string(&text, " ");
        tl_build_string(&text, tl_dtype_name(tensor->info.dtype));
        for (size_t i = 0; i <= tensor->info.rank; i++) {
            tl_build_string(&text, " ");
            tl_build_number(&text, i < tensor->info.rank ? tensor->info.shape[i] : tensor->crc);
        }
        tl_build_string(&text, "\n");
    }
    tl_status status =
        text.has_failed ? tl_fail_memory(error) : tl_sha256_of(tl_built(&text), id->text, error);
    free(text.data);
    return status;
}
