/* Loading under a budget: tensors are admitted as the caller takes earlier ones away. */
#include "load/stream.h"

#include "base/error.h"
#include "base/heap.h"
#include "load/plan/options.h"
#include "load/report.h"
#include "load/tensor.h"
#include "os/machine.h"
#include "os/system.h"

/* Freed memory that a stream with no context keeps beyond its budget, since the pieces that are
 * free seldom add up to just the next tensor. */
#define MOST_SPARE_BYTES (32 * TL_MIB)

struct tl_stream {
    tl_pipeline *pipeline;
    tl_context *own_context; /* If the caller has none. */
    pid_t process;           /* A forked child has the stream, but not its threads. */
    uint64_t budget;
    uint64_t held;      /* The bytes of the tensors that count against it. */
    uint64_t last_size; /* Of the tensor that was handed over last. */
    uint64_t lent_room; /* What the context may keep of freed tensors, for those still to come. */
    size_t admitted;
    size_t handed;
    tl_error failure;
    tl_report_buffer report_buffer;
};

/* Admitting each small tensor as soon as it fits would make a read of each, so they go in batches
 * of a request, or of half of a budget that is too small for that. */
static tl_status admit(tl_stream *stream, tl_error *error) {
    const tl_plan *plan = stream->pipeline->plan;
    uint64_t batch = tl_min(stream->pipeline->strategy.setting.request_size, stream->budget / 2);
    if (stream->admitted > stream->handed && stream->held > stream->budget - batch)
        return TL_OK;
    size_t before = stream->admitted;
    for (; stream->admitted < plan->count; stream->admitted++) {
        uint64_t size = plan->sequence[stream->admitted]->info->size;
        if (stream->admitted > stream->handed && stream->held + size > stream->budget)
            break;
        stream->held += size;
    }
    return stream->admitted > before ? tl_pipeline_admit(stream->pipeline, stream->admitted, error)
                                     : TL_OK;
}

/* Freed tensors may fill the part of the budget that no tensor does, and `more` bytes. */
static void lend_room(tl_stream *stream, uint64_t more) {
    const tl_plan *plan = stream->pipeline->plan;
    uint64_t room = stream->budget - tl_min(stream->budget, stream->held) + more;
    tl_context_lend_room(plan->context, &stream->lent_room,
                         stream->admitted < plan->count ? room : 0);
}

static tl_status open_pipeline(tl_stream *stream, const tl_model *model, tl_load_options options,
                               tl_load_mode mode, tl_error *error) {
    stream->budget = tl_stream_budget(&options);
    if (!mode.is_alone && !tl_context_lasts(options.context)) {
        options.context = stream->own_context =
            tl_context_for_pages(tl_min(stream->budget / 8, MOST_SPARE_BYTES));
        if (!options.context)
            return tl_fail_memory(error);
    }
    return tl_pipeline_open(model, &options, mode, &stream->pipeline, error);
}

tl_status tl_stream_start(const tl_model *model, const tl_load_options *options, tl_load_mode mode,
                          tl_stream **result, tl_error *error) {
    tl_stream *stream = tl_allocate_zeroed(1, sizeof *stream);
    if (!stream)
        return tl_fail_memory(error);
    stream->process = tl_sys_process();
    tl_status status = open_pipeline(stream, model, *options, mode, error);
    if (status == TL_OK) {
        const tl_plan *plan = stream->pipeline->plan;
        /* Views are page cache, which the kernel takes back when it must. */
        if (!plan->host.next && !mode.is_alone && plan->owned_bytes > TL_ALWAYS_FITS)
            stream->budget = tl_fit_memory(stream->budget);
        tl_plan_warn_of_casts(plan, false, TL_WARNER_OF(options));
        status = admit(stream, error);
    }
    if (status == TL_OK)
        *result = stream;
    else
        tl_stream_close(stream);
    return status;
}

tl_status tl_stream_open(const tl_model *model, const tl_load_options *given, tl_stream **result,
                         tl_error *error) {
    if (result)
        *result = NULL;
    if (!model || !result)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_stream_open needs a model and an output");
    tl_load_options options;
    tl_status status = tl_load_options_read(&options, given, error);
    if (status != TL_OK)
        return status;
    return tl_stream_start(model, &options, (tl_load_mode){.is_stream = true}, result, error);
}

/* Waits for the next tensor, which is NULL at the end. */
static tl_status advance(tl_stream *stream, tl_planned_tensor **next, tl_error *error) {
    const tl_plan *plan = stream->pipeline->plan;
    if (stream->handed == plan->count && plan->count > 0)
        return TL_OK;
    uint64_t previous_size = stream->last_size; /* A loop may free that one only after this call. */
    stream->held -= stream->last_size;
    stream->last_size = 0;
    tl_status status = admit(stream, error);
    lend_room(stream, 0);
    if (status == TL_OK)
        status =
            tl_pipeline_await(stream->pipeline, tl_min(stream->handed + 1, plan->count), error);
    if (status != TL_OK || plan->count == 0)
        return status;
    /* A reader's many small streams would each pay a round trip for it. */
    if (stream->handed + 1 == plan->count && !plan->mode.is_alone && !plan->mode.is_ahead &&
        (status = tl_pipeline_finish(stream->pipeline, error)) != TL_OK)
        return status;
    *next = plan->sequence[stream->handed++];
    stream->last_size = (*next)->info->size;
    lend_room(stream, tl_max(stream->last_size, previous_size));
    return TL_OK;
}

tl_status tl_stream_next(tl_stream *stream, tl_tensor **tensor, tl_error *error) {
    if (tensor)
        *tensor = NULL;
    if (!stream || !tensor)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_stream_next needs a stream and an output");
    if (stream->process != tl_sys_process())
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "a stream cannot cross a fork; open a new one in the child");
    tl_pipeline *pipeline = stream->pipeline;
    tl_planned_tensor *next = NULL;
    if (stream->failure.status != TL_OK || advance(stream, &next, &stream->failure) != TL_OK)
        return tl_fail_as(error, &stream->failure);
    if (!next)
        return TL_OK;
    tl_status status = tl_check_judge(next, &pipeline->findings, error);
    tl_tensor *arrived = tl_tensor_hand_over(pipeline->plan, next);
    if (!arrived) {
        tl_fail_memory(&stream->failure);
        return tl_fail_as(error, &stream->failure);
    }
    if (status != TL_OK) {
        tl_tensor_free(arrived);
        return status;
    }
    tl_tensor_warn_of_cast(arrived, false, TL_WARNER_OF(&pipeline->options));
    *tensor = arrived;
    return TL_OK;
}

uint64_t tl_stream_fitted_budget(const tl_stream *stream) {
    return stream->budget;
}

const tl_report *tl_stream_report(tl_stream *stream) {
    return tl_report_write(stream->pipeline, &stream->report_buffer);
}

void tl_stream_close(tl_stream *stream) {
    /* In a forked child the locks may be held for good, so the stream is left where it is. */
    if (!stream || stream->process != tl_sys_process())
        return;
    if (stream->pipeline)
        tl_context_lend_room(stream->pipeline->plan->context, &stream->lent_room, 0);
    tl_pipeline_close(stream->pipeline);
    tl_context_close(stream->own_context);
    free(stream);
}
