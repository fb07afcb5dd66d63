/* tensorlift inspect */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"
#include "delta_summary.h"
#include "fold.h"
#include "output.h"
#include "warnings.h"

enum {
    ALL,
    VARIANT,
    KEY,
    LENIENT,
    JSON,
};

enum {
    WIDEST_NAME_COLUMN = 72, /* A longer name pushes only its own row out of line. */
    METADATA_ROWS = 12,
    METADATA_WIDTH = 72,
};

static void print_json_metadata(const tl_metadata *metadata, size_t count) {
    fputs("\n  \"__metadata__\": {", stdout);
    for (size_t i = 0; i < count; i++) {
        fputs(i ? ",\n    " : "\n    ", stdout);
        print_json_text(metadata[i].key);
        fputs(": ", stdout);
        print_json_text(metadata[i].value);
    }
    fputs(count ? "\n  }" : "}", stdout);
}

static void print_json(const tl_model *model) {
    size_t count = 0;
    const tl_metadata *metadata = tl_model_metadata(model, &count);
    putchar('{');
    if (metadata)
        print_json_metadata(metadata, count);
    for (size_t i = 0; i < tl_model_tensor_count(model); i++) {
        const tl_tensor_info *tensor = tl_model_tensor(model, i);
        fputs(i || metadata ? ",\n  " : "\n  ", stdout);
        print_json_text(tensor->name);
        printf(": {\"dtype\": \"%s\", \"shape\": ", tl_dtype_name(tensor->dtype));
        print_shape(tensor);
        printf(", \"data_offsets\": [%" PRIu64 ", %" PRIu64 "]", tensor->offset,
               tensor->offset + tensor->size);
        if (tl_model_shard_count(model) > 1) {
            fputs(", \"file\": ", stdout);
            print_json_string(tl_model_shard(model, tensor->shard)->name);
        }
        putchar('}');
    }
    fputs("\n}", stdout);
}

typedef struct totals {
    uint64_t tensors;
    uint64_t parameters;
    uint64_t bytes;
} totals;

/* A dtype of zero adds up all of them. */
static totals add_up(const tl_model *model, tl_dtype dtype) {
    totals totals = {0};
    for (size_t i = 0; i < tl_model_tensor_count(model); i++) {
        const tl_tensor_info *tensor = tl_model_tensor(model, i);
        if (dtype && tensor->dtype != dtype)
            continue;
        totals.tensors++;
        totals.parameters += tensor->size * 8 / tl_dtype_bits(tensor->dtype);
        totals.bytes += tensor->size;
    }
    return totals;
}

static void print_totals(const tl_model *model, const char *path) {
    totals all = add_up(model, 0);
    size_t files = tl_model_shard_count(model);
    print_text(stdout, tl_text_of(path));
    printf(": %s tensor%s, %s parameter%s, %s in %zu file%s\n", format_count(all.tensors).text,
           plural(all.tensors), format_count(all.parameters).text, plural(all.parameters),
           format_bytes(all.bytes).text, files, plural(files));
    if (tl_model_version(model) > 0)
        printf("This is version %" PRIu64 " of a published folder.\n", tl_model_version(model));
    if (all.tensors > 0)
        printf("\n%-12s %9s %19s %10s\n", "dtype", "tensors", "parameters", "bytes");
    for (tl_dtype dtype = TL_DTYPE_U64; tl_dtype_name(dtype); dtype++) {
        totals part = add_up(model, dtype);
        if (part.tensors > 0)
            printf("%-12s %9s %19s %10s\n", tl_dtype_name(dtype), format_count(part.tensors).text,
                   format_count(part.parameters).text, format_bytes(part.bytes).text);
    }
}

static void print_shortened(tl_text text, bool whole) {
    char start[METADATA_WIDTH];
    if (whole || tl_text_escape(text, start, sizeof start) == text.size)
        print_text(stdout, text);
    else
        printf("%s... (%s)", start, format_bytes(text.size).text);
}

static void print_metadata(const tl_model *model, bool whole) {
    size_t count = 0;
    const tl_metadata *metadata = tl_model_metadata(model, &count);
    size_t shown = whole || count <= METADATA_ROWS ? count : METADATA_ROWS;
    if (count > 0)
        puts("\nmetadata");
    for (size_t i = 0; i < shown; i++) {
        fputs("  ", stdout);
        print_shortened(metadata[i].key, whole);
        fputs(": ", stdout);
        print_shortened(metadata[i].value, whole);
        putchar('\n');
    }
    if (shown < count)
        printf("  and %zu more, which --all shows\n", count - shown);
}

