#include "save/sink/upload.h"

#include "base/error.h"
#include "base/heap.h"
#include "memory/buffer.h"
#include "os/machine.h"
#include "os/thread_group.h"

#define USUAL_PART (8 * TL_MIB)

typedef struct part {
    struct part *next; /* In the queue, or among the spare ones. */
    size_t number;
    size_t filled;
    tl_buffer *buffer;
} part;

struct tl_upload {
    tl_sink sink;
    tl_bucket_object object; /* Its cancel check is the caller's. */
    bool is_hidden;
    uint64_t size;
    uint64_t part_size;
    size_t part_count;
    size_t most_buffers;
    char *id; /* NULL while no multipart upload is open. An object of one part needs none. */
    bool may_exist;
    tl_part_tag *tags;
    tl_thread_group senders;

    pthread_mutex_t lock; /* For the rest. */
    pthread_cond_t has_work;
    pthread_cond_t has_room;
    part **open; /* By their numbers: the parts that are being filled. */
    part *queue;
    part *spare;
    size_t buffers;
    size_t sending; /* Queued or on their way. */
    size_t sent;
    atomic_bool is_stopping;
    tl_error failure;
};

static size_t size_of(const tl_upload *upload, size_t number) {
    return tl_min(upload->part_size, upload->size - number * upload->part_size);
}

static tl_text bytes_of(const part *part) {
    return (tl_text){(const char *)part->buffer->data, part->filled};
}

static bool should_send(void *upload) {
    return !((tl_upload *)upload)->is_stopping;
}

static void stop(tl_upload *upload, const tl_error *failure) {
    if (failure && !upload->is_stopping)
        upload->failure = *failure;
    upload->is_stopping = true;
    pthread_cond_broadcast(&upload->has_work);
    pthread_cond_broadcast(&upload->has_room);
}

static void *send_parts(void *argument) {
    tl_upload *upload = argument;
    tl_bucket_object object = {upload->object.endpoint, upload->object.path, {should_send, upload}};
    pthread_mutex_lock(&upload->lock);
    while (!upload->is_stopping) {
        part *next = upload->queue;
        if (!next) {
            pthread_cond_wait(&upload->has_work, &upload->lock);
            continue;
        }
        upload->queue = next->next;
        pthread_mutex_unlock(&upload->lock);
        tl_error error;
        tl_status status = tl_put_part(object, upload->id, next->number, bytes_of(next),
                                       &upload->tags[next->number], &error);
        pthread_mutex_lock(&upload->lock);
        next->next = upload->spare;
        upload->spare = next;
        upload->sending--;
        upload->sent += status == TL_OK;
        pthread_cond_broadcast(&upload->has_room);
        if (status != TL_OK)
            stop(upload, &error);
    }
    pthread_mutex_unlock(&upload->lock);
    return NULL;
}

/* With the lock, which it lets go of for the caller's cancel check. */
static void wait_for_sender(tl_upload *upload) {
    struct timespec due = tl_sys_deadline(TL_PROGRESS_INTERVAL);
    pthread_cond_timedwait(&upload->has_room, &upload->lock, &due);
    pthread_mutex_unlock(&upload->lock);
    bool is_cancelled = tl_is_cancelled(upload->object.cancel_check);
    pthread_mutex_lock(&upload->lock);
    if (is_cancelled)
        stop(upload, &(tl_error){TL_ERROR_CANCELLED, 0, "the save was cancelled"});
}

static part *add_part(tl_upload *upload) {
    tl_error error;
    part *added = tl_allocate_zeroed(1, sizeof *added);
    tl_status status = added ? tl_buffer_allocate_host(size_of(upload, 0), &added->buffer, &error)
                             : tl_fail_memory(&error);
    if (status == TL_OK) {
        upload->buffers++;
        return added;
    }
    free(added);
    stop(upload, &error);
    return NULL;
}

/* Returns NULL once the upload has stopped. Waiting helps only while a part is being sent. */
static part *open_part(tl_upload *upload, size_t number) {
    pthread_mutex_lock(&upload->lock);
    while (!upload->is_stopping && !upload->open[number] && !upload->spare &&
           upload->buffers >= upload->most_buffers && upload->sending > 0)
        wait_for_sender(upload);
    if (!upload->is_stopping && !upload->open[number]) {
        part *taken = upload->spare ? upload->spare : add_part(upload);
        if (taken) {
            upload->spare = taken->next;
            *taken = (part){.number = number, .buffer = taken->buffer};
        }
        upload->open[number] = taken;
    }
    part *found = upload->is_stopping ? NULL : upload->open[number];
    pthread_mutex_unlock(&upload->lock);
    return found;
}

static void count_filled(tl_upload *upload, part *filling, size_t size) {
    pthread_mutex_lock(&upload->lock);
    filling->filled += size;
    if (upload->id && filling->filled == size_of(upload, filling->number)) {
        part **end = &upload->queue;
        while (*end)
            end = &(*end)->next;
        *end = filling;
        upload->open[filling->number] = NULL;
        upload->sending++;
        pthread_cond_signal(&upload->has_work);
    }
    pthread_mutex_unlock(&upload->lock);
}

