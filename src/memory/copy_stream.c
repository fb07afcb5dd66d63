#include "memory/copy_stream.h"

static tl_cuda_result mark(const tl_cuda *cuda, tl_cuda_stream stream, tl_cuda_event *event) {
    /* A thread that waits must sleep and not spin, since others need its CPU to read. */
    tl_cuda_result result =
        cuda->create_event(event, TL_CU_EVENT_DISABLE_TIMING | TL_CU_EVENT_BLOCKING_SYNC);
    return result ? result : cuda->record_event(*event, stream);
}

tl_status tl_copy_stream_follow(tl_copy_stream *copy_stream, const tl_gpu *gpu,
                                void *callers_stream, tl_error *error) {
    const tl_cuda *cuda = gpu->cuda;
    tl_cuda_event event = NULL;
    tl_cuda_result entered = tl_gpu_enter(gpu);
    tl_cuda_result result = entered;
    if (result == 0 && !copy_stream->gpu) {
        result = cuda->create_stream(&copy_stream->stream, TL_CU_STREAM_NON_BLOCKING);
        copy_stream->gpu = result == 0 ? gpu : NULL;
    }
    if (result == 0)
        result = mark(cuda, callers_stream, &event);
    if (result == 0)
        result = cuda->hold_stream(copy_stream->stream, event, 0);
    if (event)
        cuda->destroy_event(event);
    tl_gpu_leave(gpu, entered);
    return tl_cuda_check(result, gpu->number, "wait for the caller's stream", error);
}

tl_status tl_copy_stream_catch_up(const tl_copy_stream *copy_stream, tl_error *error) {
    tl_batch batch = tl_batch_begin(copy_stream);
    return tl_batch_end(&batch, error);
}

void tl_copy_stream_close(tl_copy_stream *copy_stream) {
    if (!copy_stream->gpu)
        return;
    tl_cuda_result entered = tl_gpu_enter(copy_stream->gpu);
    copy_stream->gpu->cuda->destroy_stream(copy_stream->stream);
    tl_gpu_leave(copy_stream->gpu, entered);
    *copy_stream = (tl_copy_stream){0};
}

tl_batch tl_batch_begin(const tl_copy_stream *copy_stream) {
    tl_cuda_result entered = tl_gpu_enter(copy_stream->gpu);
    return (tl_batch){copy_stream, entered, entered, NULL};
}

void tl_batch_upload(tl_batch *batch, void *to, const void *from, size_t size) {
    const tl_copy_stream *copy_stream = batch->copy_stream;
    if (batch->result == 0 && size > 0)
        batch->result =
            copy_stream->gpu->cuda->upload((uintptr_t)to, from, size, copy_stream->stream);
}

void tl_batch_download(tl_batch *batch, void *to, const void *from, size_t size) {
    const tl_copy_stream *copy_stream = batch->copy_stream;
    if (batch->result == 0 && size > 0)
        batch->result =
            copy_stream->gpu->cuda->download(to, (uintptr_t)from, size, copy_stream->stream);
}

void tl_batch_clear(tl_batch *batch, void *to, size_t size) {
    const tl_copy_stream *copy_stream = batch->copy_stream;
    if (batch->result == 0 && size > 0)
        batch->result = copy_stream->gpu->cuda->fill((uintptr_t)to, 0, size, copy_stream->stream);
}

/* With the context current. After a failure there may be no event, so it waits for the stream. */
static void await_mark(tl_batch *batch) {
    const tl_cuda *cuda = batch->copy_stream->gpu->cuda;
    if (batch->result == 0)
        batch->result = cuda->await_event(batch->event);
    if (batch->result != 0)
        cuda->await_stream(batch->copy_stream->stream);
    if (batch->event)
        cuda->destroy_event(batch->event);
    batch->event = NULL;
}

static void mark_end(tl_batch *batch) {
    const tl_copy_stream *copy_stream = batch->copy_stream;
    if (batch->result == 0)
        batch->result = mark(copy_stream->gpu->cuda, copy_stream->stream, &batch->event);
}

void tl_batch_wait(tl_batch *batch) {
    mark_end(batch);
    if (batch->entered == 0)
        await_mark(batch);
}

void tl_batch_submit(tl_batch *batch) {
    mark_end(batch);
    if (batch->entered == 0 && batch->result != 0)
        await_mark(batch);
    tl_gpu_leave(batch->copy_stream->gpu, batch->entered);
}

/* An event knows its own context, so asking it needs none to be current. */
bool tl_batch_is_done(const tl_batch *batch) {
    return !batch->event ||
           batch->copy_stream->gpu->cuda->ask_event(batch->event) != TL_CUDA_ERROR_NOT_READY;
}

tl_status tl_batch_finish(tl_batch *batch, tl_error *error) {
    const tl_gpu *gpu = batch->copy_stream->gpu;
    if (batch->event) {
        /* Without the context it is tried anyway, since there is no other way. */
        tl_cuda_result entered = tl_gpu_enter(gpu);
        await_mark(batch);
        tl_gpu_leave(gpu, entered);
        batch->result = batch->result ? batch->result : entered;
    }
    return tl_cuda_check(batch->result, gpu->number, "copy", error);
}

tl_status tl_batch_end(tl_batch *batch, tl_error *error) {
    tl_batch_wait(batch);
    tl_gpu_leave(batch->copy_stream->gpu, batch->entered);
    return tl_batch_finish(batch, error);
}