/* Returns the width of the fold's name, and prints its row unless `column` is zero. */
static int visit_row(const fold *fold, int column) {
    char *storage = NULL;
    tl_text name = fold_name(fold, &storage);
    int width = text_width(name);
    if (column > 0) {
        const tl_tensor_info *tensor = fold->members[0];
        print_text(stdout, name);
        printf("%*s %7s %10s  %-12s ", width < column ? column - width : 0, "",
               format_count(fold->count).text, format_bytes(tensor->size * fold->count).text,
               tl_dtype_name(tensor->dtype));
        print_shape(tensor);
        putchar('\n');
    }
    free(storage);
    return width;
}

static void print_table(const tl_model *model, bool separately) {
    folding folding = fold_tensors(model, separately);
    int column = sizeof "tensor";
    for (size_t i = 0; i < folding.count; i++) {
        int width = visit_row(&folding.folds[i], 0);
        if (width > column && width <= WIDEST_NAME_COLUMN)
            column = width;
    }
    if (folding.count > 0)
        printf("\n%-*s %7s %10s  %-12s %s\n", column, "tensor", "count", "bytes", "dtype", "shape");
    for (size_t i = 0; i < folding.count; i++)
        visit_row(&folding.folds[i], column);
    folding_free(&folding);
}

static void print_globals(const tl_model *model) {
    size_t count = 0;
    const tl_global *globals = tl_model_globals(model, &count);
    if (count > 0)
        puts("\nglobals that the pickle names; none was run");
    for (size_t i = 0; i < count; i++) {
        fputs("  ", stdout);
        print_text(stdout, globals[i].name);
        puts(globals[i].runs_code ? "  (torch.load would run this)" : "");
    }
}

/* The tensors are shown even if the structure cannot be. */
static void print_structure(const tl_model *model, bool whole) {
    char *outline = NULL;
    tl_error error;
    tl_status status = tl_state_outline(model, whole, &outline, &error);
    if (status == TL_OK)
        printf("\nstructure\n%s\n", outline);
    else if (status != TL_ERROR_NOT_FOUND)
        print_warning(NULL, error.message);
    free(outline);
}

static void print_pipeline_json(const tl_model *model) {
    for (size_t i = 0; i < tl_model_component_count(model); i++) {
        fputs(i ? ",\n" : "{\n", stdout);
        print_json_string(tl_model_component_name(model, i));
        fputs(": ", stdout);
        print_json(tl_model_component(model, i));
    }
    fputs("\n}", stdout);
}

static void print_model(const arguments *arguments, const tl_model *model, const char *name) {
    print_totals(model, name);
    print_metadata(model, has_flag(arguments, ALL));
    print_table(model, has_flag(arguments, ALL));
    print_globals(model);
    print_structure(model, has_flag(arguments, ALL));
}

static void print_all(const arguments *arguments, const tl_model *model) {
    const char *path = shown_path(model, arguments->operands[0]);
    size_t count = tl_model_component_count(model);
    if (is_pipeline(model)) {
        print_text(stdout, tl_text_of(path));
        printf(": a pipeline with weights in %zu component%s\n", count, plural(count));
    } else {
        print_model(arguments, model, path);
    }
    for (size_t i = 0; i < count; i++) {
        putchar('\n');
        print_model(arguments, tl_model_component(model, i), tl_model_component_name(model, i));
    }
}

static bool is_delta(const tl_model *model) {
    size_t count = 0;
    const tl_metadata *metadata = tl_model_metadata(model, &count);
    while (count > 0 && strcmp(metadata[count - 1].key.data, TL_DELTA_KEY) != 0)
        count--;
    return count > 0;
}

static int inspect_delta(const arguments *arguments) {
    tl_delta *delta = NULL;
    tl_error error;
    if (tl_delta_open(arguments->operands[0], NULL, &delta, &error) != TL_OK)
        return report_failure(&error);
    print_delta(delta);
    if (has_flag(arguments, ALL))
        print_delta_tensors(delta);
    tl_delta_close(delta);
    return EXIT_FINE;
}

static int run(const arguments *arguments) {
    tl_model *model = open_with_components(arguments, true);
    if (!model)
        return EXIT_FAILED;
    int outcome = EXIT_FINE;
    if (has_flag(arguments, JSON)) {
        (is_pipeline(model) ? print_pipeline_json : print_json)(model);
        putchar('\n');
    } else if (is_delta(model)) {
        outcome = inspect_delta(arguments);
    } else {
        print_all(arguments, model);
    }
    tl_model_close(model);
    return outcome;
}

const command inspect_command = {
    .name = "inspect",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Say what is in a model, from its headers alone",
    .example = "model.safetensors",
    .flags =
        {
            [ALL] = {"all", NULL, "list every tensor, and the metadata and structure in full"},
            [VARIANT] = VARIANT_FLAG,
            [KEY] = KEY_FLAG,
            [LENIENT] = LENIENT_FLAG,
            [JSON] = JSON_FLAG,
        },
    .run = run,
};
