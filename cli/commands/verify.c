/* tensorlift verify */
#include <stdlib.h>
#include <string.h>

#include "command.h"
#include "output.h"
#include "progress.h"
#include "warnings.h"

enum {
    REQUIRE_CHECKSUMS,
    VARIANT,
    LENIENT,
    JSON,
};

typedef struct stored_hash {
    tl_stored_hash verdict; /* Without its message. */
    const char *component;
} stored_hash;

typedef struct outcome {
    bool as_json;
    progress_bar bar;
    size_t tensors;
    size_t verified;
    size_t damaged;
    stored_hash *hashes;
    size_t hash_count;
    const char *component; /* The one that is being read, or NULL. */
} outcome;

static void print_json_name(const char *component, tl_text name) {
    size_t size = component ? strlen(component) + 1 : 0;
    char *path = allocate(size + name.size + 1, 1);
    if (component)
        snprintf(path, size + 1, "%s/", component);
    memcpy(path + size, name.data, name.size);
    print_json_text((tl_text){path, size + name.size});
    free(path);
}

static void print_damage(void *context, const tl_tensor_info *tensor, const char *message) {
    outcome *outcome = context;
    progress_bar_clear(&outcome->bar);
    if (outcome->as_json) {
        fputs(outcome->damaged > 0 ? ",\n  " : "{\"damaged\": {\n  ", stdout);
        print_json_name(outcome->component, tensor->name);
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
    outcome->hashes[outcome->hash_count++] = (stored_hash){*verdict, outcome->component};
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
        const tl_stored_hash *hash = &outcome->hashes[i].verdict;
        fputs(i ? ",\n  {\"file\": " : "\n  {\"file\": ", stdout);
        print_json_name(outcome->hashes[i].component, tl_text_of(hash->shard->name));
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
        if (!outcome->hashes[i].verdict.matches) {
            fputs(", but a stored hash does not match", stdout);
            break;
        }
    }
    putchar('\n');
}

/* Adds to the outcome. Returns TL_ERROR_DAMAGED only if all was read. */
static tl_status verify(const tl_model *model, outcome *outcome, tl_error *error) {
    tl_verify_options options = {.struct_size = sizeof options,
                                 .on_damage = print_damage,
                                 .damage_context = outcome,
                                 .on_hash = note_hash,
                                 .hash_context = outcome,
                                 .progress = progress_bar_start(&outcome->bar),
                                 .progress_context = &outcome->bar};
    size_t verified = 0;
    tl_status status = tl_verify(model, &options, &verified, error);
    progress_bar_clear(&outcome->bar);
    outcome->tensors += tl_model_tensor_count(model);
    outcome->verified += verified;
    return status;
}

static tl_status verify_all(const tl_model *model, outcome *outcome, tl_error *error) {
    tl_status status = is_pipeline(model) ? TL_OK : verify(model, outcome, error);
    for (size_t i = 0;
         i < tl_model_component_count(model) && (status == TL_OK || status == TL_ERROR_DAMAGED);
         i++) {
        struct outcome before = *outcome;
        outcome->component = tl_model_component_name(model, i);
        tl_status own = verify(tl_model_component(model, i), outcome, error);
        status = own == TL_OK ? status : own;
        struct outcome part = {.tensors = outcome->tensors - before.tensors,
                               .verified = outcome->verified - before.verified,
                               .damaged = outcome->damaged - before.damaged,
                               .hashes = outcome->hashes + before.hash_count,
                               .hash_count = outcome->hash_count - before.hash_count};
        if (!outcome->as_json && (own == TL_OK || own == TL_ERROR_DAMAGED))
            print_summary(&part, outcome->component);
    }
    return status;
}

static int run(const arguments *arguments) {
    tl_model *model = open_with_components(arguments, true);
    if (!model)
        return EXIT_FAILED;
    outcome outcome = {.as_json = has_flag(arguments, JSON),
                       .hashes = allocate(4 * count_shards(model), sizeof(stored_hash))};
    tl_error error;
    tl_status status = verify_all(model, &outcome, &error);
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
            [VARIANT] = VARIANT_FLAG,
            [LENIENT] = LENIENT_FLAG,
            [JSON] = JSON_FLAG,
        },
    .run = run,
};
