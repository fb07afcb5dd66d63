/* Two GPUs. Their addresses are mapped with no access, and allocations touch end to end. Work that
 * is queued runs as late as it can: when something waits for it. */
#include "standin.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "clock.h"
#include "driver/cuda.h"

#define ADDRESSES ((size_t)64 << 30)
#define HUGE_PAGE ((size_t)2 << 20)

enum {
    INVALID_VALUE = 1,
    NO_CONTEXT = 201,
    UNKNOWN = 999,
};

#define DECLARE(result, name, symbol, ...) result symbol(__VA_ARGS__);
TL_CUDA_FUNCTIONS(DECLARE)

typedef struct range {
    struct range *next;
    uintptr_t address;
    size_t size;
    unsigned char *bytes; /* NULL for pinned host memory. */
    int gpu;
    long pending;
} range;

typedef struct work {
    struct work *next;
    unsigned char *to;
    const unsigned char *from; /* NULL to fill with `value`. */
    size_t size;
    unsigned char value;
    unsigned char *promised; /* What `from` held when an upload was queued. */
    range *ranges[2];
    tl_cuda_stream awaited; /* Instead, it waits for so much of another stream's work. */
    size_t awaited_count;
} work;

struct CUstream_st {
    work *first;
    work *last;
    size_t queued;
    size_t done;
    uint64_t busy_until; /* On the clock. */
    int gpu;
};

struct CUevent_st {
    tl_cuda_stream stream;
    size_t count;
    uint64_t time;
};

struct CUctx_st {
    struct CUstream_st default_stream;
    size_t used;
};

standin_state standin;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUctx_st contexts[STANDIN_GPUS] = {{.default_stream.gpu = 0},
                                                 {.default_stream.gpu = 1}};
static range *ranges;
static uintptr_t first_address;
static uintptr_t next_address;
static _Thread_local tl_cuda_context stack[8];
static _Thread_local int depth;
static _Thread_local bool push_failed;
static _Thread_local unsigned capture_mode;
static long copies_in_flight;

void standin_violate(const char *violation) {
    const char *none = NULL;
    if (atomic_compare_exchange_strong(&standin.violation, &none, violation))
        fprintf(stderr, "the stand-in driver objects: %s\n", violation);
}

bool standin_fails(void) {
    return standin.failing_call && ++standin.calls == standin.failing_call;
}

static tl_cuda_result object(const char *violation) {
    standin_violate(violation);
    return INVALID_VALUE;
}

static tl_cuda_result leave(tl_cuda_result result) {
    pthread_mutex_unlock(&lock);
    return result;
}

/* Takes the lock, unless the call is to fail. */
static tl_cuda_result enter(void) {
    if (depth == 0)
        standin_violate("there is no current context");
    if (depth == 0 || standin_fails())
        return depth == 0 ? NO_CONTEXT : UNKNOWN;
    pthread_mutex_lock(&lock);
    spend(CALL_COST);
    return 0;
}

/* Giving something back works even when it reports a failure. */
static tl_cuda_result enter_to_release(void) {
    if (depth == 0 && !push_failed)
        standin_violate("there is no current context");
    if (standin.is_capturing && capture_mode != TL_CU_STREAM_CAPTURE_MODE_RELAXED)
        standin_violate("something is given back in a way that may spoil a capture");
    standin.held--;
    pthread_mutex_lock(&lock);
    return standin_fails() ? UNKNOWN : 0;
}

static int current_gpu(void) {
    return depth > 0 ? (int)(stack[depth - 1] - contexts) : -1;
}

static void count(atomic_long *now, atomic_long *most, long change) {
    *now += change;
    *most = *now > *most ? *now : *most;
}

static range **find(uintptr_t address) {
    range **link = &ranges;
    while (*link && address - (*link)->address >= (*link)->size)
        link = &(*link)->next;
    return link;
}

static range *find_on_gpu(uintptr_t address, size_t size) {
    range *found = *find(address);
    if (found && found->bytes && found->gpu == current_gpu() &&
        size <= found->address + found->size - address)
        return found;
    standin_violate("the range is not within one allocation of the current context");
    return NULL;
}

static void add_range(range added) {
    added.next = ranges;
    ranges = memcpy(malloc(sizeof added), &added, sizeof added);
    standin.held++;
}

/* Returns the range's size, or 0 after a violation. */
static size_t remove_range(uintptr_t address, int *gpu) {
    range **link = find(address);
    range *found = *link;
    if (!found || found->address != address || found->pending > 0) {
        standin_violate("memory is given back that is in use, or was never taken");
        return 0;
    }
    size_t size = found->size;
    *gpu = found->gpu;
    *link = found->next;
    free(found->bytes);
    free(found);
    return size;
}

