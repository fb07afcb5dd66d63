#include "format/loss.h"

#include <inttypes.h>

#include "base/arithmetic.h"
#include "base/text.h"
#include "format/cast.h"

/* The bits of an element that tell a class of values, and what they are for that class. */
typedef struct bit_pattern {
    uint64_t mask;
    uint64_t value;
} bit_pattern;

#define NO_VALUE ((bit_pattern){0, 1})

static uint64_t magnitude_mask(tl_dtype dtype) {
    return (UINT64_C(1) << (tl_dtype_bits(dtype) - 1)) - 1;
}

static bit_pattern infinity_of(tl_dtype dtype) {
    static const uint64_t codes[TL_DTYPE_BOOL + 1] = {[TL_DTYPE_F64] = UINT64_C(0x7FF) << 52,
                                                      [TL_DTYPE_F32] = 0x7F800000,
                                                      [TL_DTYPE_BF16] = 0x7F80,
                                                      [TL_DTYPE_F16] = 0x7C00,
                                                      [TL_DTYPE_F8_E5M2] = 0x7C};
    return codes[dtype] ? (bit_pattern){magnitude_mask(dtype), codes[dtype]} : NO_VALUE;
}

static bit_pattern zero_of(tl_dtype dtype) {
    if (dtype == TL_DTYPE_F8_E5M2FNUZ || dtype == TL_DTYPE_F8_E4M3FNUZ)
        return (bit_pattern){0xFF, 0};
    return dtype == TL_DTYPE_F8_E8M0 ? NO_VALUE : (bit_pattern){magnitude_mask(dtype), 0};
}

/* With a constant width, this becomes vector code. */
static inline uint64_t count_of_width(const unsigned char *bytes, size_t count, size_t width,
                                      bit_pattern pattern) {
    uint64_t found = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t element = 0;
        memcpy(&element, bytes + i * width, width);
        found += (element & pattern.mask) == pattern.value;
    }
    return found;
}

static uint64_t count_of(const void *bytes, tl_dtype dtype, size_t count, bit_pattern pattern) {
    unsigned bits = tl_dtype_bits(dtype);
    return bits == 8    ? count_of_width(bytes, count, 1, pattern)
           : bits == 16 ? count_of_width(bytes, count, 2, pattern)
           : bits == 32 ? count_of_width(bytes, count, 4, pattern)
                        : count_of_width(bytes, count, 8, pattern);
}

/* A cast keeps infinities and zeros, so those that it makes are the difference. */
void tl_cast_counting(void *to, tl_dtype to_dtype, const void *from, tl_dtype from_dtype,
                      size_t count, tl_loss *loss) {
    if (tl_cast(to, to_dtype, from, from_dtype, count) && loss)
        loss->infinite += count_of(to, to_dtype, count, infinity_of(to_dtype)) -
                          count_of(from, from_dtype, count, infinity_of(from_dtype));
    if (loss && loss->quantised.role == TL_QUANTISED_SCALE)
        loss->zeroed += count_of(to, to_dtype, count, zero_of(to_dtype)) -
                        count_of(from, from_dtype, count, zero_of(from_dtype));
}

static void add(tl_loss_report *report, tl_loss_kind kind, tl_dtype dtype,
                struct tl_loss_example example) {
    struct tl_loss_list *list = &report->lists[kind];
    if (list->tensors < TL_COUNT_OF(list->examples))
        list->examples[list->tensors] = example;
    list->tensors++;
    list->values += example.values;
    list->dtype = dtype;
}

/* An 8-bit scale's dtype is part of its layout. An FP8 weight is reported itself. */
static bool spoils_scale(tl_dtype from, tl_dtype to, tl_dtype weight) {
    bool is_widening = tl_is_cast_target(from) && tl_dtype_bits(to) > tl_dtype_bits(from);
    bool is_fp8 = !tl_is_cast_target(weight) && tl_dtype_cast(weight, to) == to;
    return !is_widening && !is_fp8;
}

