/* tensorlift delta */
#include <inttypes.h>

#include "command.h"
#include "output.h"
#include "progress.h"
#include "warnings.h"

enum {
    KEY,
    NO_DURABLE,
    LENIENT,
    JSON,
};

/* It reads just the header, since a delta may be as large as a model. */
static int show(const arguments *arguments, const tl_model *result) {
    const char *out = arguments->operands[2];
    tl_model *written = NULL;
    tl_error error;
    if (tl_model_open(out, NULL, &written, &error) != TL_OK)
        return report_failure(&error);
    uint64_t bytes = tl_model_shard(written, 0)->size;
    uint64_t model_bytes = 0;
    tl_model_close(written);
    for (size_t i = 0; i < tl_model_tensor_count(result); i++)
        model_bytes += tl_model_tensor(result, i)->size;
    if (has_flag(arguments, JSON)) {
        fputs("{\"path\": ", stdout);
        print_json_string(out);
        printf(", \"bytes\": %" PRIu64 ", \"model_bytes\": %" PRIu64, bytes, model_bytes);
        print_json_warnings();
        puts("}");
        return EXIT_FINE;
    }
    printf("Wrote %s to ", format_bytes(bytes).text);
    print_text(stdout, tl_text_of(out));
    printf(", for a model of %s\n", format_bytes(model_bytes).text);
    return EXIT_FINE;
}

static int run(const arguments *arguments) {
    tl_model *base = open_model(arguments, 0);
    tl_model *result = base ? open_model(arguments, 1) : NULL;
    int outcome = EXIT_FAILED;
    if (result) {
        progress_bar bar;
        tl_save_options options = {sizeof options,
                                   .no_durable = has_flag(arguments, NO_DURABLE),
                                   .progress = progress_bar_start(&bar),
                                   .progress_context = &bar,
                                   .on_warning = print_warning,
                                   .warning_context = &bar};
        tl_error error;
        tl_status status = tl_save_delta(base, result, arguments->operands[2], &options, &error);
        progress_bar_clear(&bar);
        outcome = status == TL_OK ? show(arguments, result) : report_failure(&error);
    }
    tl_model_close(result);
    tl_model_close(base);
    return outcome;
}

const command delta_command = {
    .name = "delta",
    .operands = "OLD NEW OUT",
    .least_operands = 3,
    .most_operands = 3,
    .summary = "Write what has changed between two versions of a model",
    .example = "step-100/ step-101/ 101.delta.safetensors",
    .flags =
        {
            [KEY] = KEY_FLAG,
            [NO_DURABLE] = {"no-durable", NULL, "do not wait for the storage"},
            [LENIENT] = LENIENT_FLAG,
            [JSON] = JSON_FLAG,
        },
    .run = run,
};