/* NOLINTNEXTLINE(misc-no-recursion): streams wait only for work that was queued before. */
static void run(tl_cuda_stream stream, size_t count) {
    while (stream->done < count) {
        work *work = stream->first;
        stream->first = work->next;
        stream->done++;
        if (work->awaited)
            run(work->awaited, work->awaited_count);
        else if (work->promised && memcmp(work->promised, work->from, work->size) != 0)
            standin_violate("pinned memory was reused before its copy ran");
        else if (work->from)
            memcpy(work->to, work->from, work->size);
        else
            memset(work->to, work->value, work->size);
        for (size_t i = 0; i < 2; i++) {
            if (work->ranges[i])
                work->ranges[i]->pending--;
        }
        copies_in_flight -= work->from != NULL;
        free(work->promised);
        free(work);
    }
}

static tl_cuda_stream resolve(tl_cuda_stream stream) {
    if (stream && stream->gpu != current_gpu())
        standin_violate("the stream is of another context");
    return stream ? stream : &stack[depth - 1]->default_stream;
}

static void enqueue(tl_cuda_stream stream, work added) {
    for (size_t i = 0; i < 2; i++) {
        if (added.ranges[i])
            added.ranges[i]->pending++;
    }
    work *copy = memcpy(malloc(sizeof added), &added, sizeof added);
    *(stream->first ? &stream->last->next : &stream->first) = copy;
    stream->last = copy;
    stream->queued++;
    copies_in_flight += added.from != NULL;
}

/* Rows that follow each other on the host. */
typedef struct rows {
    tl_cuda_address address;
    const unsigned char *host;
    size_t size;
    size_t count;
    size_t pitch;
} rows;

/* A copy with memory that is not pinned is over when its call returns. */
static tl_cuda_result copy(rows rows, bool uploads, tl_cuda_stream stream) {
    tl_cuda_result result = enter();
    if (result != 0)
        return result;
    size_t size = rows.size * rows.count;
    range *device = find_on_gpu(rows.address, (rows.count - 1) * rows.pitch + rows.size);
    range *pinned = *find((uintptr_t)rows.host);
    if (!device ||
        (pinned && (pinned->bytes || (uintptr_t)rows.host + size > pinned->address + pinned->size)))
        return leave(object("the host's range is not within one pinned range, or outside all"));
    stream = resolve(stream);
    standin.copies++;
    standin.overlapping_copies += copies_in_flight > 0;
    standin.pageable_bytes += pinned ? 0 : (long)size;
    if (is_timed()) {
        uint64_t end = stream->busy_until = occupy_link(stream->gpu, stream->busy_until, size);
        leave(0);
        sleep_until(pinned ? 0 : end);
        return 0;
    }
    for (size_t row = 0; row < rows.count; row++) {
        unsigned char *bytes = device->bytes + (rows.address - device->address) + row * rows.pitch;
        const unsigned char *host = rows.host + row * rows.size;
        enqueue(stream,
                (work){.to = uploads ? bytes : (unsigned char *)host,
                       .from = uploads ? host : bytes,
                       .size = rows.size,
                       .promised =
                           uploads && pinned ? memcpy(malloc(rows.size), host, rows.size) : NULL,
                       .ranges = {device, pinned}});
    }
    if (!pinned)
        run(stream, stream->queued);
    return leave(0);
}

unsigned char *standin_reach(const void *address, size_t size, bool *is_on_gpu) {
    pthread_mutex_lock(&lock);
    *is_on_gpu = first_address && (uintptr_t)address - first_address < ADDRESSES;
    range *found = *is_on_gpu ? find_on_gpu((uintptr_t)address, size) : NULL;
    pthread_mutex_unlock(&lock);
    return found ? found->bytes + ((uintptr_t)address - found->address) : NULL;
}

