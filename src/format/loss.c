#include "format/loss.h"

#include <inttypes.h>

#include "base/arithmetic.h"
#include "base/text.h"
#include "format/cast.h"

/* With a constant width, this becomes vector code. */
static inline uint64_t count_zeros_of_width(const unsigned char *bytes, size_t count,
                                            size_t width) {
    uint64_t zeros = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t element = 0;
        memcpy(&element, bytes + i * width, width);
        zeros += element << (65 - 8 * width) == 0; /* Whatever the sign. */
    }
    return zeros;
}

/* The one 8-bit dtype that gets here, E8M0, has no zero. */
static uint64_t count_zeros(const void *bytes, tl_dtype dtype, size_t count) {
    unsigned bits = tl_dtype_bits(dtype);
    return bits == 8    ? 0
           : bits == 16 ? count_zeros_of_width(bytes, count, 2)
           : bits == 32 ? count_zeros_of_width(bytes, count, 4)
                        : count_zeros_of_width(bytes, count, 8);
}

static bool can_underflow(tl_dtype from, tl_dtype to) {
    return tl_dtype_bits(to) < tl_dtype_bits(from) ||
           (to == TL_DTYPE_F16 && (from == TL_DTYPE_BF16 || from == TL_DTYPE_F8_E8M0));
}

/* A cast keeps zeros, so those that it makes are the difference. */
void tl_cast_counting(void *to, tl_dtype to_dtype, const void *from, tl_dtype from_dtype,
                      size_t count, tl_loss *loss) {
    size_t infinite = tl_cast(to, to_dtype, from, from_dtype, count);
    if (loss && infinite > 0)
        loss->infinite += infinite;
    if (loss && loss->quantised.role == TL_QUANTISED_SCALE && can_underflow(from_dtype, to_dtype))
        loss->zeroed += count_zeros(to, to_dtype, count) - count_zeros(from, from_dtype, count);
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
            tl_error_prefix_path(&text, path);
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
