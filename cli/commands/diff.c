/* tensorlift diff */
#include <inttypes.h>
#include <math.h>

#include "flags.h"
#include "output.h"
#include "progress.h"
#include "warnings.h"

enum {
    ATOL,
    RTOL,
    ALL,
    LENIENT,
    JSON,
};

enum {
    WIDEST_NAMES = 64
};

typedef enum kind {
    ONLY_A,
    ONLY_B,
    INCOMPARABLE,
    UNLIKE,
    ALIKE,
    KINDS,
} kind;

static kind kind_of(const tl_difference *entry) {
    if (!entry->a || !entry->b)
        return entry->a ? ONLY_A : ONLY_B;
    return !entry->was_compared ? INCOMPARABLE : entry->differs ? UNLIKE : ALIKE;
}

static tl_text name_of(const tl_difference *entry) {
    return (entry->a ? entry->a : entry->b)->name;
}

static void print_json_names(const tl_differences *differences, kind kind) {
    const char *separator = "";
    putchar('[');
    for (size_t i = 0; i < tl_differences_count(differences); i++) {
        const tl_difference *entry = tl_differences_get(differences, i);
        if (kind_of(entry) != kind)
            continue;
        fputs(separator, stdout);
        print_json_text(name_of(entry));
        separator = ", ";
    }
    putchar(']');
}

/* JSON has no infinity. */
static void print_json_figure(const tl_difference *entry, const char *key, double value) {
    if (entry->was_compared && isfinite(value))
        printf(", \"%s\": %.17g", key, value);
    else
        printf(", \"%s\": null", key);
}

static void print_json_entry(const tl_difference *entry) {
    print_json_text(name_of(entry));
    printf(": {\"differs\": %s", entry->differs ? "true" : "false");
    print_json_figure(entry, "max_abs", entry->max_abs);
    print_json_figure(entry, "mse", entry->mse);
    print_json_figure(entry, "snr_db", entry->snr_db);
    print_json_figure(entry, "cosine", entry->cosine);
    print_json_figure(entry, "mismatches", (double)entry->mismatches);
    print_json_figure(entry, "nonfinite_mismatches", (double)entry->nonfinite_mismatches);
    printf(", \"dtype_a\": \"%s\", \"dtype_b\": \"%s\", \"shape_a\": ",
           tl_dtype_name(entry->a->dtype), tl_dtype_name(entry->b->dtype));
    print_shape(entry->a);
    fputs(", \"shape_b\": ", stdout);
    print_shape(entry->b);
    putchar('}');
}

static void print_json(const tl_differences *differences, bool is_same) {
    printf("{\"same\": %s, \"only_a\": ", is_same ? "true" : "false");
    print_json_names(differences, ONLY_A);
    fputs(", \"only_b\": ", stdout);
    print_json_names(differences, ONLY_B);
    fputs(", \"tensors\": {", stdout);
    const char *separator = "\n  ";
    for (size_t i = 0; i < tl_differences_count(differences); i++) {
        const tl_difference *entry = tl_differences_get(differences, i);
        if (!entry->a || !entry->b)
            continue;
        fputs(separator, stdout);
        print_json_entry(entry);
        separator = ",\n  ";
    }
    putchar('}');
    print_json_warnings();
    puts("}");
}

static void print_type(const tl_tensor_info *tensor, const char *where) {
    if (!tensor)
        return;
    printf("%s ", tl_dtype_name(tensor->dtype));
    print_shape(tensor);
    fputs(where, stdout);
}

static void print_incomparable(const tl_difference *entry) {
    print_text(stdout, name_of(entry));
    fputs(": ", stdout);
    print_type(entry->a, entry->b ? " in A, " : " only in A\n");
    print_type(entry->b, entry->a ? " in B\n" : " only in B\n");
}

static void print_row(const tl_difference *entry, int column) {
    int width = text_width(name_of(entry));
    print_text(stdout, name_of(entry));
    printf("%*s %10.3g %10.3g %7.1f %10.7f %13s", width < column ? column - width : 0, "",
           entry->max_abs, entry->mse, entry->snr_db, entry->cosine,
           format_count(entry->mismatches).text);
    if (entry->nonfinite_mismatches > 0)
        printf("  (%s NaN or infinite)", format_count(entry->nonfinite_mismatches).text);
    if (entry->a->dtype != entry->b->dtype)
        printf("  %s in A, %s in B", tl_dtype_name(entry->a->dtype),
               tl_dtype_name(entry->b->dtype));
    putchar('\n');
}

