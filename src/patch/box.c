#include "patch/box.h"

#include "base/error.h"
#include "base/heap.h"
#include "base/options.h"

bool tl_measure_tensor(tl_dtype dtype, size_t rank, const uint64_t *shape, uint64_t *size) {
    uint64_t bits = tl_dtype_name(dtype) ? tl_dtype_bits(dtype) : 0;
    bool fits = bits > 0 && (shape || rank == 0);
    for (size_t i = 0; fits && i < rank; i++)
        fits = tl_multiply(bits, shape[i], &bits);
    *size = bits / 8;
    return fits && bits % 8 == 0;
}

/* Returns the box's words, or UINT64_MAX if it is none. */
static uint64_t measure_runs(tl_box *box) {
    const tl_part *part = &box->part;
    box->run = box->row = box->tensor_words;
    if (!part->start || !part->count)
        return part->start || part->count ? UINT64_MAX : box->run;
    size_t partial = 0; /* All dimensions from this one on are whole. */
    for (size_t i = 0; i < part->rank; i++) {
        if (part->start[i] > part->shape[i] || part->count[i] > part->shape[i] - part->start[i])
            return UINT64_MAX;
        partial = part->count[i] < part->shape[i] ? i + 1 : partial;
    }
    if (partial == 0 || box->tensor_words == 0)
        return box->run;
    uint64_t bits = tl_dtype_bits(part->dtype);
    for (size_t i = partial; i < part->rank; i++)
        bits *= part->shape[i];
    size_t last = box->outer_rank = partial - 1;
    uint64_t sizes[] = {part->shape[last] * bits, part->start[last] * bits,
                        part->count[last] * bits};
    if ((sizes[0] | sizes[1] | sizes[2]) % 8 != 0)
        return UINT64_MAX;
    box->row = sizes[0] / 8 / box->word_size;
    box->lead = sizes[1] / 8 / box->word_size;
    uint64_t words = box->run = sizes[2] / 8 / box->word_size;
    for (size_t i = 0; i < last; i++)
        words *= part->count[i];
    return words;
}

static const char *find_problem(tl_box *box) {
    const tl_part *part = &box->part;
    uint64_t size = 0;
    if ((!part->name.data && part->name.size > 0) || !tl_is_utf8(part->name))
        return "its name is not UTF-8";
    if (!tl_measure_tensor(part->dtype, part->rank, part->shape, &size))
        return "its dtype and shape do not make whole bytes";
    box->word_size = tl_word_size(part->dtype);
    box->tensor_words = size / box->word_size;
    uint64_t words = measure_runs(box);
    if (words == UINT64_MAX)
        return "its box lies outside it, or cuts through bytes";
    box->begin = part->skipped / box->word_size;
    box->end = box->begin + part->size / box->word_size;
    if ((part->skipped | part->size) % box->word_size != 0 || box->end < box->begin ||
        box->end > words)
        return "its bytes are not whole elements of its box";
    return NULL;
}

tl_status tl_box_read(tl_box *box, const void *part, tl_error *error) {
    *box = (tl_box){0};
    tl_status status = tl_options_copy(&box->part, sizeof box->part, part, "tl_part", error);
    const char *problem = status == TL_OK ? find_problem(box) : NULL;
    tl_text name = box->part.name.data ? box->part.name : TL_LITERAL("");
    return problem
               ? TL_FAIL(error, TL_ERROR_ARGUMENT, "tensor \"%s\": %s", tl_show(name).text, problem)
               : status;
}

tl_stretch tl_box_stretch(const tl_box *box, uint64_t word, uint64_t end) {
    const tl_part *part = &box->part;
    uint64_t rest = word / box->run;
    uint64_t inside = word % box->run;
    uint64_t position = box->lead + inside;
    for (uint64_t i = box->outer_rank, stride = box->row; i-- > 0; stride *= part->shape[i]) {
        position += (part->start[i] + rest % part->count[i]) * stride;
        rest /= part->count[i];
    }
    return (tl_stretch){position, word, tl_min(box->run - inside, end - word)};
}

uint64_t tl_box_words_before(const tl_box *box, uint64_t word) {
    const tl_part *part = &box->part;
    uint64_t rest = word / box->row;
    uint64_t before = tl_clamp(word % box->row, box->lead, box->lead + box->run) - box->lead;
    uint64_t inner = box->run; /* What the box has for each place along the dimension. */
    for (size_t i = box->outer_rank; i-- > 0; inner *= part->count[i]) {
        uint64_t at = rest % part->shape[i];
        rest /= part->shape[i];
        if (at < part->start[i] || at - part->start[i] >= part->count[i])
            before = at < part->start[i] ? 0 : part->count[i] * inner;
        else
            before += (at - part->start[i]) * inner;
    }
    return rest > 0 ? inner : before;
}

tl_box_range *tl_divide_boxes(const tl_box *boxes, size_t count, uint64_t bytes,
                              size_t *range_count) {
    size_t most = count;
    for (size_t i = 0; i < count; i++)
        most += boxes[i].part.size / bytes;
    tl_box_range *ranges = tl_allocate(most, sizeof *ranges);
    *range_count = 0;
    for (const tl_box *box = boxes; ranges && box < boxes + count; box++) {
        for (uint64_t at = box->begin; at < box->end; at += bytes / box->word_size)
            ranges[(*range_count)++] = (tl_box_range){
                (size_t)(box - boxes), at, tl_min(at + bytes / box->word_size, box->end)};
    }
    return ranges;
}
