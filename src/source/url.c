#include "source/url.h"

#include <stdio.h>

#include "base/crc32c.h"
#include "base/error.h"
#include "base/heap.h"
#include "net/http/session.h"
#include "net/hub_cache.h"
#include "net/rdma/client.h"
#include "os/file.h"

enum {
    MOST_RDMA_THREADS = 16,
    MOST_HTTP_THREADS = TL_MOST_SESSIONS,
    CONNECTIONS = 16,
};

typedef struct url_source {
    tl_source base;
    tl_handle handle; /* Connections belong to threads, so loads have nothing to open. */
    tl_object *object;
    bool is_sequential; /* The server ignores ranges, and the first response did not have it all. */
    bool is_cached;     /* The Hub's cache has it, though not all of its model. */
} url_source;

tl_object *tl_source_object(const tl_source *source) {
    return source->ops == &tl_url_source_ops ? ((const url_source *)source)->object : NULL;
}

/* Closes the file unless it is the object's. */
static bool open_blob(const tl_object *object, tl_path *path, tl_file *file) {
    tl_blob_name name = tl_blob_name_of(object);
    *file = (tl_file){.descriptor = -1};
    if (!name.text[0])
        return false;
    *path = tl_path_join(tl_path_join(object->endpoint->hub_entry.path, "blobs").text, name.text);
    if (tl_file_open(file, path->text, 0, NULL, NULL) == TL_OK &&
        file->identity.size != object->size)
        tl_file_close(file);
    return file->descriptor >= 0;
}

/* Returns false if the range has to come from the server after all. */
static bool read_blob(const url_source *source, const struct iovec *vectors, size_t size,
                      uint64_t offset) {
    tl_path path;
    tl_file file;
    if (!source->is_cached || !open_blob(source->object, &path, &file))
        return false;
    for (size_t some = 0; size > 0; vectors++, size -= some, offset += some) {
        some = tl_min(size, vectors->iov_len);
        if (tl_file_read(&file, vectors->iov_base, some, offset, NULL) != TL_OK)
            break;
    }
    tl_file_close(&file);
    return size == 0;
}

static tl_status open_source(void *endpoint, const char *path, struct iovec head,
                             tl_cancel_check cancel_check, tl_source **result, tl_error *error) {
    tl_object *object = NULL;
    tl_status status = tl_object_open(endpoint, path, head, cancel_check, &object, error);
    if (status != TL_OK)
        return status;
    url_source *source = tl_source_create(&tl_url_source_ops, sizeof *source, path);
    if (!source)
        return tl_fail_memory(error);
    const char *validator =
        object->validator.tag[0] ? object->validator.tag : object->validator.date;
    source->base.size = object->size;
    source->base.version = validator[0] ? tl_crc32c(validator, strlen(validator)) : tl_sys_now();
    source->base.on_network = true;
    /* A server that ignores ranges may also serve one request at a time. */
    source->base.connections = object->ignores_ranges ? 1 : CONNECTIONS;
    source->handle = (tl_handle){&source->base, 1};
    source->object = object;
    source->is_sequential = object->ignores_ranges && object->size > head.iov_len;
    tl_path blob_path;
    tl_file blob;
    source->is_cached = open_blob(object, &blob_path, &blob);
    tl_file_close(&blob);
    *result = &source->base;
    return TL_OK;
}

static tl_status read_range(const tl_source *source, void *bytes, size_t size, uint64_t offset,
                            tl_cancel_check cancel_check, tl_error *error) {
    if (read_blob((const url_source *)source, &(struct iovec){bytes, size}, size, offset))
        return TL_OK;
    return tl_object_read(tl_source_object(source), bytes, size, offset, cancel_check, error);
}

/* The files of one commit never change. */
static tl_status check(const tl_source *source, tl_cancel_check cancel_check, tl_error *error) {
    return tl_source_object(source)->endpoint->hub_entry.commit[0]
               ? TL_OK
               : read_range(source, &(char){0}, 1, 0, cancel_check, error);
}

static tl_status confirm(const tl_source *source, tl_cancel_check cancel_check, tl_error *error) {
    return tl_object_check(tl_source_object(source), cancel_check, error);
}

/* An object store takes tens of milliseconds to start on a range, so ranges are large if that
 * leaves enough of them for all connections. Those that need staging or a buffer for RDMA stay
 * small. */
static size_t choose_request_size(const tl_workload *workload, size_t depth, bool offers_rdma) {
    uint64_t share = tl_min(workload->stored_bytes, workload->budget) / depth;
    size_t size = offers_rdma || !workload->is_plain ? TL_RDMA_BUFFER_SIZE : TL_MOST_REQUEST;
    while (size > TL_MIB && size > share / (size > TL_RDMA_BUFFER_SIZE ? 2 : 1))
        size /= 2;
    return size;
}

