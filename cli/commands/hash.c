/* tensorlift hash */
#include "command.h"
#include "output.h"
#include "progress.h"
#include "warnings.h"

enum {
    LENIENT,
    JSON,
};

static void print_json(const tl_hashes *hashes) {
    printf("{\"sha256\": \"%s\", \"payload_sha256\": \"%s\", \"autov1\": ", hashes->sha256,
           hashes->payload_sha256);
    if (hashes->autov1[0])
        print_json_string(hashes->autov1);
    else
        fputs("null", stdout);
    printf(", \"autov2\": \"%s\", \"autov3\": \"%s\"", hashes->autov2, hashes->autov3);
    print_json_warnings();
    puts("}");
}

static void print_table(const tl_hashes *hashes) {
    printf("SHA-256  %s\npayload  %s\nAutoV1   %s\nAutoV2   %s\nAutoV3   %s\n", hashes->sha256,
           hashes->payload_sha256, hashes->autov1[0] ? hashes->autov1 : "none, under 2 MiB",
           hashes->autov2, hashes->autov3);
}

static int run(const arguments *arguments) {
    tl_model *model = open_model(arguments, 0);
    if (!model)
        return EXIT_FAILED;
    progress_bar bar;
    tl_hash_options options = {sizeof options, progress_bar_start(&bar), &bar};
    tl_hashes hashes;
    tl_error error;
    tl_status status = tl_hash(model, &options, &hashes, &error);
    tl_model_close(model);
    progress_bar_clear(&bar);
    if (status != TL_OK)
        return report_failure(&error);
    (has_flag(arguments, JSON) ? print_json : print_table)(&hashes);
    return EXIT_FINE;
}

const command hash_command = {
    .name = "hash",
    .operands = "FILE",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Give a file's SHA-256, its payload's, and the short hashes of model sites",
    .example = "style.safetensors",
    .flags = {[LENIENT] = LENIENT_FLAG, [JSON] = JSON_FLAG},
    .run = run,
};
