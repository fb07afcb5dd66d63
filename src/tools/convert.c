/* A conversion rewrites each part of a model, and then carries its companions over. */
#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "net/bucket.h"
#include "net/endpoint.h"
#include "os/path.h"
#include "tools/pull/carry.h"
#include "tools/rewrite.h"

typedef struct conversion {
    const tl_model *model;
    const char *path;
    tl_convert_options options;
    tl_save_options saving;
    tl_canceller canceller;
    tl_companions companions;
    /* For progress over all the parts. */
    size_t part;
    uint64_t done;
    uint64_t part_total;
} conversion;

/* What later parts will have after a cast is not known yet, so their stored bytes stand for it. */
static bool report(void *context, uint64_t done, uint64_t total) {
    conversion *conversion = context;
    uint64_t later = 0;
    for (size_t i = conversion->part + 1; i < tl_model_part_count(conversion->model); i++)
        later += tl_model_part(conversion->model, i)->bytes;
    conversion->part_total = total;
    return conversion->saving.progress(conversion->saving.progress_context, conversion->done + done,
                                       conversion->done + total + later);
}

/* The patterns are meant for the model's own tensors. */
static tl_status rewrite_part(conversion *conversion, const tl_model *part, tl_error *error) {
    tl_convert_options options = conversion->options;
    tl_save_options saving = conversion->saving;
    saving.progress = saving.progress ? report : NULL;
    saving.progress_context = conversion;
    options.only_count = part == conversion->model ? options.only_count : 0;
    char *path =
        part == conversion->model
            ? tl_concatenate(conversion->path, "", "")
            : tl_concatenate(conversion->path, tl_missing_slash(conversion->path), part->name);
    tl_status status =
        path ? tl_rewrite(part, path, &options, &saving, error) : tl_fail_memory(error);
    conversion->done += conversion->part_total;
    if (status != TL_OK && conversion->part > 0)
        tl_error_append(error, "; the components before this one are converted");
    free(path);
    return status;
}

static tl_status read_companions(conversion *conversion, tl_error *error) {
    tl_companion_rules rules = {&conversion->canceller, TL_WARNER_OF(&conversion->saving),
                                .trusts_usual_links = true};
    tl_status status = tl_companions_open(&conversion->companions, conversion->model, rules, error);
    return status == TL_OK
               ? tl_companions_read(&conversion->companions, &conversion->canceller, error)
               : status;
}

static tl_status carry_companions(conversion *conversion, tl_error *error) {
    const tl_save_options *saving = &conversion->saving;
    tl_path folder = tl_path_join("", conversion->path);
    tl_carrier carrier = {folder.text,
                          NULL,
                          true,
                          saving->dtype,
                          !saving->no_durable,
                          TL_WARNER_OF(saving),
                          &conversion->canceller,
                          conversion->model};
    conversion->canceller.done = conversion->canceller.total = conversion->done;
    tl_status status =
        tl_is_url(folder.text)
            ? tl_bucket_open(tl_path_join(folder.text, "").text, TL_ENDPOINT_OPTIONS_OF(saving),
                             tl_cancel_check_of(carrier.canceller), &carrier.endpoint, error)
            : tl_path_absolute(conversion->path, &folder, error);
    if (status == TL_OK)
        status = tl_carry_companions(&carrier, &conversion->companions, error);
    tl_endpoint_release(carrier.endpoint);
    return status;
}

static tl_status convert_to_folder(conversion *conversion, tl_error *error) {
    const tl_model *model = conversion->model;
    tl_status status =
        conversion->options.weights_only ? TL_OK : read_companions(conversion, error);
    for (; status == TL_OK && conversion->part < tl_model_part_count(model); conversion->part++)
        status = rewrite_part(conversion, tl_model_part(model, conversion->part), error);
    if (status == TL_OK && conversion->companions.count > 0)
        status = carry_companions(conversion, error);
    tl_companions_free(&conversion->companions);
    return status;
}

static bool are_sound(const tl_convert_options *options, const tl_save_options *saving) {
    for (size_t i = 0; i < options->only_count; i++) {
        if (!options->only || !options->only[i])
            return false;
    }
    return (options->unset || options->unset_count == 0) &&
           (saving->metadata || saving->metadata_count == 0);
}

tl_status tl_convert(const tl_model *model, const char *path, const tl_convert_options *given,
                     const tl_save_options *given_saving, tl_error *error) {
    conversion conversion = {model, .path = path};
    tl_convert_options *options = &conversion.options;
    tl_save_options *saving = &conversion.saving;
    tl_status status =
        tl_options_copy(options, sizeof *options, given, "tl_convert_options", error);
    if (status == TL_OK)
        status = tl_options_copy(saving, sizeof *saving, given_saving, "tl_save_options", error);
    if (status != TL_OK)
        return status;
    if (!model || !path || !are_sound(options, saving))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "tl_convert needs a model, a path, and an array for each count");
    if (model->shard_count == 0 &&
        (saving->max_shard_size == 0 || options->only_count > 0 || !path[0]))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "%s: a pipeline is converted whole, to a folder; for anything else, name a "
                       "component such as %s",
                       tl_show_string(model->path).text,
                       tl_show_string(model->components[0]->name).text);
    if (saving->max_shard_size == 0 || !path[0])
        return tl_rewrite(model, path, options, saving, error);
    conversion.canceller = tl_canceller_of(saving->progress, saving->progress_context, 0, 0);
    return convert_to_folder(&conversion, error);
}
