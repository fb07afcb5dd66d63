#include "memory/copy_stream.h"

#include "base/error.h"
#include "base/heap.h"

static tl_cuda_result record_event(tl_copy_streams *streams, tl_cuda_stream stream,
                                   tl_cuda_event *event) {
    const tl_cuda *cuda = streams->gpu->cuda;
    pthread_mutex_lock(&streams->lock);
    *event = streams->event_count > 0 ? streams->events[--streams->event_count] : NULL;
    pthread_mutex_unlock(&streams->lock);
    /* A thread that waits must sleep and not spin, since others need its CPU to read. */
    tl_cuda_result result =
        *event ? 0
               : cuda->create_event(event, TL_CU_EVENT_DISABLE_TIMING | TL_CU_EVENT_BLOCKING_SYNC);
    return result ? result : cuda->record_event(*event, stream);
}

static void recycle_event(tl_copy_streams *streams, tl_cuda_event event) {
    if (!event)
        return;
    pthread_mutex_lock(&streams->lock);
    bool has_room = streams->event_count < TL_COUNT_OF(streams->events);
    if (has_room)
        streams->events[streams->event_count++] = event;
    pthread_mutex_unlock(&streams->lock);
    if (has_room)
        return;
    tl_gpu_cleanup cleanup = tl_gpu_begin_cleanup(streams->gpu);
    streams->gpu->cuda->destroy_event(event);
    tl_gpu_end_cleanup(streams->gpu, cleanup);
}

static void destroy(tl_resource *resource) {
    tl_copy_streams *streams = (tl_copy_streams *)resource;
    const tl_cuda *cuda = streams->gpu->cuda;
    tl_gpu_cleanup cleanup = tl_gpu_begin_cleanup(streams->gpu);
    while (streams->event_count > 0)
        cuda->destroy_event(streams->events[--streams->event_count]);
    while (resource->capacity > 0)
        cuda->destroy_stream(streams->streams[--resource->capacity]);
    tl_gpu_end_cleanup(streams->gpu, cleanup);
    pthread_mutex_destroy(&streams->lock);
    free(streams);
}

static const tl_resource_kind kind = {destroy};

static tl_copy_streams *take(tl_context *context, const tl_gpu *gpu) {
    tl_copy_streams *streams = (tl_copy_streams *)tl_context_take(context, &kind, gpu, 0);
    if (!streams && (streams = tl_allocate(1, sizeof *streams)))
        *streams = (tl_copy_streams){{&kind, .owner = gpu}, gpu, .lock = PTHREAD_MUTEX_INITIALIZER};
    return streams;
}

/* A stream waits for what an event stood for at the time, so the event is free again at once. */
static tl_cuda_result follow(tl_copy_streams *streams, tl_cuda_stream callers_stream) {
    const tl_cuda *cuda = streams->gpu->cuda;
    tl_cuda_event event = NULL;
    tl_cuda_result result = record_event(streams, callers_stream, &event);
    for (size_t i = 0; result == 0 && i < TL_COPY_STREAMS; i++) {
        if (i == streams->resource.capacity) {
            result = cuda->create_stream(&streams->streams[i], TL_CU_STREAM_NON_BLOCKING);
            streams->resource.capacity += result == 0;
        }
        if (result == 0)
            result = cuda->hold_stream(streams->streams[i], event, 0);
    }
    recycle_event(streams, event);
    return result;
}

static tl_status check(tl_copy_streams *streams, tl_cuda_result result, const char *action,
                       tl_error *error) {
    if (result != 0)
        streams->has_failed = true;
    return tl_cuda_check(result, streams->gpu->number, action, error);
}

tl_status tl_copy_streams_follow(tl_copy_streams **streams, tl_context *context, const tl_gpu *gpu,
                                 void *callers_stream, tl_error *error) {
    if (!*streams && !(*streams = take(context, gpu)))
        return tl_fail_memory(error);
    tl_cuda_result entered = tl_gpu_enter(gpu);
    tl_cuda_result result = entered ? entered : follow(*streams, callers_stream);
    tl_gpu_leave(gpu, entered);
    return check(*streams, result, "wait for the caller's stream", error);
}