static tl_status choose_strategy(tl_strategy *strategy, const tl_workload *workload,
                                 tl_error *error) {
    const tl_load_options *options = workload->options;
    if (strategy->is_named && options->engine != TL_ENGINE_HTTP)
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED,
                       "%s: the %s engine does not read URLs; use auto, or fetch the model first",
                       tl_show_string(workload->path).text, tl_engine_name(options->engine));
    bool is_sequential = false;
    bool offers_rdma = false;
    bool is_near = false;
    for (size_t i = 0; i < workload->source_count; i++) {
        const url_source *source = (const url_source *)workload->sources[i];
        is_sequential |= source->is_sequential;
        offers_rdma |= source->object->rdma[0] != '\0';
        is_near |= source->object->is_near;
    }
    strategy->cpus = tl_min(tl_context_cpus(strategy->context),
                            offers_rdma ? MOST_RDMA_THREADS : MOST_HTTP_THREADS);
    /* Many connections hide a long round trip, or a limit on each. A near peer has neither, and
     * there they only push each other's pages out of the CPU's cache. */
    is_near &= !offers_rdma;
    size_t depth = tl_max(is_near ? 0 : TL_NETWORK_DEPTH, 2 * strategy->cpus);
    size_t threads = is_near ? tl_min(depth, MOST_HTTP_THREADS) : 0;
    depth = options->queue_depth ? options->queue_depth : depth;
    size_t size = options->request_size || strategy->gpu
                      ? strategy->setting.request_size
                      : choose_request_size(workload, depth, offers_rdma);
    tl_strategy_set(strategy, (tl_setting){TL_ENGINE_HTTP, is_sequential ? 1 : depth, size},
                    options->threads ? options->threads : threads, tl_count_reads(workload, size));
    strategy->staging_bytes = offers_rdma ? 0 : 64 * TL_MIB;
    snprintf(strategy->reason, sizeof strategy->reason, "%s",
             is_sequential ? "the server ignores ranges, so one connection reads in order"
                           : "a URL is read in ranges, many at once");
    return TL_OK;
}

static tl_status open_handle(const tl_source *source, const tl_strategy *strategy,
                             tl_handle **handle, tl_error *error) {
    (void)strategy, (void)error;
    *handle = &((url_source *)source)->handle;
    return TL_OK;
}

typedef struct slot {
    tl_get get;    /* First, so that a reaped GET is its slot. */
    tl_read *read; /* NULL while it is free. */
} slot;

typedef struct get_queue {
    tl_session *session; /* Held only while reads are going, so that others can use it between. */
    size_t going;
    slot slots[];
} get_queue;

static int open_queue(size_t depth, void **state) {
    *state = tl_allocate_zeroed(sizeof(get_queue) + depth * sizeof(slot), 1);
    return *state ? 0 : -ENOMEM;
}

static tl_read *conclude(slot *slot) {
    tl_read *read = slot->read;
    read->status = slot->get.status;
    read->stats.rdma_bytes = slot->get.written;
    read->stats.rdma_refusal = slot->get.rdma_refusal;
    slot->read = NULL;
    return read;
}

static bool submit(tl_read *read) {
    if (read_blob((const url_source *)read->handle->source, read->vectors, read->needed,
                  read->offset)) {
        read->status = TL_OK;
        return true;
    }
    get_queue *queue = read->queue->state;
    slot *unused = queue->slots;
    while (unused->read)
        unused++;
    *unused =
        (slot){{tl_source_object(read->handle->source), read->offset, read->needed, read->vectors,
                read->cancel_check, .wants_rdma = true, .error = read->failure},
               read};
    bool is_going = tl_session_submit(&queue->session, &unused->get);
    queue->going += is_going;
    if (!is_going)
        conclude(unused);
    return !is_going;
}

static tl_read *reap(void *state, bool wait) {
    get_queue *queue = state;
    tl_get *get = tl_session_reap(queue->session, wait);
    if (get && --queue->going == 0) {
        tl_session_give_back(queue->session);
        queue->session = NULL;
    }
    return get ? conclude((slot *)get) : NULL;
}

static void close_queue(void *state) {
    tl_session_give_back(((get_queue *)state)->session);
    free(state);
}

static tl_status prepare(tl_read *read, uint64_t begin, uint64_t end) {
    static const tl_engine_ops engine = {submit, open_queue, reap, .close = close_queue};
    (void)begin, (void)end;
    read->engine = &engine;
    read->faults_in = true;
    return tl_queue_open(read->queue, &engine, read->strategy->depth) == 0
               ? TL_OK
               : tl_fail_memory(read->failure);
}

const tl_source_ops tl_url_source_ops = {
    .open = open_source,
    .read = read_range,
    .check = check,
    .confirm = confirm,
    .choose_strategy = choose_strategy,
    .open_handle = open_handle,
    .prepare = prepare,
};
