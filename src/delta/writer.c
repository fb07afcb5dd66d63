/* Making a delta. Threads compare a batch of ranges, and their blocks are then put end to end. */
#include <stdio.h>

#include "base/crc32c.h"
#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "base/url.h"
#include "os/path.h"
#include "os/thread_group.h"
#include "patch/box.h"
#include "patch/compare.h"
#include "patch/index.h"

#define RANGE_BYTES (8 * TL_MIB)
#define LARGEST_BLOCKS (16 * TL_MIB) /* A tensor of blocks takes no range beyond this size. */

enum {
    RANGES_PER_THREAD = 2, /* In a batch, unless all is kept in memory anyway. */
    HEADER_ROOM = 1024,
};

struct tl_delta_writer {
    char *path;
    tl_delta_writer_options options;
    tl_save_options saving;
    tl_metadata mark;
    tl_delta_index index;
    tl_block_range *ranges;
    size_t range_count;
    size_t range_capacity;
    tl_builder *tensors; /* Of blocks. The last is being filled. */
    size_t tensor_count;
    size_t tensor_capacity;
    size_t recorded; /* So many of them are in the file, and no longer in memory. */
    tl_recorder *recorder;
};

/* What a box is to the delta. */
typedef struct role {
    tl_delta_entry *entry;
    bool is_result;
    unsigned char *base; /* For a result: the same words of its base, or NULL if it is new. */
} role;

typedef struct comparison {
    tl_delta_writer *writer;
    tl_box *boxes;
    role *roles;
    size_t count;
    const tl_box_range *ranges; /* Of the batch. */
    tl_builder *blocks;         /* For each of those. */
    size_t range_count;
    atomic_size_t next_range;
} comparison;

static void add_crc(uint32_t *sum, uint32_t crc) {
    atomic_fetch_xor((atomic_uint *)sum, crc);
}

/* Moves a CRC up by so many bytes. The same distances come again and again. */
typedef struct shifter {
    uint64_t distance;
    uint32_t factor; /* 0 until the first use. */
} shifter;

static uint32_t shift(shifter *shifter, uint32_t crc, uint64_t distance) {
    if (crc == 0 || distance == 0)
        return crc;
    if (distance != shifter->distance)
        *shifter = (struct shifter){distance, tl_crc32c_factor(distance)};
    return tl_crc32c_multiply(crc, shifter->factor);
}

/* The CRC of the bytes that have come so far, as if those between them added nothing. */
typedef struct running_crc {
    uint32_t crc;
    uint64_t end;
    shifter shifter;
} running_crc;

static void extend(running_crc *running, uint32_t crc, uint64_t end) {
    running->crc = shift(&running->shifter, running->crc, end - running->end) ^ crc;
    running->end = end;
}

/* Adds it to the CRC of all that ends at this byte. */
static void conclude(running_crc *running, uint32_t *sum, uint64_t end) {
    add_crc(sum, shift(&(shifter){0}, running->crc, end - running->end));
    running->crc = 0;
}

static void conclude_block(running_crc *running, tl_delta_entry *entry) {
    uint64_t end = tl_min(tl_round_up(running->end, TL_CHECKSUM_BLOCK), entry->base.size);
    if (running->crc != 0)
        conclude(running, &entry->base_crcs[(running->end - 1) / TL_CHECKSUM_BLOCK], end);
}

typedef struct task {
    role role;
    bool updates_base;
    tl_comparer comparer;
    running_crc base; /* Of one checksum block. */
    running_crc result;
} task;

/* These bytes start at `offset` in the tensor, and lie within one checksum block. */
static void take_step(task *task, uint64_t offset, unsigned char *base, tl_text result) {
    uint64_t end = offset + result.size;
    bool differs =
        task->role.is_result &&
        tl_compare_words(&task->comparer, offset / task->comparer.word_size, base, result);
    uint32_t crc = base ? tl_crc32c(base, result.size) : 0;
    if (base && offset >= tl_round_up(task->base.end, TL_CHECKSUM_BLOCK))
        conclude_block(&task->base, task->role.entry);
    if (base)
        extend(&task->base, crc, end);
    if (task->role.is_result)
        extend(&task->result, differs ? tl_crc32c(result.data, result.size) : crc, end);
    if (base && differs && task->updates_base)
        memcpy(base, result.data, result.size);
}