tl_cuda_result cuInit(unsigned flags) {
    first_address = next_address = (uintptr_t)mmap(
        NULL, ADDRESSES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    start_clock();
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return flags ? INVALID_VALUE : visible && visible[0] == '\0' ? 100 : 0;
}

tl_cuda_result cuGetErrorString(tl_cuda_result result, const char **text) {
    *text = result == TL_CUDA_ERROR_OUT_OF_MEMORY ? "out of memory"
            : result == 100                       ? "no CUDA-capable device is detected"
                                                  : "the stand-in says no";
    return 0;
}

tl_cuda_result cuDeviceGetCount(int *gpus) {
    *gpus = STANDIN_GPUS;
    return 0;
}

tl_cuda_result cuDeviceGet(int *device, int number) {
    *device = number + 10;
    return standin_fails() ? UNKNOWN : number < STANDIN_GPUS ? 0 : object("there is no such GPU");
}

tl_cuda_result cuDeviceGetName(char *name, int capacity, int device) {
    snprintf(name, (size_t)capacity, "Stand-in %d", device - 10);
    return standin_fails() ? UNKNOWN : 0;
}

tl_cuda_result cuDeviceGetPCIBusId(char *address, int capacity, int device) {
    snprintf(address, (size_t)capacity, "0000:A%d:00.0", device - 10);
    return 0;
}

tl_cuda_result cuThreadExchangeStreamCaptureMode(unsigned *mode) {
    unsigned before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return 0;
}

tl_cuda_result cuDevicePrimaryCtxRetain(tl_cuda_context *context, int device) {
    *context = &contexts[device - 10];
    return standin_fails() ? UNKNOWN : 0;
}

tl_cuda_result cuCtxPushCurrent_v2(tl_cuda_context context) {
    push_failed = standin_fails();
    if (push_failed)
        return UNKNOWN;
    if (depth == sizeof stack / sizeof *stack)
        return object("contexts are pushed and never popped");
    stack[depth++] = context;
    standin.held++;
    return 0;
}

tl_cuda_result cuCtxPopCurrent_v2(tl_cuda_context *context) {
    if (depth == 0)
        return object("there is no context to pop");
    *context = stack[--depth];
    standin.held--;
    return standin_fails() ? UNKNOWN : 0;
}

static size_t in_huge_pages(size_t size) {
    return (size + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
}

static size_t capacity(void) {
    return standin.memory ? standin.memory : (size_t)4 << 30;
}

tl_cuda_result cuMemGetInfo_v2(size_t *available, size_t *total) {
    tl_cuda_result result = enter();
    if (result != 0)
        return result;
    *total = capacity();
    *available = standin.counts_none_as_free ? 0 : *total - stack[depth - 1]->used;
    return leave(0);
}

tl_cuda_result cuMemAlloc_v2(tl_cuda_address *address, size_t size) {
    tl_cuda_result result = enter();
    if (result != 0)
        return result;
    if (size == 0 || size > capacity() || in_huge_pages(size) > capacity() - stack[depth - 1]->used)
        return leave(size ? TL_CUDA_ERROR_OUT_OF_MEMORY : object("an allocation of no bytes"));
    *address = next_address;
    next_address += (size + 255) / 256 * 256;
    stack[depth - 1]->used += in_huge_pages(size);
    count(&standin.gpu_bytes, &standin.most_gpu_bytes, (long)in_huge_pages(size));
    add_range((range){NULL, *address, size, memset(malloc(size), 0xA5, is_timed() ? 1 : size),
                      current_gpu(), 0});
    spend(ALLOCATION_COST);
    return leave(0);
}

tl_cuda_result cuMemFree_v2(tl_cuda_address address) {
    tl_cuda_result result = enter_to_release();
    int gpu = 0;
    size_t size = in_huge_pages(remove_range(address, &gpu));
    contexts[gpu].used -= size;
    standin.gpu_bytes -= (long)size;
    if (standin.gpu_bytes == 0)
        next_address = first_address;
    return leave(result);
}

tl_cuda_result cuPointerGetAttribute(void *number, unsigned attribute, tl_cuda_address address) {
    if (attribute != TL_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL || standin_fails())
        return UNKNOWN;
    pthread_mutex_lock(&lock);
    const range *found = *find(address);
    if (found)
        *(int *)number = found->gpu;
    return leave(found ? 0 : INVALID_VALUE);
}

tl_cuda_result cuMemHostRegister_v2(void *data, size_t size, unsigned flags) {
    tl_cuda_result result = standin.refuses_pinning ? TL_CUDA_ERROR_OUT_OF_MEMORY : enter();
    if (result != 0)
        return result;
    if (flags != TL_CU_MEMHOSTREGISTER_PORTABLE || *find((uintptr_t)data))
        return leave(object("memory is pinned twice, or for one context only"));
    count(&standin.pinned_bytes, &standin.most_pinned_bytes, (long)size);
    standin.creations++;
    spend(PINNING_COST * (1 + (size >> 20)));
    add_range((range){.address = (uintptr_t)data, .size = size, .gpu = current_gpu()});
    return leave(0);
}

tl_cuda_result cuMemHostUnregister(void *data) {
    tl_cuda_result result = enter_to_release();
    if (mincore(data, 1, &(unsigned char){0}) != 0)
        standin_violate("memory was unmapped while it was pinned");
    standin.pinned_bytes -= (long)remove_range((uintptr_t)data, &(int){0});
    return leave(result);
}

tl_cuda_result cuMemsetD8Async(tl_cuda_address address, unsigned char value, size_t size,
                               tl_cuda_stream stream) {
    tl_cuda_result result = enter();
    if (result != 0)
        return result;
    range *device = find_on_gpu(address, size);
    if (device)
        enqueue(resolve(stream), (work){.to = device->bytes + (address - device->address),
                                        .size = size,
                                        .value = value,
                                        .ranges = {device}});
    return leave(device ? 0 : INVALID_VALUE);
}

tl_cuda_result cuMemcpyHtoDAsync_v2(tl_cuda_address to, const void *from, size_t size,
                                    tl_cuda_stream stream) {
    return copy((rows){to, from, size, 1, 0}, true, stream);
}

tl_cuda_result cuMemcpy2DAsync_v2(const tl_cuda_copy_2d *given, tl_cuda_stream stream) {
    if (given->from.memory_type != TL_CU_MEMORYTYPE_HOST ||
        given->to.memory_type != TL_CU_MEMORYTYPE_DEVICE || given->from.pitch != given->width ||
        given->to.pitch < given->width || given->to.pitch > INT32_MAX)
        return object("the rows are no upload, overlap, or are too far apart");
    return copy(
        (rows){given->to.device, given->from.host, given->width, given->height, given->to.pitch},
        true, stream);
}

tl_cuda_result cuMemcpyDtoHAsync_v2(void *to, tl_cuda_address from, size_t size,
                                    tl_cuda_stream stream) {
    return copy((rows){from, to, size, 1, 0}, false, stream);
}

tl_cuda_result cuStreamCreate(tl_cuda_stream *stream, unsigned flags) {
    tl_cuda_result result = flags == TL_CU_STREAM_NON_BLOCKING ? enter() : INVALID_VALUE;
    if (result != 0)
        return result;
    *stream = calloc(1, sizeof **stream);
    (*stream)->gpu = current_gpu();
    standin.creations++;
    standin.held++;
    return leave(0);
}

tl_cuda_result cuStreamDestroy_v2(tl_cuda_stream stream) {
    tl_cuda_result result = enter_to_release();
    for (work *work = stream->first, *next = NULL; work; work = next) {
        if (!work->awaited)
            standin_violate("a stream is destroyed with copies in flight");
        next = work->next;
        free(work);
    }
    free(stream);
    return leave(result);
}

tl_cuda_result cuStreamSynchronize(tl_cuda_stream stream) {
    tl_cuda_result result = enter();
    if (result != 0)
        return result;
    stream = resolve(stream);
    run(stream, stream->queued);
    uint64_t end = stream->busy_until;
    leave(0);
    sleep_until(end);
    return 0;
}

tl_cuda_result cuStreamWaitEvent(tl_cuda_stream stream, tl_cuda_event event, unsigned flags) {
    tl_cuda_result result = flags == 0 && event->stream ? enter() : object("nothing to wait for");
    if (result != 0)
        return result;
    stream = resolve(stream);
    if (event->stream->done < event->count)
        enqueue(stream, (work){.awaited = event->stream, .awaited_count = event->count});
    stream->busy_until = stream->busy_until > event->time ? stream->busy_until : event->time;
    return leave(0);
}

tl_cuda_result cuEventCreate(tl_cuda_event *event, unsigned flags) {
    (void)flags;
    tl_cuda_result result = enter();
    if (result != 0)
        return result;
    *event = calloc(1, sizeof **event);
    standin.creations++;
    standin.held++;
    return leave(0);
}

tl_cuda_result cuEventDestroy_v2(tl_cuda_event event) {
    free(event);
    return leave(enter_to_release());
}

tl_cuda_result cuEventRecord(tl_cuda_event event, tl_cuda_stream stream) {
    tl_cuda_result result = enter();
    if (result != 0)
        return result;
    stream = resolve(stream);
    *event = (struct CUevent_st){stream, stream->queued, stream->busy_until};
    return leave(0);
}

tl_cuda_result cuEventSynchronize(tl_cuda_event event) {
    if (!event->stream)
        return object("nothing to wait for");
    if (standin_fails())
        return UNKNOWN;
    pthread_mutex_lock(&lock);
    run(event->stream, event->count);
    leave(0);
    sleep_until(event->time);
    return 0;
}

/* An event knows its context. Asking runs nothing, so copies stay in flight while others start. */
tl_cuda_result cuEventQuery(tl_cuda_event event) {
    if (!event->stream)
        return object("nothing to ask about");
    pthread_mutex_lock(&lock);
    return leave(event->stream->done < event->count || now() < event->time ? TL_CUDA_ERROR_NOT_READY
                                                                           : 0);
}
