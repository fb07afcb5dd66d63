#include "load/tensor.h"

#include "base/error.h"
#include "base/heap.h"

tl_tensor *tl_tensor_hand_over(tl_plan *plan, tl_planned_tensor *planned) {
    tl_tensor *tensor = tl_allocate(1, sizeof *tensor);
    if (!tensor)
        return NULL;
    if (planned->ends_buffer)
        tl_buffer_mark_filled(planned->lease.buffer);
    *tensor = (tl_tensor){tl_model_retain(plan->model), planned->stored, planned->sliced,
                          planned->destination->gpu,    planned->data,   planned->lease,
                          tl_is_checked(planned)};
    planned->sliced = NULL;
    planned->lease.buffer = NULL;
    plan->has_handed_over = true;
    return tensor;
}

tl_status tl_tensor_copy_flat(const tl_tensor *tensor, const tl_slice *slice, tl_tensor **result,
                              tl_error *error) {
    *result = NULL;
    tl_tensor *copy = tl_allocate(1, sizeof *copy);
    if (!copy)
        return tl_fail_memory(error);
    *copy = (tl_tensor){tl_model_retain(tensor->model), .stored = tensor->stored};
    const tl_tensor_info *whole = &tensor->sliced->info;
    tl_status status = tl_sliced_create(whole, (tl_strides){0}, slice, 1, &copy->sliced, error);
    if (status == TL_OK)
        status = tl_buffer_create(copy->sliced->info.size, 64, &copy->lease.buffer, error);
    if (status != TL_OK) {
        tl_tensor_free(copy);
        return status;
    }
    const tl_tensor_info *part = &copy->sliced->info;
    copy->data =
        memcpy(copy->lease.buffer->data, tensor->data + (part->offset - whole->offset), part->size);
    if (slice->start == 0)
        copy->sliced->loss = tensor->sliced->loss;
    *result = copy;
    return TL_OK;
}

const tl_tensor_info *tl_tensor_describe(const tl_tensor *tensor) {
    return !tensor ? NULL : tensor->sliced ? &tensor->sliced->info : tensor->stored;
}

void *tl_tensor_data(const tl_tensor *tensor) {
    /* An empty tensor has no memory, but memcpy and most frameworks refuse NULL. */
    static _Alignas(4096) unsigned char nothing[1];
    return !tensor ? NULL : tensor->data ? tensor->data : nothing;
}

tl_device tl_tensor_device(const tl_tensor *tensor) {
    return tl_device_of(tensor ? tensor->gpu : NULL);
}

void *tl_tensor_owner(const tl_tensor *tensor) {
    return tensor && tensor->lease.buffer ? tensor->lease.buffer->owner : NULL;
}

void tl_tensor_warn_of_cast(const tl_tensor *tensor, bool of_role, tl_warner warner) {
    if (!warner.callback || tl_tensor_describe(tensor)->dtype == tensor->stored->dtype)
        return;
    tl_loss_report report = {0};
    tl_sliced_report_loss(tensor->sliced, tensor->stored, of_role, true, &report);
    tl_loss_warn(&report, tensor->model->path, warner);
}

void tl_tensor_free_with_neighbours(tl_tensor *tensor) {
    if (!tensor)
        return;
    tl_buffer_unref(tensor->lease.buffer);
    tl_model_release(tensor->model);
    free(tensor->sliced);
    free(tensor);
}

void tl_tensor_free(tl_tensor *tensor) {
    if (!tensor)
        return;
    tl_lease_end(tensor->lease, tensor->data, tl_tensor_describe(tensor)->size);
    tensor->lease.buffer = NULL;
    tl_tensor_free_with_neighbours(tensor);
}
