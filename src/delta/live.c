/* Summing and patching tensors that are in memory. */
#include "base/crc32c.h"
#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"
#include "delta/delta.h"
#include "os/thread_group.h"
#include "patch/box.h"
#include "patch/identity.h"

#define RANGE_BYTES (16 * TL_MIB)

typedef struct job {
    tl_box *boxes;
    size_t count;
    tl_box_range *ranges;
    size_t range_count;
    tl_context *context;
    size_t threads;
    atomic_uint *crcs;
    const tl_delta *const *deltas;
    size_t delta_count;
    tl_codec **codecs;
    atomic_size_t next_range;
} job;

/* Close the job after a failure too. */
static tl_status open_job(job *job, const tl_part *parts, size_t count, tl_error *error) {
    if (!parts && count > 0)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "the parts are NULL");
    job->boxes = tl_allocate(job->count = count, sizeof *job->boxes);
    job->crcs = tl_allocate_zeroed(count, sizeof *job->crcs);
    tl_status status = job->boxes && job->crcs ? TL_OK : tl_fail_memory(error);
    uint64_t bytes = 0;
    for (size_t i = 0; status == TL_OK && i < count; i++) {
        status = tl_box_read(&job->boxes[i], tl_options_at(parts, i), error);
        bytes += job->boxes[i].part.size;
        if (status == TL_OK && job->boxes[i].part.size > 0 && !job->boxes[i].part.data)
            status = TL_FAIL(error, TL_ERROR_ARGUMENT, "a part has no memory");
    }
    if (status == TL_OK &&
        !(job->ranges = tl_divide_boxes(job->boxes, count, RANGE_BYTES, &job->range_count)))
        status = tl_fail_memory(error);
    job->threads = tl_clamp(tl_context_cpus(job->context), 1,
                            tl_min(bytes / RANGE_BYTES + 1, TL_MOST_THREADS));
    return status;
}

static void close_job(job *job) {
    for (size_t i = 0; job->codecs && i < job->threads; i++)
        tl_codec_free(job->codecs[i]);
    free(job->codecs);
    free(job->crcs);
    free(job->ranges);
    free(job->boxes);
}

/* Nearly all runs of a box are equally far apart, so they share a factor. */
static tl_status sum_range(void *context, size_t number, tl_error *error) {
    (void)error;
    const job *job = context;
    const tl_box_range *range = &job->ranges[number];
    const tl_box *box = &job->boxes[range->box];
    uint32_t crc = 0;
    uint32_t factor = 0;
    uint64_t distance = 0;
    uint64_t end = 0;
    for (uint64_t at = range->begin; at < range->end;) {
        tl_stretch stretch = tl_box_stretch(box, at, range->end);
        if (stretch.in_tensor + stretch.count - end != distance)
            factor = tl_crc32c_factor((distance = stretch.in_tensor + stretch.count - end) *
                                      box->word_size);
        crc = tl_crc32c_multiply(crc, factor) ^
              tl_crc32c(tl_box_memory(box, at), stretch.count * box->word_size);
        end += distance;
        at += stretch.count;
    }
    job->crcs[range->box] ^=
        tl_crc32c_multiply(crc, tl_crc32c_factor((box->tensor_words - end) * box->word_size));
    return TL_OK;
}

static tl_status sum(job *job, tl_error *error) {
    return tl_run_tasks(
        &(tl_tasks){sum_range, job, job->range_count, job->threads, .context = job->context},
        error);
}

tl_status tl_parts_crc(const tl_part *parts, size_t count, tl_context *context, uint32_t *crcs,
                       tl_error *error) {
    job job = {.context = context};
    tl_status status = crcs || count == 0
                           ? open_job(&job, parts, count, error)
                           : TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_parts_crc needs an output");
    if (status == TL_OK)
        status = sum(&job, error);
    for (size_t i = 0; status == TL_OK && i < count; i++)
        crcs[i] = job.crcs[i];
    close_job(&job);
    return status;
}

static tl_tensor_info info_of(const tl_part *part) {
    return (tl_tensor_info){part->name, part->dtype, .rank = part->rank, .shape = part->shape};
}

tl_status tl_content_id_of(const tl_part *parts, const uint32_t *crcs, size_t count,
                           tl_content_id *id, tl_error *error) {
    if (!id || (count > 0 && (!parts || !crcs)))
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "this needs tensors, their CRCs and an output");
    tl_summed_tensor *tensors = tl_allocate(count, sizeof *tensors);
    tl_status status = tensors ? TL_OK : tl_fail_memory(error);
    for (size_t i = 0; status == TL_OK && i < count; i++) {
        tl_box box;
        status = tl_box_read(&box, tl_options_at(parts, i), error);
        tensors[i] = (tl_summed_tensor){info_of(&box.part), crcs[i]};
    }
    if (status == TL_OK)
        status = tl_identify_content(tensors, count, id, error);
    free(tensors);
    return status;
}