static tl_status compare_range(const comparison *comparison, size_t number, tl_codec *codec,
                               tl_error *error) {
    const tl_box_range *range = &comparison->ranges[number];
    const tl_box *box = &comparison->boxes[range->box];
    task task = {comparison->roles[range->box], comparison->writer->options.updates_base,
                 .comparer.word_size = box->word_size};
    task.comparer.codec = codec;
    for (uint64_t at = range->begin, size = 0; at < range->end; at += size / box->word_size) {
        tl_stretch stretch = tl_box_stretch(box, at, range->end);
        uint64_t offset = stretch.in_tensor * box->word_size;
        size =
            tl_min(stretch.count * box->word_size, TL_COMPARED_BYTES - offset % TL_COMPARED_BYTES);
        unsigned char *base =
            task.role.base ? task.role.base + (at - box->begin) * box->word_size : NULL;
        take_step(&task, offset, base, (tl_text){(char *)tl_box_memory(box, at), size});
    }
    tl_delta_entry *entry = task.role.entry;
    conclude_block(&task.base, entry);
    if (task.role.is_result)
        conclude(&task.result, &entry->tensor.result_crc, entry->result.size);
    tl_comparer_flush(&task.comparer);
    comparison->blocks[number] = task.comparer.blocks;
    return task.comparer.blocks.has_failed ? tl_fail_memory(error) : TL_OK;
}

/* One codec serves all the ranges that a thread takes. */
static tl_status compare_ranges(void *context, size_t thread, tl_error *error) {
    (void)thread;
    comparison *comparison = context;
    tl_codec *codec = NULL;
    tl_status status = tl_codec_create(&codec, error);
    for (size_t number = 0;
         status == TL_OK && (number = comparison->next_range++) < comparison->range_count;)
        status = compare_range(comparison, number, codec, error);
    tl_codec_free(codec);
    return status;
}

typedef struct named_input {
    char name[32];
    uint64_t size;
} named_input;

static tl_input input_of(named_input *room, size_t number, tl_text bytes) {
    snprintf(room->name, sizeof room->name,
             number == SIZE_MAX ? TL_DELTA_INDEX_NAME : TL_DELTA_BLOCKS_PREFIX "%zu", number);
    room->size = bytes.size;
    return (tl_input){sizeof(tl_input), tl_text_of(room->name), TL_DTYPE_U8, 1,
                      &room->size,      .data = bytes.data};
}

/* Writes the tensors of blocks below this number. */
static tl_status record(tl_delta_writer *writer, size_t end, tl_error *error) {
    tl_status status = writer->recorder ? TL_OK
                                        : tl_recorder_open(writer->path, &writer->saving,
                                                           &writer->recorder, error);
    for (; status == TL_OK && writer->recorded < end; writer->recorded++) {
        tl_builder *blocks = &writer->tensors[writer->recorded];
        named_input room;
        tl_input input = input_of(&room, writer->recorded, tl_built(blocks));
        status = tl_recorder_add(writer->recorder, &input, error);
        free(blocks->data);
        *blocks = (tl_builder){0};
    }
    return status;
}

static bool start_tensor(tl_delta_writer *writer) {
    tl_builder *tensors = writer->tensor_count < writer->tensor_capacity
                              ? writer->tensors
                              : tl_grow(writer->tensors, &writer->tensor_capacity, sizeof *tensors);
    if (tensors)
        (writer->tensors = tensors)[writer->tensor_count++] = (tl_builder){0};
    return tensors;
}

