/* What a save would make of some tensors, for a caller who divides the writing among processes. */
#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "save/manifest/casting.h"

static tl_status copy_without_memory(const tl_input *tensors, size_t count, tl_input *copies,
                                     tl_error *error) {
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < count; i++) {
        tl_input input;
        status =
            tl_options_copy(&input, sizeof input, tl_options_at(tensors, i), "tl_input", error);
        copies[i] = (tl_input){sizeof input, input.name,  input.dtype,
                               input.rank,   input.shape, .no_cast = input.no_cast};
    }
    return status;
}

tl_status tl_save_preview(const tl_input *tensors, size_t count, const tl_save_options *options,
                          tl_tensor_info *stored, tl_error *error) {
    if (count > 0 && (!tensors || !stored))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_save_preview needs tensors and an output");
    tl_manifest manifest;
    tl_input *copies = tl_allocate(count, sizeof *copies);
    tl_status status = tl_manifest_init(&manifest, options, error);
    if (status == TL_OK)
        status =
            copies ? copy_without_memory(tensors, count, copies, error) : tl_fail_memory(error);
    if (status == TL_OK)
        status = tl_manifest_add_all(&manifest, copies, count, false, error);
    if (status == TL_OK)
        status = tl_manifest_report_cast(&manifest, TL_CAST_ROLES, NULL, error);
    if (status == TL_OK)
        tl_manifest_number_shards(&manifest);
    for (size_t i = 0; status == TL_OK && i < count; i++) {
        stored[i] = manifest.items[i]->info;
        stored[i].name = copies[i].name;
        stored[i].shape = copies[i].shape;
        stored[i].offset = 0;
    }
    tl_manifest_free(&manifest);
    free(copies);
    return status;
}
