/* tensorlift pull */
#include <inttypes.h>

#include "command.h"
#include "output.h"
#include "progress.h"
#include "warnings.h"

enum {
    WEIGHTS_ONLY,
    VARIANT,
    LENIENT,
    JSON,
};

typedef struct outcome {
    progress_bar bar;
    tl_progress_callback draw;
    bool has_started;
    uint64_t resumed; /* The bytes that an earlier pull left. */
    uint64_t bytes;
} outcome;

static bool note_progress(void *context, uint64_t done, uint64_t total) {
    outcome *outcome = context;
    if (!outcome->has_started)
        outcome->resumed = done;
    outcome->has_started = total > 0;
    outcome->bytes = total;
    return !outcome->draw || outcome->draw(&outcome->bar, done, total);
}

/* Without a folder, the path is all that goes to standard output, for scripts. */
static void print_outcome(const arguments *arguments, const outcome *outcome, size_t shards,
                          const char *path) {
    double seconds = seconds_now() - outcome->bar.started;
    if (has_flag(arguments, JSON)) {
        fputs("{\"path\": ", stdout);
        print_json_string(path);
        printf(", \"shards\": %zu, \"bytes\": %" PRIu64 ", \"resumed_bytes\": %" PRIu64
               ", \"seconds\": %.6f",
               shards, outcome->bytes, outcome->resumed, seconds);
        print_json_warnings();
        puts("}");
        return;
    }
    if (arguments->operand_count > 1)
        printf("Pulled %s shard%s, %s, into ", format_count(shards).text, plural(shards),
               format_bytes(outcome->bytes).text);
    print_text(stdout, tl_text_of(path));
    if (arguments->operand_count > 1)
        printf(" in %.1f s", seconds);
    if (arguments->operand_count > 1 && outcome->resumed > 0)
        printf("; %s were there from an earlier pull", format_bytes(outcome->resumed).text);
    putchar('\n');
}

static int run(const arguments *arguments) {
    outcome outcome = {0};
    outcome.draw = progress_bar_start(&outcome.bar);
    tl_model *model = open_with_components(arguments, true);
    if (!model)
        return EXIT_FAILED;
    bool weights_only = has_flag(arguments, WEIGHTS_ONLY);
    tl_pull_options pulling = {sizeof pulling, note_progress, &outcome,
                               print_warning,  &outcome.bar,  weights_only};
    tl_fetch_options fetching = {sizeof fetching, note_progress, &outcome,
                                 print_warning,   &outcome.bar,  .weights_only = weights_only};
    const char *folder = arguments->operand_count > 1 ? arguments->operands[1] : NULL;
    tl_local_copy *copy = NULL;
    tl_error error;
    tl_status status = folder ? tl_pull(model, folder, &pulling, &error)
                              : tl_fetch(model, &fetching, &copy, &error);
    progress_bar_clear(&outcome.bar);
    if (status == TL_OK)
        print_outcome(arguments, &outcome, count_shards(model),
                      folder ? folder : tl_local_copy_path(copy));
    tl_local_copy_close(copy);
    tl_model_close(model);
    return status == TL_OK ? EXIT_FINE : report_failure(&error);
}

const command pull_command = {
    .name = "pull",
    .operands = "URL [FOLDER]",
    .least_operands = 1,
    .most_operands = 2,
    .summary = "Store a remote model in a folder, or else in the cache; run it again to resume",
    .example = "hf://openai-community/gpt2 gpt2/",
    .flags = {[WEIGHTS_ONLY] = WEIGHTS_ONLY_FLAG,
              [VARIANT] = VARIANT_FLAG,
              [LENIENT] = LENIENT_FLAG,
              [JSON] = JSON_FLAG},
    .run = run,
};