static bool note_range(tl_delta_writer *writer, tl_block_range range) {
    tl_block_range *last =
        writer->range_count > 0 ? &writer->ranges[writer->range_count - 1] : NULL;
    if (last && last->entry == range.entry && last->number == range.number) {
        last->end = range.end;
        return true;
    }
    tl_block_range *ranges = writer->range_count < writer->range_capacity
                                 ? writer->ranges
                                 : tl_grow(writer->ranges, &writer->range_capacity, sizeof *ranges);
    if (ranges)
        (writer->ranges = ranges)[writer->range_count++] = range;
    return ranges;
}

static tl_status append(tl_delta_writer *writer, const tl_delta_entry *entry, tl_text blocks,
                        tl_error *error) {
    if (blocks.size == 0)
        return TL_OK;
    if ((writer->tensor_count == 0 ||
         writer->tensors[writer->tensor_count - 1].size + blocks.size > LARGEST_BLOCKS) &&
        !start_tensor(writer))
        return tl_fail_memory(error);
    size_t number = writer->tensor_count - 1;
    tl_builder *tensor = &writer->tensors[number];
    tl_block_range range = {tl_names_find(&writer->index.names, entry->tensor.name), number,
                            tensor->size, tensor->size + blocks.size};
    tl_build(tensor, blocks);
    if (tensor->has_failed || !note_range(writer, range))
        return tl_fail_memory(error);
    return writer->options.in_memory || writer->recorded == number ? TL_OK
                                                                   : record(writer, number, error);
}

static tl_status compare_batch(comparison *comparison, size_t count, size_t threads,
                               tl_canceller *canceller, tl_error *error) {
    tl_delta_writer *writer = comparison->writer;
    if (!(comparison->blocks = tl_allocate_zeroed(count, sizeof *comparison->blocks)))
        return tl_fail_memory(error);
    comparison->range_count = count;
    comparison->next_range = 0;
    threads = tl_min(threads, count);
    tl_status status = tl_run_tasks(&(tl_tasks){compare_ranges, comparison, threads, threads,
                                                writer->saving.context, canceller},
                                    error);
    for (size_t i = 0; i < count; i++) {
        if (status == TL_OK)
            status = append(writer, comparison->roles[comparison->ranges[i].box].entry,
                            tl_built(&comparison->blocks[i]), error);
        free(comparison->blocks[i].data);
    }
    free(comparison->blocks);
    return status;
}

/* A batch ends where its ranges could make too many bytes of blocks. */
static size_t count_batch(const comparison *comparison, size_t left, uint64_t most) {
    size_t count = 0;
    for (uint64_t bytes = 0; count < left && bytes < most; count++) {
        const tl_box_range *range = &comparison->ranges[count];
        bytes += (range->end - range->begin) * comparison->boxes[range->box].word_size;
    }
    return count;
}

static tl_status compare_all(comparison *comparison, tl_error *error) {
    const tl_delta_writer *writer = comparison->writer;
    const tl_save_options *saving = &writer->saving;
    size_t threads = saving->threads ? saving->threads
                                     : tl_min(tl_context_cpus(saving->context), TL_MOST_THREADS);
    uint64_t most = threads * RANGE_BYTES * (writer->options.in_memory ? 16 : RANGES_PER_THREAD);
    tl_canceller canceller = tl_canceller_of(saving->progress, saving->progress_context, 0, 0);
    size_t left = 0;
    tl_box_range *ranges =
        tl_divide_boxes(comparison->boxes, comparison->count, RANGE_BYTES, &left);
    tl_status status = ranges ? TL_OK : tl_fail_memory(error);
    for (comparison->ranges = ranges; status == TL_OK && left > 0;) {
        size_t count = count_batch(comparison, left, most);
        status = tl_should_continue(&canceller)
                     ? compare_batch(comparison, count, threads, &canceller, error)
                     : TL_FAIL(error, TL_ERROR_CANCELLED, "the comparison was cancelled");
        comparison->ranges += count;
        left -= count;
    }
    free(ranges);
    return status;
}