void tl_loss_report_role(tl_loss_report *report, tl_typed_name tensor, tl_dtype dtype,
                         const tl_loss *loss) {
    tl_quantised_role role = loss->quantised.role;
    tl_typed_name partner = loss->quantised.partner;
    struct tl_loss_example example = {tensor.name, partner.name, 0};
    if (role == TL_QUANTISED_PACKED || role == TL_QUANTISED_WEIGHT)
        add(report, role == TL_QUANTISED_PACKED ? TL_LOSS_PACKED : TL_LOSS_WEIGHT, dtype, example);
    else if (partner.dtype && spoils_scale(tensor.dtype, dtype, partner.dtype))
        add(report, TL_LOSS_SCALE, dtype, example);
}

void tl_loss_report_counts(tl_loss_report *report, tl_text name, tl_dtype dtype,
                           const tl_loss *loss) {
    if (loss->infinite > 0)
        add(report, TL_LOSS_INFINITE, dtype,
            (struct tl_loss_example){name, .values = loss->infinite});
    if (loss->zeroed > 0)
        add(report, TL_LOSS_ZEROED, dtype, (struct tl_loss_example){name, .values = loss->zeroed});
}

static void describe(const tl_loss_report *report, tl_loss_kind kind, tl_error *text) {
    static const struct {
        const char *verb;
        const char *noun;
        const char *result;
        const char *partner;
    } words[] = {
        [TL_LOSS_PACKED] = {"destroys the packed codes of", "quantised weight", "", "with"},
        [TL_LOSS_WEIGHT] = {"converts the codes of", "quantised weight",
                            " without applying a scale", "with the scale"},
        [TL_LOSS_SCALE] = {"changes", "scale",
                           " of a quantised model, whose kernels may need each as it is stored",
                           "of"},
        [TL_LOSS_INFINITE] = {"makes", "finite value", " infinite", NULL},
        [TL_LOSS_ZEROED] = {"makes", "scale", " zero", NULL},
    };
    const struct tl_loss_list *list = &report->lists[kind];
    uint64_t count = words[kind].partner ? list->tensors : list->values;
    tl_error_append(text, "the cast to %s %s %" PRIu64 " %s%s%s:", tl_dtype_name(list->dtype),
                    words[kind].verb, count, words[kind].noun, count == 1 ? "" : "s",
                    words[kind].result);
    size_t shown = tl_min(list->tensors, TL_COUNT_OF(list->examples));
    for (size_t i = 0; i < shown; i++) {
        const struct tl_loss_example *example = &list->examples[i];
        const char *comma = i > 0 ? "," : "";
        if (words[kind].partner)
            tl_error_append(text, "%s \"%s\" (%s \"%s\")", comma, tl_show(example->name).text,
                            words[kind].partner, tl_show(example->partner).text);
        else
            tl_error_append(text, "%s %" PRIu64 " in \"%s\"", comma, example->values,
                            tl_show(example->name).text);
    }
    if (shown < list->tensors)
        tl_error_append(text, ", and %zu more tensors", list->tensors - shown);
}

void tl_loss_warn(const tl_loss_report *report, const char *path, tl_warner warner) {
    for (tl_loss_kind kind = 0; kind < TL_LOSS_KINDS; kind++) {
        if (report->lists[kind].tensors == 0)
            continue;
        tl_error text = {0};
        describe(report, kind, &text);
        if (path)
            tl_error_blame(&text, path);
        tl_warn(warner, "%s", text.message);
    }
}

tl_status tl_loss_refuse(const tl_loss_report *report, const char *path, tl_error *error) {
    for (tl_loss_kind kind = 0; kind < TL_LOSS_KINDS; kind++) {
        if (report->lists[kind].tensors == 0)
            continue;
        tl_error_set(error, TL_ERROR_FORMAT,
                     "%s: the input is not replaced without --force (the force option), since ",
                     tl_show_string(path).text);
        describe(report, kind, error);
        return TL_ERROR_FORMAT;
    }
    return TL_OK;
}
