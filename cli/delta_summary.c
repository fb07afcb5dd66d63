#include "delta_summary.h"

#include "output.h"

typedef struct totals {
    uint64_t changed; /* Tensors. */
    uint64_t added;
    uint64_t removed;
    uint64_t elements; /* Of the result, where packed ones go by bytes. */
    uint64_t changes;
    uint64_t bytes;
    uint64_t whole_bytes;
} totals;

static uint64_t count_elements(const tl_tensor_info *tensor, uint64_t bytes) {
    return tl_dtype_bits(tensor->dtype) < 8 ? bytes : bytes / (tl_dtype_bits(tensor->dtype) / 8);
}

static totals add_up(const tl_delta *delta) {
    totals totals = {0};
    const tl_delta_tensor *tensor = NULL;
    for (size_t i = 0; (tensor = tl_delta_get(delta, i)); i++) {
        totals.added += !tensor->base;
        totals.removed += !tensor->result;
        if (!tensor->result)
            continue;
        totals.changed +=
            tensor->base && (tensor->is_new || tensor->changes + tensor->whole_bytes > 0);
        totals.elements += count_elements(tensor->result, tensor->result->size);
        totals.changes += tensor->changes;
        totals.bytes += tensor->result->size;
        totals.whole_bytes += tensor->whole_bytes;
    }
    return totals;
}

static double percent(uint64_t part, uint64_t whole) {
    return whole > 0 ? 100.0 * (double)part / (double)whole : 0;
}

void print_delta(const tl_delta *delta) {
    const tl_delta_info *info = tl_delta_describe(delta);
    totals totals = add_up(delta);
    print_text(stdout, tl_text_of(info->path));
    printf(": a delta of %s, for a model of %s\n\n", format_bytes(info->size).text,
           format_bytes(totals.bytes).text);
    printf("base      %s\nresult    %s\n", info->base.text, info->result.text);
    printf("tensors   %s changed, %s added and %s removed, of %s\n",
           format_count(totals.changed).text, format_count(totals.added).text,
           format_count(totals.removed).text, format_count(info->tensor_count).text);
    printf("elements  %s changed, of %s (%.3g%%)", format_count(totals.changes).text,
           format_count(totals.elements).text, percent(totals.changes, totals.elements));
    if (totals.whole_bytes > 0)
        printf(", and %s more are stored whole (%.3g%%)", format_bytes(totals.whole_bytes).text,
               percent(totals.whole_bytes, totals.bytes));
    putchar('\n');
}

void print_delta_tensors(const tl_delta *delta) {
    const tl_delta_tensor *tensor = NULL;
    printf("\n%15s %10s  %s\n", "changes", "whole", "tensor");
    for (size_t i = 0; (tensor = tl_delta_get(delta, i)); i++) {
        if (tensor->result && !tensor->is_new && tensor->changes + tensor->whole_bytes == 0)
            continue;
        printf("%15s %10s  ", tensor->result ? format_count(tensor->changes).text : "removed",
               format_bytes(tensor->whole_bytes).text);
        print_text(stdout, tensor->name);
        putchar('\n');
    }
}