static tl_status write_at(tl_sink *sink, uint64_t offset, const void *bytes, size_t size,
                          tl_error *error) {
    tl_upload *upload = (tl_upload *)sink;
    if (offset + size > upload->size)
        return TL_FAIL(error, TL_ERROR_FULL, "%s: a write goes past the object's end",
                       tl_show_string(upload->object.path).text);
    for (size_t done = 0, some = 0; done < size; done += some) {
        part *part = open_part(upload, (offset + done) / upload->part_size);
        if (!part)
            return tl_fail_as(error, &upload->failure);
        size_t start = (offset + done) % upload->part_size;
        some = tl_min(size - done, upload->part_size - start);
        memcpy(part->buffer->data + start, (const char *)bytes + done, some);
        count_filled(upload, part, some);
    }
    return TL_OK;
}

static void free_parts(part *first) {
    for (part *next = NULL; first; first = next) {
        next = first->next;
        tl_buffer_release(first->buffer);
        free(first);
    }
}

static void abandon(tl_sink *sink) {
    tl_upload *upload = (tl_upload *)sink;
    pthread_mutex_lock(&upload->lock);
    stop(upload, NULL);
    pthread_mutex_unlock(&upload->lock);
    tl_thread_group_join(&upload->senders);
    for (size_t i = 0; upload->open && i < upload->part_count; i++) {
        free_parts(upload->open[i]);
        upload->open[i] = NULL;
    }
    free_parts(upload->queue);
    free_parts(upload->spare);
    upload->queue = upload->spare = NULL;
}

static tl_status put_whole(tl_upload *upload, tl_error *error) {
    upload->may_exist = true;
    tl_status status = tl_put_object(upload->object, bytes_of(upload->open[0]), error);
    abandon(&upload->sink);
    return status;
}

static tl_status close_sink(tl_sink *sink, tl_error *error) {
    tl_upload *upload = (tl_upload *)sink;
    pthread_mutex_lock(&upload->lock);
    while (!upload->is_stopping && upload->sending > 0)
        wait_for_sender(upload);
    bool is_whole = upload->id ? upload->sent == upload->part_count
                               : upload->open[0] && upload->open[0]->filled == upload->size;
    tl_status status = upload->is_stopping ? tl_fail_as(error, &upload->failure)
                       : is_whole
                           ? TL_OK
                           : TL_FAIL(error, TL_ERROR_ARGUMENT, "%s: some of it was never written",
                                     tl_show_string(upload->object.path).text);
    pthread_mutex_unlock(&upload->lock);
    if (status == TL_OK && !upload->id)
        return upload->is_hidden ? put_whole(upload, error) : TL_OK;
    abandon(sink);
    return status;
}

static tl_status divide(tl_upload *upload, uint64_t budget, tl_error *error) {
    upload->part_size =
        tl_max(USUAL_PART, tl_round_up(upload->size / TL_MOST_PARTS + 1, 2 * TL_MIB));
    if (upload->part_size > TL_LARGEST_PART)
        return TL_FAIL(error, TL_ERROR_FULL,
                       "%s: the file is too large for one object; save it in shards",
                       tl_show_string(upload->object.path).text);
    upload->part_count = (upload->size - 1) / upload->part_size + 1;
    /* One waits for the header, one is being filled, and one is on its way. */
    upload->most_buffers = tl_max(tl_fit_memory(budget) / upload->part_size, 3);
    upload->tags = tl_allocate(upload->part_count, sizeof *upload->tags);
    upload->open = tl_allocate_zeroed(upload->part_count, sizeof(part *));
    return upload->tags && upload->open ? TL_OK : tl_fail_memory(error);
}

tl_status tl_upload_open(const tl_upload_setup *setup, tl_upload **result, tl_error *error) {
    static const tl_sink_ops ops = {.write_at = write_at, .close = close_sink, .abandon = abandon};
    tl_upload *upload = *result = tl_allocate(1, sizeof *upload);
    if (!upload)
        return tl_fail_memory(error);
    *upload = (tl_upload){{.ops = &ops, .depth = 1},
                          setup->object,
                          setup->is_hidden,
                          setup->size,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .has_work = PTHREAD_COND_INITIALIZER,
                          .has_room = PTHREAD_COND_INITIALIZER};
    upload->object.path = tl_concatenate(setup->object.path, "", "");
    tl_status status =
        upload->object.path ? divide(upload, setup->budget, error) : tl_fail_memory(error);
    if (status != TL_OK || upload->part_count == 1)
        return status;
    status = tl_begin_multipart(upload->object, &upload->id, error);
    size_t threads = tl_min(upload->most_buffers - 2, upload->part_count);
    return status == TL_OK
               ? tl_thread_group_start(&upload->senders, threads, send_parts, upload, error)
               : status;
}

tl_sink *tl_upload_sink(tl_upload *upload) {
    return &upload->sink;
}

tl_status tl_upload_complete(tl_upload *upload, tl_error *error) {
    if (!upload->id)
        return upload->may_exist ? TL_OK : put_whole(upload, error);
    upload->may_exist = true;
    tl_status status =
        tl_complete_multipart(upload->object, upload->id, upload->tags, upload->part_count, error);
    if (status == TL_OK) {
        free(upload->id);
        upload->id = NULL;
    }
    return status;
}

bool tl_upload_may_exist(const tl_upload *upload) {
    return upload && upload->may_exist;
}

void tl_upload_free(tl_upload *upload) {
    if (!upload)
        return;
    abandon(&upload->sink);
    if (upload->id)
        tl_abort_multipart(upload->object, upload->id);
    free(upload->id);
    free(upload->open);
    free(upload->tags);
    free((char *)upload->object.path);
    pthread_mutex_destroy(&upload->lock);
    pthread_cond_destroy(&upload->has_work);
    pthread_cond_destroy(&upload->has_room);
    free(upload);
}
