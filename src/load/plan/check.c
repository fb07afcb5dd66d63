#include "load/plan/check.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/heap.h"
#include "model/crc.h"
#include "os/thread_group.h"

tl_status tl_check_prepare(tl_planned_tensor *tensor, const tl_model *model, tl_error *error) {
    const tl_tensor_info *stored = tensor->stored;
    const tl_patched_tensor *patched = tensor->patched;
    const uint32_t *expected = patched ? patched->stored_crcs : NULL;
    uint64_t block_size = expected ? TL_CHECKSUM_BLOCK : 0;
    tl_status status =
        patched ? TL_OK : tl_model_find_checksums(model, stored, &block_size, &expected, error);
    if (status != TL_OK || block_size == 0)
        return status;
    uint64_t base = tl_model_locate(model, stored).offset;
    if (tensor->begin < tensor->end) {
        tensor->begin = base + tl_round_down(tensor->begin - base, block_size);
        tensor->end = base + tl_min(tl_round_up(tensor->end - base, block_size), stored->size);
    }
    uint64_t count = tl_count_blocks(tensor->end - tensor->begin, block_size);
    tl_check *check = tl_allocate_zeroed(sizeof *check + count * sizeof *check->blocks, 1);
    if (!check)
        return tl_fail_memory(error);
    check->sums =
        (tl_sums){check->blocks, (tensor->begin - base) / block_size, block_size, stored->size};
    check->base = base;
    check->expected = expected;
    tensor->check = check;
    return TL_OK;
}

typedef struct crc_job {
    const tl_model *model;
    tl_planned_tensor *tensors;
    size_t count;
    tl_canceller *canceller;
} crc_job;

/* The first of a tensor's pieces stands for the others, which follow it. */
static tl_status check_crcs(void *context, size_t first, tl_error *error) {
    const crc_job *job = context;
    const tl_tensor_info *stored = job->tensors[first].stored;
    if (first > 0 && job->tensors[first - 1].stored == stored)
        return TL_OK;
    tl_crc_verdict verdict = TL_CRC_UNCHECKED;
    tl_status status = tl_model_check_crcs(job->model, stored, tl_cancel_check_of(job->canceller),
                                           &verdict, error);
    for (size_t i = first; i < job->count && job->tensors[i].stored == stored; i++)
        job->tensors[i].crc = verdict;
    return status;
}

tl_status tl_check_crcs(const tl_model *model, tl_planned_tensor *tensors, size_t count,
                        tl_context *context, tl_canceller canceller, tl_error *error) {
    if (!tl_model_has_crcs(model))
        return TL_OK;
    crc_job job = {model, tensors, count, &canceller};
    size_t threads = tl_clamp(tl_context_cpus(context), 8, TL_MOST_THREADS);
    return tl_run_tasks(&(tl_tasks){check_crcs, &job, count, threads, context, &canceller}, error);
}

static tl_status compare(const tl_planned_tensor *tensor, tl_error *error) {
    if (tensor->crc == TL_CRC_DIFFERS)
        return TL_FAIL(
            error, TL_ERROR_DAMAGED,
            "tensor \"%s\" is damaged: its storage or its pickle does not match the zip's CRC",
            tl_show(tensor->stored->name).text);
    const tl_check *check = tensor->check;
    if (!check)
        return TL_OK;
    const tl_sums *sums = &check->sums;
    if (!check->expected)
        return TL_FAIL(error, TL_ERROR_DAMAGED,
                       "tensor \"%s\" is damaged: its checksum is missing or damaged itself",
                       tl_show(tensor->stored->name).text);
    for (uint64_t i = 0; i < tl_count_blocks(tensor->end - tensor->begin, sums->block_size); i++) {
        /* A strided slice passes over some blocks. */
        if (sums->blocks[i].bytes == 0 ||
            sums->blocks[i].crc == check->expected[sums->first_block + i])
            continue;
        if (tensor->patched)
            return TL_FAIL(
                error, TL_ERROR_DAMAGED,
                "tensor \"%s\" is not that of the delta's base: it is of another version, "
                "which may be the result already, or it is damaged",
                tl_show(tensor->stored->name).text);
        uint64_t begin = tensor->begin + i * sums->block_size;
        return TL_FAIL(error, TL_ERROR_DAMAGED,
                       "tensor \"%s\" is damaged: bytes %" PRIu64 " to %" PRIu64
                       " of the file do not match their checksum",
                       tl_show(tensor->stored->name).text, begin,
                       tl_min(begin + sums->block_size, tensor->end) - 1);
    }
    return TL_OK;
}

tl_status tl_check_judge(const tl_planned_tensor *tensor, tl_findings *findings, tl_error *error) {
    tl_error damage;
    if (compare(tensor, &damage) == TL_OK) {
        findings->verified += tl_is_checked(tensor);
        return TL_OK;
    }
    tl_error_prefix_path(&damage, tensor->source->path);
    tl_findings_add(findings, tensor->stored, damage.message);
    return tl_fail_as(error, &damage);
}

void tl_findings_add(tl_findings *findings, const tl_tensor_info *tensor, const char *message) {
    tl_error *summary = &findings->summary;
    if (findings->damaged++ == 0)
        tl_error_set(summary, TL_ERROR_DAMAGED, "%s", message);
    else if (strlen(summary->message) + sizeof(tl_shown) + 64 < sizeof summary->message)
        tl_error_append(summary, "%s \"%s\"", findings->damaged == 2 ? "; also damaged:" : ",",
                        tl_show(tensor->name).text);
    if (findings->on_damage)
        findings->on_damage(findings->context, tensor, message);
}

tl_status tl_findings_conclude(const tl_findings *findings, tl_error *error) {
    if (findings->damaged == 0)
        return TL_OK;
    tl_fail_as(error, &findings->summary);
    if (findings->damaged > 1)
        tl_error_append(error, " (%zu in all)", findings->damaged);
    return TL_ERROR_DAMAGED;
}
