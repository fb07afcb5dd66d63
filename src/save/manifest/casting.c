#include "save/manifest/casting.h"

#include "base/heap.h"
#include "base/options.h"

static tl_typed_name as_given(const tl_item *item) {
    return (tl_typed_name){item->info.name, item->given_dtype};
}

static tl_typed_name look_up(const void *tensors, tl_text name) {
    const tl_manifest *manifest = tensors;
    size_t position = tl_names_find(&manifest->names, name);
    return position == TL_NO_POSITION ? (tl_typed_name){0} : as_given(manifest->items[position]);
}

tl_tensor_lookup tl_manifest_lookup(const tl_manifest *manifest) {
    return (tl_tensor_lookup){look_up, manifest, false};
}

/* Returns whether the item is packed codes that would be cast. */
static bool classify(tl_item *item, tl_tensor_lookup lookup) {
    if (item->given_dtype != item->info.dtype)
        item->loss.quantised = tl_quantised_classify(as_given(item), lookup);
    return item->loss.quantised.role == TL_QUANTISED_PACKED;
}

void tl_manifest_classify(const tl_manifest *manifest, tl_tensor_lookup lookup) {
    for (size_t i = 0; i < manifest->count; i++)
        classify(manifest->items[i], lookup);
}

/* For an input that has been added once, and so is known to be sound. */
static tl_status add_uncast(tl_manifest *manifest, const tl_input *given, bool is_present,
                            tl_error *error) {
    tl_input input;
    tl_options_copy(&input, sizeof input, given, "tl_input", NULL);
    input.struct_size = sizeof input;
    input.no_cast = true;
    return tl_manifest_add(manifest, &input, is_present, error);
}

tl_status tl_manifest_add_next(tl_manifest *manifest, const tl_input *input, tl_error *error) {
    tl_status status = tl_manifest_add(manifest, input, true, error);
    if (status != TL_OK ||
        !classify(manifest->items[manifest->count - 1], tl_manifest_lookup(manifest)))
        return status;
    tl_manifest_drop_last(manifest);
    return add_uncast(manifest, input, true, error);
}

static tl_status add_each(tl_manifest *manifest, const tl_input *inputs, size_t count,
                          bool are_present, const bool *are_packed, tl_error *error) {
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < count; i++)
        status = (are_packed && are_packed[i] ? add_uncast : tl_manifest_add)(
            manifest, inputs ? tl_options_at(inputs, i) : NULL, are_present, error);
    if (status == TL_OK)
        tl_manifest_classify(manifest, tl_manifest_lookup(manifest));
    return status;
}

/* Only the other names tell packed codes, so with any of those the tensors are added twice. */
tl_status tl_manifest_add_all(tl_manifest *manifest, const tl_input *inputs, size_t count,
                              bool are_present, tl_error *error) {
    tl_status status = add_each(manifest, inputs, count, are_present, NULL, error);
    bool *are_packed = NULL;
    for (size_t i = 0; status == TL_OK && i < count; i++) {
        if (manifest->items[i]->loss.quantised.role != TL_QUANTISED_PACKED)
            continue;
        if (!are_packed && !(are_packed = tl_allocate_zeroed(count, sizeof(bool))))
            return tl_fail_memory(error);
        are_packed[i] = true;
    }
    if (!are_packed)
        return status;
    while (manifest->count > 0)
        tl_manifest_drop_last(manifest);
    status = add_each(manifest, inputs, count, are_present, are_packed, error);
    free(are_packed);
    return status;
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