/* `*info` stays NULL for a part that stands for no tensor. */
static tl_status read_side(const void *given, tl_box *box, tl_tensor_info *room,
                           const tl_tensor_info **info, tl_error *error) {
    const tl_part *part = &box->part;
    tl_status status = tl_options_copy(&box->part, sizeof box->part, given, "tl_part", error);
    if (status != TL_OK || !part->dtype || (status = tl_box_read(box, given, error)) != TL_OK)
        return status;
    *room = (tl_tensor_info){part->name, part->dtype, .rank = part->rank, part->shape,
                             .size = box->tensor_words * box->word_size};
    *info = room;
    return part->data || part->size == 0
               ? TL_OK
               : TL_FAIL(error, TL_ERROR_ARGUMENT, "a part has no memory");
}

static bool cover_the_same(const tl_box *a, const tl_box *b) {
    bool is_same = a->begin == b->begin && a->end == b->end && a->run == b->run &&
                   a->lead == b->lead && a->outer_rank == b->outer_rank;
    for (size_t i = 0; is_same && i < a->outer_rank; i++)
        is_same = a->part.start[i] == b->part.start[i] && a->part.count[i] == b->part.count[i];
    return is_same;
}

static void add_box(comparison *comparison, const tl_box *box, role role) {
    comparison->boxes[comparison->count] = *box;
    comparison->roles[comparison->count++] = role;
}

static tl_status add_pair(comparison *comparison, const void *given_base, const void *given_result,
                          tl_error *error) {
    tl_box boxes[2];
    tl_tensor_info room[2];
    const tl_tensor_info *base = NULL;
    const tl_tensor_info *result = NULL;
    tl_status status = read_side(given_base, &boxes[0], &room[0], &base, error);
    if (status == TL_OK)
        status = read_side(given_result, &boxes[1], &room[1], &result, error);
    if (status != TL_OK || (!base && !result))
        return status;
    tl_text name = (result ? result : base)->name;
    bool is_patched = tl_has_same_layout(base, result);
    if ((base && !tl_text_equal(base->name, name)) ||
        (is_patched && !cover_the_same(&boxes[0], &boxes[1])))
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "tensor \"%s\": its base and its result are not the same part",
                       tl_show(name).text);
    tl_delta_entry *entry = NULL;
    status = tl_delta_index_enter(&comparison->writer->index, name, base, result, &entry, error);
    if (status == TL_OK && base && !is_patched)
        add_box(comparison, &boxes[0], (role){entry, false, boxes[0].part.data});
    if (status == TL_OK && result)
        add_box(comparison, &boxes[1], (role){entry, true, is_patched ? boxes[0].part.data : NULL});
    return status;
}

tl_status tl_delta_writer_add(tl_delta_writer *writer, const tl_part *bases, const tl_part *results,
                              size_t count, tl_error *error) {
    if (!writer || (count > 0 && (!bases || !results)))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "this needs a writer, and parts of both versions");
    comparison comparison = {writer, tl_allocate(count, 2 * sizeof(tl_box)),
                             .roles = tl_allocate(count, 2 * sizeof(role))};
    tl_status status = comparison.boxes && comparison.roles ? TL_OK : tl_fail_memory(error);
    for (size_t i = 0; status == TL_OK && i < count; i++)
        status = add_pair(&comparison, tl_options_at(bases, i), tl_options_at(results, i), error);
    if (status == TL_OK)
        status = compare_all(&comparison, error);
    free(comparison.roles);
    free(comparison.boxes);
    return status;
}

static tl_status set_up(tl_delta_writer *writer, const char *path, const tl_save_options *given,
                        tl_error *error) {
    const tl_zstd *zstd = NULL;
    tl_save_options *saving = &writer->saving;
    tl_path absolute;
    tl_status status = tl_options_copy(saving, sizeof *saving, given, "tl_save_options", error);
    if (status == TL_OK)
        status = tl_zstd_start(&zstd, error);
    if (status == TL_OK && !tl_is_url(path))
        status = tl_path_absolute(path, &absolute, error);
    if (status != TL_OK)
        return status;
    writer->options.in_memory |= tl_is_url(path);
    writer->mark = (tl_metadata){TL_LITERAL(TL_DELTA_KEY), TL_LITERAL(TL_DELTA_VERSION)};
    saving->struct_size = sizeof *saving;
    saving->metadata = &writer->mark;
    saving->metadata_count = 1;
    saving->checksum = true;
    saving->dtype = 0;
    saving->max_shard_size = 0;
    saving->header_room = HEADER_ROOM;
    writer->path = tl_concatenate(tl_is_url(path) ? path : absolute.text, "", "");
    return writer->path ? TL_OK : tl_fail_memory(error);
}

