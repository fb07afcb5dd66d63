/* tensorlift verify */
#include <stdlib.h>

#include "command.h"
#include "output.h"
#include "progress.h"
#include "warnings.h"

enum {
    REQUIRE_CHECKSUMS,
    LENIENT,
    JSON,
};

typedef struct outcome {
    bool as_json;
    progress_bar bar;
    size_t tensors;
    size_t verified;
    size_t damaged;
    tl_stored_hash *hashes; /* Without their messages. */
    size_t hash_count;
} outcome;

static void print_damage(void *context, const tl_tensor_info *tensor, const char *message) {
    outcome *outcome = context;
    progress_bar_clear(&outcome->bar);
    if (outcome->as_json) {
        fputs(outcome->damaged > 0 ? ",\n  " : "{\"damaged\": {\n  ", stdout);
        print_json_text(tensor->name);
        fputs(": ", stdout);
        print_json_string(message);
    } else {
        puts(message);
    }
    fflush(stdout);
    outcome->damaged++;
}

static void note_hash(void *context, const tl_stored_hash *verdict) {
    outcome *outcome = context;
    outcome->hashes[outcome->hash_count++] = *verdict;
    progress_bar_clear(&outcome->bar);
    if (!outcome->as_json)
        puts(verdict->message);
}

static size_t count_unchecked(const outcome *outcome) {
    return outcome->tensors - outcome->verified - outcome->damaged;
}

static void print_json(const outcome *outcome) {
    printf("%s}, \"tensors\": %zu, \"verified\": %zu, \"unchecked\": %zu, \"hashes\": [",
           outcome->damaged > 0 ? "" : "{\"damaged\": {", outcome->tensors, outcome->verified,
           count_unchecked(outcome));
    for (size_t i = 0; i < outcome->hash_count; i++) {
        const tl_stored_hash *hash = &outcome->hashes[i];
        fputs(i ? ",\n  {\"file\": " : "\n  {\"file\": ", stdout);
        print_json_string(hash->shard->name);
        printf(", \"key\": \"%s\", \"matches\": %s}", hash->key, hash->matches ? "true" : "false");
    }
    putchar(']');
    print_json_warnings();
    puts("}");
}

static void print_summary(const outcome *outcome, const char *path) {
    size_t unchecked = count_unchecked(outcome);
    if (outcome->hash_count > 0 && unchecked == outcome->tensors)
        return;
    print_text(stdout, tl_text_of(path));
    if (unchecked > 0 && unchecked == outcome->tensors) {
        puts(": well-formed and readable, but it has no checksums; 'convert --checksum' adds them");
        return;
    }
    printf(": %s of %s tensor%s verified", format_count(outcome->verified).text,
           format_count(outcome->tensors).text, plural(outcome->tensors));
    if (outcome->damaged > 0)
        printf(", %s damaged", format_count(outcome->damaged).text);
    if (unchecked > 0)
        printf(", %s in files with no checksums", format_count(unchecked).text);
    for (size_t i = 0; i < outcome->hash_count; i++) {
        if (!outcome->hashes[i].matches) {
            fputs(", but a stored hash does not match", stdout);
            break;
        }
    }
    putchar('\n');
}

static int run(const arguments *arguments) {
    tl_model *model = open_model(arguments->operands[0], has_flag(arguments, LENIENT));
    if (!model)
        return EXIT_FAILED;
    outcome outcome = {.as_json = has_flag(arguments, JSON),
                       .tensors = tl_model_tensor_count(model),
                       .hashes = allocate(4 * tl_model_shard_count(model), sizeof(tl_stored_hash))};
    tl_verify_options options = {.struct_size = sizeof options,
                                 .on_damage = print_damage,
                                 .damage_context = &outcome,
                                 .on_hash = note_hash,
                                 .hash_context = &outcome,
                                 .progress = progress_bar_start(&outcome.bar),
                                 .progress_context = &outcome.bar};
    tl_error error;
    tl_status status = tl_verify(model, &options, &outcome.verified, &error);
    progress_bar_clear(&outcome.bar);
    bool is_complete = status == TL_OK || status == TL_ERROR_DAMAGED;
    if (outcome.as_json && (is_complete || outcome.damaged > 0))
        print_json(&outcome);
    else if (is_complete)
        print_summary(&outcome, shown_path(model, arguments->operands[0]));
    free(outcome.hashes);
    tl_model_close(model);
    if (!is_complete)
        return report_failure(&error);
    bool is_lacking = has_flag(arguments, REQUIRE_CHECKSUMS) && count_unchecked(&outcome) > 0;
    return status == TL_OK && !is_lacking ? EXIT_FINE : EXIT_FAILED;
}

const command verify_command = {
    .name = "verify",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Read a whole model from its storage, and check its checksums and hashes",
    .example = "checkpoints/step-1000/",
    .flags =
        {
            [REQUIRE_CHECKSUMS] = {"require-checksums", NULL, "fail if a file has none"},
            [LENIENT] = LENIENT_FLAG,
            [JSON] = JSON_FLAG,
        },
    .run = run,
};