/* A block may reach beyond the range, and one of a rank with other columns may miss it. */
typedef struct clipped {
    const tl_box *box;
    uint64_t begin; /* Words of the box. */
    uint64_t end;
    const tl_block *block;
    const tl_codec *codec; /* It has the block's changes, if that has any. */
} clipped;

typedef bool (*block_visitor)(void *context, const clipped *clipped);

/* Returns false if a visitor has. */
static bool visit_blocks(const tl_delta_entry *entry, const tl_box *box, tl_box_range range,
                         tl_codec *codec, block_visitor visit, void *context) {
    uint64_t first = tl_box_stretch(box, range.begin, range.end).in_tensor;
    uint64_t last = tl_box_stretch(box, range.end - 1, range.end).in_tensor;
    for (const tl_patch *patch = entry->patches; patch < entry->patches + entry->patch_count;
         patch++) {
        for (const tl_block *block = tl_seek_block(patch, first);
             block < patch->blocks + patch->count && block->first <= last; block++) {
            clipped clipped = {
                box, tl_max(tl_box_words_before(box, block->first), range.begin),
                tl_min(tl_box_words_before(box, block->first + block->span), range.end), block,
                codec};
            if (clipped.begin < clipped.end &&
                (block->count == 0 || tl_decode_changes(codec, block)) && !visit(context, &clipped))
                return false;
        }
    }
    return true;
}

static bool patch_memory(void *nothing, const clipped *clipped) {
    (void)nothing;
    const tl_box *box = clipped->box;
    const tl_block *block = clipped->block;
    for (uint64_t at = clipped->begin; at < clipped->end;) {
        tl_stretch stretch = tl_box_stretch(box, at, clipped->end);
        uint64_t offset = stretch.in_tensor - block->first;
        if (block->count == 0)
            memcpy(tl_box_memory(box, at), block->bytes + offset * box->word_size,
                   stretch.count * box->word_size);
        else
            tl_add_changes(clipped->codec, tl_seek_change(clipped->codec, offset), offset,
                           offset + stretch.count, box->word_size, tl_box_memory(box, at));
        at += stretch.count;
    }
    return true;
}

/* Each task has a codec that was made beforehand, so that nothing can fail once a byte has changed.
 */
static tl_status patch_ranges(void *context, size_t task, tl_error *error) {
    (void)error;
    job *job = context;
    for (size_t number = 0; (number = job->next_range++) < job->range_count;) {
        const tl_box *box = &job->boxes[job->ranges[number].box];
        for (size_t i = 0; i < job->delta_count; i++)
            visit_blocks(tl_delta_index_find(&job->deltas[i]->index, box->part.name), box,
                         job->ranges[number], job->codecs[task], patch_memory, NULL);
    }
    return TL_OK;
}

static tl_status check_layout(const tl_delta *delta, const tl_part *part, tl_error *error) {
    const tl_delta_tensor *tensor = tl_delta_find(delta, part->name);
    tl_tensor_info info = info_of(part);
    if (tensor && tl_has_same_layout(tensor->result, &info))
        return TL_OK;
    if (tensor && tl_has_same_layout(tensor->base, &info))
        return TL_FAIL(error, TL_ERROR_UNSUPPORTED,
                       "%s: the delta removes tensor \"%s\" or changes its dtype or shape, which "
                       "cannot be done in place",
                       tl_show_string(delta->info.path).text, tl_show(part->name).text);
    return tl_refuse_base(delta, part->name, NULL,
                          tensor ? "has another dtype or shape" : "is not in the base", error);
}

typedef struct coverage {
    uint64_t bytes;
    uint32_t crc;
} coverage;

static tl_status check_base(job *job, tl_error *error) {
    const tl_delta *delta = job->deltas[0];
    coverage *found = tl_allocate_zeroed(delta->index.count, sizeof *found);
    tl_status status = found ? sum(job, error) : tl_fail_memory(error);
    for (size_t i = 0; status == TL_OK && i < job->count; i++) {
        coverage *own = &found[tl_names_find(&delta->index.names, job->boxes[i].part.name)];
        *own = (coverage){own->bytes + job->boxes[i].part.size, own->crc ^ job->crcs[i]};
    }
    for (size_t i = 0; status == TL_OK && i < delta->index.count; i++) {
        const tl_delta_tensor *tensor = tl_delta_get(delta, i);
        if (tensor->is_new || !tensor->base || found[i].bytes != tensor->base->size)
            status =
                tl_refuse_base(delta, tensor->name, NULL, "is not given whole, or is new", error);
        else if (found[i].crc != tensor->base_crc)
            status = tl_refuse_base(delta, tensor->name, &found[i].crc, "has other values", error);
    }
    for (size_t i = 1; status == TL_OK && i < job->delta_count; i++) {
        if (job->deltas[i]->index.count != delta->index.count)
            status = TL_FAIL(error, TL_ERROR_UNSUPPORTED,
                             "%s: the delta adds tensors, which cannot be done in place",
                             tl_show_string(job->deltas[i]->info.path).text);
    }
    free(found);
    return status;
}