tl_status tl_delta_writer_open(const char *path, const tl_delta_writer_options *options,
                               const tl_save_options *saving, tl_delta_writer **result,
                               tl_error *error) {
    if (result)
        *result = NULL;
    if (!path || !path[0] || !result)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "a delta needs a path, and its writer an output");
    tl_delta_writer *writer = tl_allocate_zeroed(1, sizeof *writer);
    if (!writer)
        return tl_fail_memory(error);
    tl_status status = tl_options_copy(&writer->options, sizeof writer->options, options,
                                       "tl_delta_writer_options", error);
    if (status == TL_OK)
        status = set_up(writer, path, saving, error);
    if (status == TL_OK)
        *result = writer;
    else
        tl_delta_writer_discard(writer);
    return status;
}

static int order_ranges(const void *left, const void *right) {
    const tl_block_range *a = left;
    const tl_block_range *b = right;
    if (a->entry != b->entry)
        return tl_compare(a->entry, b->entry);
    return a->number != b->number ? tl_compare(a->number, b->number)
                                  : tl_compare(a->begin, b->begin);
}

static tl_status finish_recording(tl_delta_writer *writer, tl_text index, tl_error *error) {
    named_input room;
    tl_input input = input_of(&room, SIZE_MAX, index);
    tl_status status = record(writer, writer->tensor_count, error);
    if (status == TL_OK)
        status = tl_recorder_add(writer->recorder, &input, error);
    if (status != TL_OK)
        return status;
    tl_recorder *recorder = writer->recorder;
    writer->recorder = NULL;
    return tl_recorder_close(recorder, error);
}

static tl_status save_at_once(const tl_delta_writer *writer, tl_text index, tl_error *error) {
    size_t count = writer->tensor_count;
    named_input *rooms = tl_allocate(count + 1, sizeof *rooms);
    tl_input *inputs = tl_allocate(count + 1, sizeof *inputs);
    tl_status status = rooms && inputs ? TL_OK : tl_fail_memory(error);
    if (status == TL_OK) {
        for (size_t i = 0; i < count; i++)
            inputs[i] = input_of(&rooms[i], i, tl_built(&writer->tensors[i]));
        inputs[count] = input_of(&rooms[count], SIZE_MAX, index);
        status = tl_save(writer->path, inputs, count + 1, &writer->saving, error);
    }
    free(inputs);
    free(rooms);
    return status;
}

tl_status tl_delta_writer_close(tl_delta_writer *writer, tl_error *error) {
    if (!writer)
        return TL_OK;
    if (writer->range_count > 1)
        qsort(writer->ranges, writer->range_count, sizeof *writer->ranges, order_ranges);
    tl_builder index = {0};
    tl_status status =
        tl_delta_index_print(&writer->index, writer->ranges, writer->range_count, &index, error);
    if (status == TL_OK)
        status = writer->recorder ? finish_recording(writer, tl_built(&index), error)
                                  : save_at_once(writer, tl_built(&index), error);
    free(index.data);
    tl_delta_writer_discard(writer);
    return status;
}

void tl_delta_writer_discard(tl_delta_writer *writer) {
    if (!writer)
        return;
    tl_recorder_discard(writer->recorder);
    for (size_t i = 0; i < writer->tensor_count; i++)
        free(writer->tensors[i].data);
    tl_delta_index_free(&writer->index);
    free(writer->tensors);
    free(writer->ranges);
    free(writer->path);
    free(writer);
}
