#include "save/writer.h"

#include <sys/uio.h>

#include "base/error.h"
#include "base/heap.h"
#include "memory/copy.h"
#include "os/machine.h"
#include "os/thread_group.h"

/* Chunks end on multiples of this in the sink, so they are whole blocks and whole huge pages. */
#define CHUNK (2 * TL_MIB)

enum {
    /* Where one file takes many writes at once, so many chunks of it go before those of the next,
     * which spares a spinning disk most seeks. */
    CHUNKS_IN_A_ROW = 16
};

/* A run that is not empty. */
typedef struct extent {
    tl_writer *writer;
    tl_sink *sink;
    const tl_piece *pieces;
    size_t count;
    uint64_t begin;
    uint64_t end;
    size_t chunks;
    const tl_gpu *gpu;       /* One of those that its pieces are on, or NULL. */
    size_t cast_buffer_size; /* In staging, for casts from a GPU. */
} extent;

/* The extents take turns, so that all their sinks are busy. */
typedef struct sending {
    extent *extents;
    size_t count;
    size_t chunks_in_a_row;
    _Atomic uint64_t done;
    pthread_t caller;
} sending;

/* A range of the sink, and the pieces that have bytes in it. */
typedef struct chunk {
    uint64_t begin;
    uint64_t end;
    const tl_piece *first;
    const tl_piece *after;
} chunk;

void tl_writer_init(tl_writer *writer, const tl_save_options *options, uint64_t total) {
    *writer = (tl_writer){options->threads, options->progress, options->progress_context, total,
                          .context = options->context};
    tl_staging_init(&writer->staging, writer->context, CHUNK);
}

void tl_writer_free(tl_writer *writer) {
    tl_staging_free(&writer->staging);
    for (size_t i = 0; writer->copy_streams && i < TL_MOST_GPUS; i++)
        tl_copy_streams_close(writer->copy_streams[i], writer->context);
    free(writer->copy_streams);
}

static tl_status report(const tl_writer *writer, uint64_t done, tl_error *error) {
    if (writer->canceller)
        writer->canceller->done = done;
    if (!writer->progress || writer->progress(writer->progress_context, done, writer->total))
        return TL_OK;
    return TL_FAIL(error, TL_ERROR_CANCELLED, "the save was cancelled");
}

tl_status tl_writer_report(const tl_writer *writer, tl_error *error) {
    return report(writer, writer->done, error);
}