static tl_status prepare(job *job, bool verify, tl_error *error) {
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < job->delta_count; i++) {
        if (!job->deltas[i])
            return TL_FAIL(error, TL_ERROR_ARGUMENT, "a delta is NULL");
        status = i > 0 ? tl_check_order(job->deltas[i - 1], job->deltas[i], error) : TL_OK;
        for (size_t k = 0; status == TL_OK && k < job->count; k++)
            status = check_layout(job->deltas[i], &job->boxes[k].part, error);
    }
    if (status == TL_OK && verify)
        status = check_base(job, error);
    if (status == TL_OK && !(job->codecs = tl_allocate_zeroed(job->threads, sizeof(tl_codec *))))
        status = tl_fail_memory(error);
    for (size_t i = 0; status == TL_OK && i < job->threads; i++)
        status = tl_codec_create(&job->codecs[i], error);
    return status;
}

tl_status tl_delta_apply(const tl_delta *const *deltas, size_t delta_count, const tl_part *parts,
                         size_t count, const tl_apply_options *given, tl_error *error) {
    tl_apply_options options;
    tl_status status = tl_options_copy(&options, sizeof options, given, "tl_apply_options", error);
    if (status != TL_OK)
        return status;
    if (!deltas || delta_count == 0)
        return TL_FAIL(error, TL_ERROR_ARGUMENT, "tl_delta_apply needs a delta");
    job job = {.context = options.context, .deltas = deltas, .delta_count = delta_count};
    status = open_job(&job, parts, count, error);
    if (status == TL_OK)
        status = prepare(&job, !options.no_verify, error);
    if (status == TL_OK)
        status = tl_run_tasks(
            &(tl_tasks){patch_ranges, &job, job.threads, job.threads, .context = job.context},
            error);
    close_job(&job);
    return status;
}

typedef struct lister {
    tl_changes_callback callback;
    void *context;
    uint64_t positions[TL_MOST_CHANGES];
    unsigned char values[TL_MOST_CHANGES * sizeof(uint64_t)];
} lister;

static bool list_changes(void *context, const clipped *clipped) {
    lister *lister = context;
    const tl_codec *codec = clipped->codec;
    const tl_block *block = clipped->block;
    size_t word_size = clipped->box->word_size;
    size_t count = 0;
    for (uint64_t at = clipped->begin; at < clipped->end;) {
        tl_stretch stretch = tl_box_stretch(clipped->box, at, clipped->end);
        uint64_t offset = stretch.in_tensor - block->first;
        tl_changes whole = {stretch.count, NULL, at,
                            block->bytes + (block->count ? 0 : offset * word_size)};
        if (block->count == 0 && !lister->callback(lister->context, &whole))
            return false;
        for (size_t i = block->count ? tl_seek_change(codec, offset) : 0;
             i < block->count && codec->offsets[i] < offset + stretch.count; i++) {
            lister->positions[count] = at + codec->offsets[i] - offset;
            memcpy(lister->values + count++ * word_size, &codec->differences[i], word_size);
        }
        at += stretch.count;
    }
    return count == 0 || lister->callback(lister->context, &(tl_changes){count, lister->positions,
                                                                         0, lister->values});
}

tl_status tl_delta_visit(const tl_delta *delta, const tl_part *part, tl_changes_callback callback,
                         void *context, tl_error *error) {
    if (!delta || !part || !callback)
        return TL_FAIL(error, TL_ERROR_ARGUMENT,
                       "tl_delta_visit needs a delta, a part and a callback");
    tl_box box;
    tl_codec *codec = NULL;
    tl_status status = tl_box_read(&box, part, error);
    if (status == TL_OK)
        status = check_layout(delta, &box.part, error);
    if (status != TL_OK || box.begin == box.end)
        return status;
    lister *lister = tl_allocate(1, sizeof *lister);
    status = lister ? tl_codec_create(&codec, error) : tl_fail_memory(error);
    if (status == TL_OK) {
        lister->callback = callback;
        lister->context = context;
        if (!visit_blocks(tl_delta_index_find(&delta->index, box.part.name), &box,
                          (tl_box_range){0, box.begin, box.end}, codec, list_changes, lister))
            status = TL_FAIL(error, TL_ERROR_CANCELLED, "listing the changes was cancelled");
    }
    tl_codec_free(codec);
    free(lister);
    return status;
}