/* Worst first means that the entries to show are the first `count`. */
static void print_entries(const tl_differences *differences, size_t count) {
    size_t first_row = 0;
    while (first_row < count && !tl_differences_get(differences, first_row)->was_compared)
        print_incomparable(tl_differences_get(differences, first_row++));
    int column = 6;
    for (size_t i = first_row; i < count; i++) {
        int width = text_width(name_of(tl_differences_get(differences, i)));
        column = width > column && width <= WIDEST_NAMES ? width : column;
    }
    if (first_row < count)
        printf("%s%-*s %10s %10s %7s %10s %13s\n", first_row > 0 ? "\n" : "", column, "tensor",
               "max error", "MSE", "SNR dB", "cosine", "mismatches");
    for (size_t i = first_row; i < count; i++)
        print_row(tl_differences_get(differences, i), column);
    if (count > 0)
        putchar('\n');
}

static void print_summary(const size_t *counts) {
    size_t shared = counts[INCOMPARABLE] + counts[UNLIKE] + counts[ALIKE];
    printf("%s tensor%s in both: %s matching, %s different", format_count(shared).text,
           plural(shared), format_count(counts[ALIKE]).text,
           format_count(shared - counts[ALIKE]).text);
    if (counts[ONLY_A] + counts[ONLY_B] > 0)
        printf("; %s only in A, %s only in B", format_count(counts[ONLY_A]).text,
               format_count(counts[ONLY_B]).text);
    putchar('\n');
}

static void print_total(const tl_differences *differences) {
    uint64_t elements = 0;
    uint64_t mismatches = 0;
    double largest = 0;
    for (size_t i = 0; i < tl_differences_count(differences); i++) {
        const tl_difference *entry = tl_differences_get(differences, i);
        if (!entry->was_compared)
            continue;
        elements += entry->a->size * 8 / tl_dtype_bits(entry->a->dtype);
        mismatches += entry->mismatches;
        largest = fmax(largest, entry->max_abs);
    }
    printf("total: %s of %s compared element%s differ (%.3g%%); the largest error is %.3g\n",
           format_count(mismatches).text, format_count(elements).text, plural(elements),
           elements ? 100.0 * (double)mismatches / (double)elements : 0, largest);
}

static int print_outcome(const arguments *arguments, const tl_differences *differences) {
    size_t total = tl_differences_count(differences);
    size_t counts[KINDS] = {0};
    for (size_t i = 0; i < total; i++)
        counts[kind_of(tl_differences_get(differences, i))]++;
    if (has_flag(arguments, JSON)) {
        print_json(differences, counts[ALIKE] == total);
    } else {
        print_entries(differences, has_flag(arguments, ALL) ? total : total - counts[ALIKE]);
        print_summary(counts);
        print_total(differences);
    }
    return counts[ALIKE] == total ? EXIT_FINE : EXIT_FAILED;
}

static int run(const arguments *arguments) {
    progress_bar bar;
    tl_diff_options options = {.struct_size = sizeof options,
                               .progress = progress_bar_start(&bar),
                               .progress_context = &bar};
    if (!number_flag(arguments, ATOL, &options.atol) ||
        !number_flag(arguments, RTOL, &options.rtol))
        return EXIT_USAGE;
    tl_model *a = open_model(arguments, 0);
    tl_model *b = a ? open_model(arguments, 1) : NULL;
    int exit_status = EXIT_FAILED;
    if (b) {
        tl_differences *differences = NULL;
        tl_error error;
        tl_status status = tl_diff(a, b, &options, &differences, &error);
        progress_bar_clear(&bar);
        exit_status =
            status == TL_OK ? print_outcome(arguments, differences) : report_failure(&error);
        tl_differences_free(differences);
    }
    tl_model_close(b);
    tl_model_close(a);
    return exit_status;
}

const command diff_command = {
    .name = "diff",
    .operands = "A B",
    .least_operands = 2,
    .most_operands = 2,
    .summary = "Compare two models or recordings, tensor by tensor and worst first",
    .example = "gpt2/ gpt2-bf16.safetensors --rtol 0.01",
    .flags =
        {
            [ATOL] = {"atol", "X", "two elements match if |a - b| <= atol + rtol * |b|"},
            [RTOL] = {"rtol", "X", "with either tolerance, the dtypes may differ too"},
            [ALL] = {"all", NULL, "also list the tensors that match"},
            [LENIENT] = LENIENT_FLAG,
            [JSON] = JSON_FLAG,
        },
    .run = run,
};
