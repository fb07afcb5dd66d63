#include <tensorlift/verify.h>

#include "base/error.h"
#include "base/options.h"
#include "load/check.h"
#include "load/pieces.h"

#define BUDGET (128 * TL_MIB)

static tl_status verify_tensor(tl_stream *stream, const tl_tensor_info *tensor,
                               tl_findings *findings, tl_error *error) {
    bool was_checked = false;
    bool is_damaged = false;
    for (uint64_t left = tl_count_pieces(tensor); left > 0; left--) {
        tl_tensor *piece = NULL;
        tl_error cause;
        tl_status status = tl_stream_next(stream, &piece, &cause);
        if (status != TL_OK && status != TL_ERROR_DAMAGED)
            return tl_fail_as(error, &cause);
        if (status != TL_OK && !is_damaged)
            tl_findings_add(findings, tensor, cause.message);
        is_damaged |= status != TL_OK;
        was_checked |= piece && piece->check;
        tl_tensor_free(piece);
    }
    findings->verified += was_checked && !is_damaged;
    return TL_OK;
}

tl_status tl_verify(const tl_model *model, const tl_verify_options *given, size_t *verified,
                    tl_error *error) {
    if (verified)
        *verified = 0;
    if (!model)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_verify needs a model");
    tl_verify_options options;
    tl_status status = tl_options_copy(&options, sizeof options, given, "tl_verify_options", error);
    if (status != TL_OK)
        return status;
    tl_load_options reading = {.cache = TL_CACHE_BYPASS,
                               .budget = BUDGET,
                               .verify = true,
                               .progress = options.progress,
                               .progress_context = options.progress_context};
    tl_findings findings = {.on_damage = options.on_damage, .context = options.damage_context};
    tl_stream *stream = NULL;
    status = tl_stream_pieces(model, model->tensors, model->tensor_count, reading, &stream, error);
    for (size_t i = 0; status == TL_OK && i < model->tensor_count; i++)
        status = verify_tensor(stream, model->tensors[i], &findings, error);
    tl_stream_close(stream);
    if (verified)
        *verified = findings.verified;
    return status == TL_OK ? tl_findings_conclude(&findings, error) : status;
}
