/* Who owns a tensor and its memory, from the plan to the caller. */
#include <stdlib.h>

#include "load/plan/plan.h"

const tl_tensor_info *tl_tensor_describe(const tl_tensor *tensor) {
    return tensor->info;
}

void *tl_tensor_data(const tl_tensor *tensor) {
    /* An empty tensor has no memory, but memcpy and most frameworks refuse NULL. */
    static _Alignas(4096) unsigned char nothing[1];
    return tensor->data ? tensor->data : nothing;
}

tl_device tl_tensor_device(const tl_tensor *tensor) {
    return tl_device_of(tensor->is_on_gpu ? tensor->plan->gpu : NULL);
}

void *tl_tensor_owner(const tl_tensor *tensor) {
    return tensor->lease.buffer ? tensor->lease.buffer->owner : NULL;
}

void tl_warn_of_casts(const tl_tensor *tensors, size_t count, bool of_roles, bool of_counts,
                      tl_warner warner) {
    if (!warner.callback || count == 0 || (count == 1 && !tl_tensor_is_cast(tensors)))
        return;
    tl_loss_report report = {0};
    for (const tl_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        tl_typed_name stored = {tensor->stored->name, tensor->stored->dtype};
        if (of_roles && tl_tensor_is_cast(tensor))
            tl_loss_report_role(&report, stored, tensor->info->dtype, &tensor->sliced->loss);
        if (of_counts && tl_tensor_is_cast(tensor))
            tl_loss_report_counts(&report, stored.name, tensor->info->dtype, &tensor->sliced->loss);
    }
    tl_loss_warn(&report, tensors->plan->model->path, warner);
}

tl_tensor *tl_plan_take(tl_tensor *tensor) {
    tensor->is_taken = true;
    tensor->plan->references++;
    return tensor;
}

static void drop_reference(tl_plan *plan) {
    if (--plan->references > 0)
        return;
    tl_model_release(plan->model);
    free(plan->sequence);
    free(plan->tensors);
    free(plan);
}

void tl_tensor_free(tl_tensor *tensor) {
    if (!tensor)
        return;
    tl_lease_end(tensor->lease, tensor->data, tensor->info->size);
    free(tensor->sliced);
    free(tensor->check);
    drop_reference(tensor->plan);
}

void tl_plan_release(tl_plan *plan) {
    /* With no survivors the buffers go whole, and their pages need not go one tensor at a time. */
    bool has_survivors = plan->references > 1;
    for (size_t i = 0; i < plan->count; i++) {
        tl_tensor *tensor = &plan->tensors[i];
        if (tensor->is_taken)
            continue;
        if (has_survivors)
            tl_lease_end(tensor->lease, tensor->data, tensor->info->size);
        else
            tl_buffer_unref(tensor->lease.buffer);
        free(tensor->sliced);
        free(tensor->check);
    }
    drop_reference(plan);
}
