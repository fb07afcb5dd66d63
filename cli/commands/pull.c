/* tensorlift pull */
#include <inttypes.h>

#include "command.h"
#include "output.h"
#include "progress.h"
#include "warnings.h"

enum {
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
    outcome->has_started = true;
    outcome->bytes = total;
    return !outcome->draw || outcome->draw(&outcome->bar, done, total);
}

static void print_outcome(const arguments *arguments, const outcome *outcome, size_t shards) {
    double seconds = seconds_now() - outcome->bar.started;
    if (has_flag(arguments, JSON)) {
        printf("{\"shards\": %zu, \"bytes\": %" PRIu64 ", \"resumed_bytes\": %" PRIu64
               ", \"seconds\": %.6f",
               shards, outcome->bytes, outcome->resumed, seconds);
        print_json_warnings();
        puts("}");
        return;
    }
    printf("Pulled %s file%s, %s, into ", format_count(shards).text, plural(shards),
           format_bytes(outcome->bytes).text);
    print_text(stdout, tl_text_of(arguments->operands[1]));
    printf(" in %.1f s", seconds);
    if (outcome->resumed > 0)
        printf("; %s were there from an earlier pull", format_bytes(outcome->resumed).text);
    putchar('\n');
}

static int run(const arguments *arguments) {
    outcome outcome = {0};
    outcome.draw = progress_bar_start(&outcome.bar);
    tl_model *model = open_model(arguments->operands[0], has_flag(arguments, LENIENT));
    if (!model)
        return EXIT_FAILED;
    tl_pull_options options = {sizeof options, note_progress, &outcome, print_warning,
                               &outcome.bar};
    tl_error error;
    tl_status status = tl_pull(model, arguments->operands[1], &options, &error);
    progress_bar_clear(&outcome.bar);
    if (status == TL_OK)
        print_outcome(arguments, &outcome, tl_model_shard_count(model));
    tl_model_close(model);
    return status == TL_OK ? EXIT_FINE : report_failure(&error);
}

const command pull_command = {
    .name = "pull",
    .operands = "URL FOLDER",
    .least_operands = 2,
    .most_operands = 2,
    .summary = "Store a remote model in a folder; run it again to resume",
    .example = "hf://openai-community/gpt2 gpt2/",
    .flags = {[LENIENT] = LENIENT_FLAG, [JSON] = JSON_FLAG},
    .run = run,
};
