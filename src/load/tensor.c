#include "load/tensor.h"

#include "base/heap.h"

tl_tensor *tl_tensor_hand_over(tl_plan *plan, tl_planned_tensor *planned) {
    tl_tensor *tensor = tl_allocate(1, sizeof *tensor);
    if (!tensor)
        return NULL;
    if (planned->ends_buffer)
        tl_buffer_mark_filled(planned->lease.buffer);
    *tensor = (tl_tensor){tl_model_retain(plan->model), planned->stored, planned->sliced,
                          planned->destination->gpu,    planned->data,   planned->lease,
                          planned->check != NULL};
    planned->sliced = NULL;
    planned->lease.buffer = NULL;
    plan->has_handed_over = true;
    return tensor;
}

const tl_tensor_info *tl_tensor_describe(const tl_tensor *tensor) {
    return tensor->sliced ? &tensor->sliced->info : tensor->stored;
}

void *tl_tensor_data(const tl_tensor *tensor) {
    /* An empty tensor has no memory, but memcpy and most frameworks refuse NULL. */
    static _Alignas(4096) unsigned char nothing[1];
    return tensor->data ? tensor->data : nothing;
}

tl_device tl_tensor_device(const tl_tensor *tensor) {
    return tl_device_of(tensor->gpu);
}

void *tl_tensor_owner(const tl_tensor *tensor) {
    return tensor->lease.buffer ? tensor->lease.buffer->owner : NULL;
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
