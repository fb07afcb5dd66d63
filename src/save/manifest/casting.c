#include "save/manifest/casting.h"

#include "base/options.h"
#include "model/model.h"

static tl_typed_name as_given(const tl_item *item) {
    return (tl_typed_name){item->info.name, item->given_dtype};
}

static tl_typed_name look_up(const void *tensors, tl_text name) {
    const tl_manifest *manifest = tensors;
    size_t position = tl_names_find(&manifest->names, name);
    return position == TL_NO_POSITION ? (tl_typed_name){0} : as_given(manifest->items[position]);
}

/* Returns whether the item is packed codes that would be cast. */
static bool classify(const tl_manifest *manifest, const tl_model *source, tl_item *item) {
    if (item->given_dtype == item->info.dtype)
        return false;
    tl_tensor_lookup lookup =
        source ? tl_model_lookup(source) : (tl_tensor_lookup){look_up, manifest, false};
    item->loss.quantised = tl_quantised_classify(as_given(item), lookup);
    return item->loss.quantised.role == TL_QUANTISED_PACKED;
}

void tl_manifest_classify(const tl_manifest *manifest) {
    for (size_t i = 0; i < manifest->count; i++)
        classify(manifest, NULL, manifest->items[i]);
}

tl_status tl_manifest_decide_casts(tl_manifest *manifest, size_t first, const tl_model *source,
                                   tl_error *error) {
    tl_status status = TL_OK;
    for (size_t i = first; status == TL_OK && i < manifest->count; i++) {
        if (classify(manifest, source, manifest->items[i]))
            status = tl_manifest_leave_uncast(manifest, manifest->items[i], error);
    }
    return status;
}

tl_status tl_manifest_add_all(tl_manifest *manifest, const tl_input *inputs, size_t count,
                              bool are_present, tl_error *error) {
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < count; i++)
        status =
            tl_manifest_add(manifest, inputs ? tl_options_at(inputs, i) : NULL, are_present, error);
    return status == TL_OK ? tl_manifest_decide_casts(manifest, 0, NULL, error) : status;
}

tl_status tl_manifest_report_cast(const tl_manifest *manifest, unsigned which, const char *path,
                                  tl_error *error) {
    if (!manifest->options.dtype)
        return TL_OK;
    tl_loss_report report = {0};
    for (size_t i = 0; i < manifest->count; i++) {
        const tl_item *item = manifest->items[i];
        if (which & TL_CAST_ROLES)
            tl_loss_report_role(&report, as_given(item), item->info.dtype, &item->loss);
        if (which & TL_CAST_COUNTS)
            tl_loss_report_counts(&report, item->info.name, item->info.dtype, &item->loss);
    }
    if (manifest->refuses_loss)
        return tl_loss_refuse(&report, path, error);
    tl_loss_warn(&report, path, TL_WARNER_OF(&manifest->options));
    return TL_OK;
}
