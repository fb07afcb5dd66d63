#include "memory/copy_stream.h"

static tl_cuda_result mark(const tl_cuda *cuda, tl_cuda_stream stream, tl_cuda_event *event) {
    /* A thread that waits must sleep and not spin, since others need its CPU to read. */
    tl_cuda_result result =
        cuda->create_event(event, TL_CU_EVENT_DISABLE_TIMING | TL_CU_EVENT_BLOCKING_SYNC);
    return result ? result : cuda->record_event(*event, stream);
}

tl_status tl_lane_follow(tl_lane *lane, const tl_gpu *gpu, void *callers_stream, tl_error *error) {
    const tl_cuda *cuda = gpu->cuda;
    tl_cuda_event event = NULL;
    tl_cuda_result entered = tl_gpu_enter(gpu);
    tl_cuda_result result = entered;
    if (result == 0 && !lane->gpu) {
        result = cuda->create_stream(&lane->stream, TL_CU_STREAM_NON_BLOCKING);
        lane->gpu = result == 0 ? gpu : NULL;
    }
    if (result == 0)
        result = mark(cuda, callers_stream, &event);
    if (result == 0)
        result = cuda->hold_stream(lane->stream, event, 0);
    if (event)
        cuda->destroy_event(event);
    tl_gpu_leave(gpu, entered);
    return tl_cuda_check(result, gpu->number, "wait for the caller's stream", error);
}

tl_status tl_lane_catch_up(const tl_lane *lane, tl_error *error) {
    tl_batch batch = tl_batch_begin(lane);
    return tl_batch_end(&batch, error);
}

void tl_lane_close(tl_lane *lane) {
    if (!lane->gpu)
        return;
    tl_cuda_result entered = tl_gpu_enter(lane->gpu);
    lane->gpu->cuda->destroy_stream(lane->stream);
    tl_gpu_leave(lane->gpu, entered);
    *lane = (tl_lane){0};
}

tl_batch tl_batch_begin(const tl_lane *lane) {
    tl_cuda_result entered = tl_gpu_enter(lane->gpu);
    return (tl_batch){lane, entered, entered};
}

void tl_batch_upload(tl_batch *batch, void *to, const void *from, size_t size) {
    const tl_lane *lane = batch->lane;
    if (batch->result == 0 && size > 0)
        batch->result = lane->gpu->cuda->upload((uintptr_t)to, from, size, lane->stream);
}

void tl_batch_download(tl_batch *batch, void *to, const void *from, size_t size) {
    const tl_lane *lane = batch->lane;
    if (batch->result == 0 && size > 0)
        batch->result = lane->gpu->cuda->download(to, (uintptr_t)from, size, lane->stream);
}

void tl_batch_clear(tl_batch *batch, void *to, size_t size) {
    const tl_lane *lane = batch->lane;
    if (batch->result == 0 && size > 0)
        batch->result = lane->gpu->cuda->fill((uintptr_t)to, 0, size, lane->stream);
}

void tl_batch_wait(tl_batch *batch) {
    if (batch->entered != 0)
        return;
    const tl_cuda *cuda = batch->lane->gpu->cuda;
    tl_cuda_event event = NULL;
    tl_cuda_result result = mark(cuda, batch->lane->stream, &event);
    if (result == 0)
        result = cuda->await_event(event);
    if (result != 0)
        cuda->await_stream(batch->lane->stream);
    if (event)
        cuda->destroy_event(event);
    if (batch->result == 0)
        batch->result = result;
}

tl_status tl_batch_end(tl_batch *batch, tl_error *error) {
    tl_batch_wait(batch);
    tl_gpu_leave(batch->lane->gpu, batch->entered);
    return tl_cuda_check(batch->result, batch->lane->gpu->number, "copy", error);
}