tl_status tl_copy_streams_catch_up(tl_copy_streams *streams, tl_error *error) {
    tl_batch batch = tl_batch_begin(streams);
    return tl_batch_end(&batch, error);
}

void tl_copy_streams_close(tl_copy_streams *streams, tl_context *context) {
    if (streams)
        tl_context_give(streams->has_failed ? NULL : context, &streams->resource, TL_MOST_GPUS);
}

tl_batch tl_batch_begin(tl_copy_streams *streams) {
    tl_cuda_result entered = tl_gpu_enter(streams->gpu);
    return (tl_batch){streams, streams->streams[streams->batches++ % TL_COPY_STREAMS], entered,
                      entered, NULL};
}

void tl_batch_upload(tl_batch *batch, const tl_rows *rows) {
    const tl_cuda *cuda = batch->streams->gpu->cuda;
    if (batch->result != 0)
        return;
    if (rows->count == 1) {
        batch->result = cuda->upload((uintptr_t)rows->to, rows->from, rows->size, batch->stream);
        return;
    }
    tl_cuda_copy_2d copy = {
        {.memory_type = TL_CU_MEMORYTYPE_HOST, .host = rows->from, .pitch = rows->size},
        {.memory_type = TL_CU_MEMORYTYPE_DEVICE,
         .device = (uintptr_t)rows->to,
         .pitch = rows->pitch},
        rows->size,
        rows->count};
    batch->result = cuda->copy_rows(&copy, batch->stream);
}

void tl_batch_download(tl_batch *batch, void *to, const void *from, size_t size) {
    if (batch->result == 0 && size > 0)
        batch->result =
            batch->streams->gpu->cuda->download(to, (uintptr_t)from, size, batch->stream);
}

void tl_batch_clear(tl_batch *batch, void *to, size_t size) {
    if (batch->result == 0 && size > 0)
        batch->result = batch->streams->gpu->cuda->fill((uintptr_t)to, 0, size, batch->stream);
}

/* An event knows its own context, so waiting for it needs none to be current. After a failure there
 * may be no event, so it waits for the stream. */
static void await_end(tl_batch *batch) {
    const tl_gpu *gpu = batch->streams->gpu;
    if (batch->result == 0)
        batch->result = gpu->cuda->await_event(batch->event);
    if (batch->result != 0) {
        tl_cuda_result entered = tl_gpu_enter(gpu);
        gpu->cuda->await_stream(batch->stream);
        tl_gpu_leave(gpu, entered);
    }
    recycle_event(batch->streams, batch->event);
    batch->event = NULL;
}

static void mark_end(tl_batch *batch) {
    if (batch->result == 0)
        batch->result = record_event(batch->streams, batch->stream, &batch->event);
}

void tl_batch_wait(tl_batch *batch) {
    mark_end(batch);
    if (batch->entered == 0)
        await_end(batch);
}

void tl_batch_submit(tl_batch *batch) {
    mark_end(batch);
    if (batch->entered == 0 && batch->result != 0)
        await_end(batch);
    tl_gpu_leave(batch->streams->gpu, batch->entered);
}

bool tl_batch_is_done(const tl_batch *batch) {
    return !batch->event ||
           batch->streams->gpu->cuda->ask_event(batch->event) != TL_CUDA_ERROR_NOT_READY;
}

tl_status tl_batch_finish(tl_batch *batch, tl_error *error) {
    if (batch->event)
        await_end(batch);
    return check(batch->streams, batch->result, "copy", error);
}

tl_status tl_batch_end(tl_batch *batch, tl_error *error) {
    tl_batch_submit(batch);
    return tl_batch_finish(batch, error);
}