/* Returns the piece that has the byte at `offset`. */
static const tl_piece *find_piece(const extent *extent, uint64_t offset) {
    size_t low = 0;
    for (size_t high = extent->count - 1; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (extent->pieces[middle].offset + extent->pieces[middle].size > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return &extent->pieces[low];
}

static chunk chunk_at(const extent *extent, size_t index) {
    uint64_t start = tl_round_down(extent->begin, CHUNK) + index * CHUNK;
    uint64_t begin = tl_max(start, extent->begin);
    uint64_t end = tl_min(start + CHUNK, extent->end);
    return (chunk){begin, end, find_piece(extent, begin), find_piece(extent, end - 1) + 1};
}

/* Returns how many bytes the piece has in the chunk, and sets `*begin` to where they start. */
static size_t overlap(const chunk *chunk, const tl_piece *piece, uint64_t *begin) {
    *begin = tl_max(chunk->begin, piece->offset);
    return tl_min(chunk->end, piece->offset + piece->size) - *begin;
}

/* Returns the chunk's bytes if they are in memory just as they will be stored, or else NULL. */
static const unsigned char *find_stored_form(const chunk *chunk) {
    const tl_piece *first = chunk->first;
    for (const tl_piece *piece = first; piece < chunk->after; piece++) {
        uintptr_t distance = (uintptr_t)piece->source.data - (uintptr_t)first->source.data;
        if (piece->size > 0 &&
            (piece->source.gpu || piece->source.axis_count > 0 ||
             piece->source.dtype != piece->dtype || distance != piece->offset - first->offset))
            return NULL;
    }
    return first->source.data + (chunk->begin - first->offset);
}

/* As tl_gather(), for an array on the batch's GPU. The bytes are there once the batch is waited
 * for. */
static void download(tl_batch *batch, const tl_array *array, tl_dtype dtype, uint64_t offset,
                     size_t size, unsigned char *to, struct iovec cast_buffer) {
    if (array->dtype == dtype) {
        tl_batch_download(batch, to, array->data + offset, size);
        return;
    }
    size_t stored_width = tl_dtype_bits(dtype) / 8;
    size_t width = tl_dtype_bits(array->dtype) / 8;
    tl_array copy = {.data = cast_buffer.iov_base, .dtype = array->dtype, .loss = array->loss};
    for (size_t some = 0; size > 0 && batch->result == 0;
         offset += some, size -= some, to += some) {
        size_t lead = offset % stored_width;
        size_t elements = tl_min((lead + size - 1) / stored_width + 1, cast_buffer.iov_len / width);
        some = tl_min(size, elements * stored_width - lead);
        tl_batch_download(batch, cast_buffer.iov_base, array->data + offset / stored_width * width,
                          elements * width);
        tl_batch_wait(batch);
        tl_gather(&copy, dtype, lead, some, to);
    }
}

/* Neighbours on one GPU share a batch of copies. */
static tl_status gather(const extent *extent, const chunk *chunk, unsigned char *to,
                        struct iovec cast_buffer, tl_error *error) {
    tl_batch batch = {0};
    tl_status status = TL_OK;
    for (const tl_piece *piece = chunk->first; status == TL_OK && piece < chunk->after; piece++) {
        const tl_gpu *gpu = piece->source.gpu;
        uint64_t begin = 0;
        size_t size = overlap(chunk, piece, &begin);
        unsigned char *output = to + (begin - chunk->begin);
        if (gpu && !batch.streams)
            batch = tl_batch_begin(extent->writer->copy_streams[gpu->number]);
        if (gpu)
            download(&batch, &piece->source, piece->dtype, begin - piece->offset, size, output,
                     cast_buffer);
        else if (size > 0)
            tl_gather(&piece->source, piece->dtype, begin - piece->offset, size, output);
        if (gpu && (piece + 1 == chunk->after || piece[1].source.gpu != gpu)) {
            status = tl_batch_end(&batch, error);
            batch.streams = NULL;
        }
    }
    return status;
}

static void add_to_sums(const chunk *chunk, const unsigned char *bytes) {
    for (const tl_piece *piece = chunk->first; piece < chunk->after; piece++) {
        uint64_t begin = 0;
        size_t size = overlap(chunk, piece, &begin);
        if (piece->sums)
            tl_sums_add(piece->sums, piece->skipped + begin - piece->offset,
                        bytes + (begin - chunk->begin), size);
    }
}

static tl_status write_chunk(tl_sink *sink, const chunk *chunk, const void *bytes,
                             tl_error *error) {
    size_t size = chunk->end - chunk->begin;
    if (sink->ops->write_at)
        return tl_sink_write_at(sink, chunk->begin, bytes, size, error);
    uint64_t offset = 0;
    tl_status status = tl_sink_write(sink, bytes, size, &offset, error);
    if (status == TL_OK && offset != chunk->begin)
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED,
                       "the sink pads between writes, and a safetensors file can have no holes; "
                       "give it a write_at callback");
    return status;
}

static tl_status send_from_host(extent *extent, const chunk *chunk, tl_error *error) {
    tl_staging *staging = &extent->writer->staging;
    tl_buffer *buffer = NULL;
    tl_status status = TL_OK;
    const unsigned char *bytes = find_stored_form(chunk);
    if (!bytes) {
        /* Placed as in its page of the file, so that a direct write needs no second copy. A small
         * run must not cost a whole huge page. */
        size_t lead = extent->cast_buffer_size + chunk->begin % (4 * TL_KIB);
        size_t size =
            extent->cast_buffer_size + tl_min(CHUNK, 4 * TL_KIB + extent->end - extent->begin);
        status = tl_staging_take(staging, size, true, &buffer, error);
        if (status != TL_OK)
            return status;
        bytes = buffer->data + lead;
        status = gather(extent, chunk, buffer->data + lead,
                        (struct iovec){buffer->data, extent->cast_buffer_size}, error);
    }
    if (status == TL_OK)
        add_to_sums(chunk, bytes);
    if (status == TL_OK && extent->sink)
        status = write_chunk(extent->sink, chunk, bytes, error);
    if (buffer)
        tl_staging_give_back(staging, buffer);
    return status;
}

/* Fresh pages are in the CPU's cache once the kernel has cleared them, and others are not. */
static tl_status gather_into_sink(const extent *extent, const chunk *chunk, bool was_resident,
                                  tl_error *error) {
    unsigned char *output = extent->sink->memory + chunk->begin;
    const unsigned char *stored = was_resident ? find_stored_form(chunk) : NULL;
    tl_status status = stored ? TL_OK : gather(extent, chunk, output, (struct iovec){0}, error);
    if (stored)
        tl_copy_non_temporal(output, stored, chunk->end - chunk->begin);
    add_to_sums(chunk, stored ? stored : output);
    tl_sink_mark_used(extent->sink, chunk->end);
    return status;
}

/* Returns false unless the chunk is all of one tensor, as it is, and the sink took it from there.
 */
static bool send_from_gpu(const extent *extent, const chunk *chunk) {
    const tl_piece *piece = chunk->first;
    const tl_gpu *gpu = piece->source.gpu;
    tl_sink *sink = extent->sink;
    size_t size = chunk->end - chunk->begin;
    if (!gpu || !sink || !sink->write_from_gpu || piece + 1 != chunk->after || piece->sums ||
        piece->source.dtype != piece->dtype || (size < CHUNK && !sink->takes_any_gpu_range))
        return false;
    const unsigned char *bytes = piece->source.data + (chunk->begin - piece->offset);
    tl_cuda_result entered = tl_gpu_enter(gpu);
    bool is_sent = entered == 0 && sink->write_from_gpu(sink, chunk->begin, bytes, size);
    tl_gpu_leave(gpu, entered);
    if (is_sent)
        tl_sink_mark_used(sink, chunk->end);
    return is_sent;
}

static tl_status send_chunk(void *argument, size_t index, tl_error *error) {
    sending *sending = argument;
    size_t turn = index / sending->chunks_in_a_row;
    extent *extent = &sending->extents[turn % sending->count];
    size_t number =
        turn / sending->count * sending->chunks_in_a_row + index % sending->chunks_in_a_row;
    if (number >= extent->chunks)
        return TL_OK;
    chunk chunk = chunk_at(extent, number);
    tl_status status = TL_OK;
    unsigned char *memory = extent->sink ? extent->sink->memory : NULL;
    size_t size = chunk.end - chunk.begin;
    bool is_resident = memory && tl_seems_resident(memory + chunk.begin, size);
    if (memory && !is_resident)
        tl_prefault(memory + chunk.begin, size);
    if (memory && (!extent->gpu || (extent->sink->is_pinned && !extent->cast_buffer_size)))
        status = gather_into_sink(extent, &chunk, is_resident, error);
    else if (!send_from_gpu(extent, &chunk))
        status = send_from_host(extent, &chunk, error);
    if (status != TL_OK || !extent->sink)
        return status;
    sending->done += size;
    return pthread_equal(pthread_self(), sending->caller)
               ? report(extent->writer, sending->done, error)
               : TL_OK;
}

/* Whether most chunks go to the sink as they are, which leaves threads nothing to do but write. */
static bool is_mostly_in_stored_form(const extent *extent) {
    uint64_t unchanged = 0;
    for (const tl_piece *piece = extent->pieces; piece < extent->pieces + extent->count; piece++) {
        if (!piece->sums && piece->source.axis_count == 0 && piece->source.dtype == piece->dtype)
            unchanged += piece->size >= CHUNK ? piece->size : 0;
    }
    return unchanged >= (extent->end - extent->begin) / 4 * 3;
}

static size_t count_threads(tl_writer *writer, const sending *sending) {
    size_t useful = 0;
    size_t depth = 1;
    uint64_t bytes = 0;
    for (const extent *extent = sending->extents; extent < sending->extents + sending->count;
         extent++) {
        const tl_sink *sink = extent->sink;
        if (sink && sink->depth == 0)
            return 1;
        bool only_waits =
            sink && sink->serialises_writes && !extent->gpu && is_mostly_in_stored_form(extent);
        useful += only_waits ? 1 : extent->chunks;
        depth = tl_max(depth, sink ? sink->depth : 1);
        bytes += extent->end - extent->begin;
    }
    if (bytes <= 2 * CHUNK)
        return 1;
    if (writer->threads > 0 || useful == 1)
        return tl_max(writer->threads, 1);
    if (writer->cpus == 0)
        writer->cpus = tl_context_cpus(writer->context);
    return tl_min(tl_clamp(writer->cpus, depth, TL_MOST_THREADS), useful);
}

/* Orders our copies after the work on each of the tensors' streams. */
static tl_status prepare_copy_streams(extent *extent, tl_error *error) {
    tl_writer *writer = extent->writer;
    const tl_array *last = NULL;
    tl_status status = TL_OK;
    for (size_t i = 0; i < extent->count && status == TL_OK; i++) {
        const tl_array *source = &extent->pieces[i].source;
        if (source->gpu && source->dtype != extent->pieces[i].dtype)
            extent->cast_buffer_size = CHUNK;
        if (!source->gpu ||
            (last && last->gpu == source->gpu && last->cuda_stream == source->cuda_stream))
            continue;
        if (!writer->copy_streams &&
            !(writer->copy_streams = tl_allocate_zeroed(TL_MOST_GPUS, sizeof(tl_copy_streams *))))
            return tl_fail_memory(error);
        tl_copy_streams **streams = &writer->copy_streams[source->gpu->number];
        status = tl_copy_streams_follow(streams, writer->context, source->gpu, source->cuda_stream,
                                        error);
        if (status == TL_OK && extent->sink && extent->sink->write_from_gpu)
            status = tl_copy_streams_catch_up(*streams, error);
        last = source;
        extent->gpu = source->gpu;
    }
    return status;
}

static tl_status add_extent(sending *sending, tl_writer *writer, const tl_run *run,
                            tl_error *error) {
    const tl_piece *last = run->count > 0 ? &run->pieces[run->count - 1] : NULL;
    if (!last || last->offset + last->size == run->pieces->offset)
        return TL_OK;
    extent *extent = &sending->extents[sending->count++];
    *extent = (struct extent){writer,     run->sink,           run->pieces,
                              run->count, run->pieces->offset, .end = last->offset + last->size};
    extent->chunks = (extent->end - 1) / CHUNK - extent->begin / CHUNK + 1;
    if (run->sink && run->sink->depth > 1)
        sending->chunks_in_a_row = CHUNKS_IN_A_ROW;
    tl_status status =
        run->sink && run->sink->memory ? tl_sink_reserve(run->sink, extent->end, error) : TL_OK;
    return status == TL_OK ? prepare_copy_streams(extent, error) : status;
}

tl_status tl_writer_send_runs(tl_writer *writer, const tl_run *runs, size_t count,
                              tl_error *error) {
    extent extents[TL_MOST_RUNS];
    sending sending = {extents, .chunks_in_a_row = 1, writer->done, pthread_self()};
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < count; i++)
        status = add_extent(&sending, writer, &runs[i], error);
    if (status != TL_OK || sending.count == 0)
        return status;
    size_t threads = count_threads(writer, &sending);
    tl_staging_need need = {CHUNK, TL_STAGING_BYTES, threads, writer->staging.gpu, writer->total};
    size_t chunks = 0;
    for (size_t i = 0; i < sending.count; i++) {
        need.gpu = need.gpu ? need.gpu : extents[i].gpu;
        chunks = tl_max(chunks, tl_round_up(extents[i].chunks, sending.chunks_in_a_row));
    }
    if (threads * CHUNK > need.bytes)
        need.busy_threads = tl_fit_memory(threads * CHUNK) / CHUNK;
    tl_staging_fit(&writer->staging, need);
    status = tl_run_tasks(&(tl_tasks){send_chunk, &sending, chunks * sending.count, threads,
                                      writer->context, writer->canceller},
                          error);
    if (status == TL_OK)
        writer->done = sending.done;
    return status;
}
