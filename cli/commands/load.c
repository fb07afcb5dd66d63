/* tensorlift load */
#include <inttypes.h>
#include <stdlib.h>

#include "flags.h"
#include "output.h"
#include "progress.h"
#include "warnings.h"

enum {
    DEVICE,
    ENGINE,
    CACHE,
    ONLY,
    DTYPE,
    VERIFY,
    BUDGET,
    ALIGNMENT,
    THREADS,
    QUEUE_DEPTH,
    REQUEST_SIZE,
    NO_TUNE,
    SHA256,
    KEY,
    DELTA,
    LENIENT,
    JSON,
};

typedef struct digest {
    tl_text name; /* The model's, which outlives a streamed tensor. */
    char sha256[65];
} digest;

typedef struct outcome {
    const tl_model *model;
    bool as_json;
    progress_bar bar;
    double seconds;
    size_t count;
    bool is_verifying;
    size_t damaged;
    digest *digests; /* NULL unless they were asked for. */
} outcome;

static const char *engine_name(int engine) {
    return tl_engine_name((tl_engine)engine);
}

static const char *cache_name(int cache) {
    return tl_cache_name((tl_cache)cache);
}

static bool read_options(const arguments *arguments, tl_load_options *options) {
    int engine = TL_ENGINE_AUTO;
    int cache = TL_CACHE_AUTO;
    *options = (tl_load_options){.struct_size = sizeof *options,
                                 .only = arguments->flags[ONLY].items,
                                 .only_count = arguments->flags[ONLY].count,
                                 .verify = has_flag(arguments, VERIFY),
                                 .no_tune = has_flag(arguments, NO_TUNE)};
    bool valid = device_flag(arguments, DEVICE, &options->device) &&
                 choice_flag(arguments, ENGINE, engine_name, &engine) &&
                 choice_flag(arguments, CACHE, cache_name, &cache) &&
                 dtype_flag(arguments, DTYPE, &options->dtype) &&
                 size_flag(arguments, BUDGET, &options->budget) &&
                 size_flag(arguments, ALIGNMENT, &options->alignment) &&
                 count_flag(arguments, THREADS, &options->threads) &&
                 count_flag(arguments, QUEUE_DEPTH, &options->queue_depth) &&
                 size_flag(arguments, REQUEST_SIZE, &options->request_size);
    options->engine = (tl_engine)engine;
    options->cache = (tl_cache)cache;
    return valid;
}

static tl_status note_tensor(outcome *outcome, const tl_tensor *tensor, tl_error *error) {
    size_t position = outcome->count++;
    if (!outcome->digests)
        return TL_OK;
    digest *digest = &outcome->digests[position];
    digest->name = tl_model_find(outcome->model, tl_tensor_describe(tensor)->name)->name;
    return tl_hash_tensor(tensor, NULL, digest->sha256, error);
}

static void note_damage(void *context, const tl_tensor_info *tensor, const char *message) {
    (void)tensor;
    outcome *outcome = context;
    progress_bar_clear(&outcome->bar);
    fprintf(stderr, "tensorlift: %s\n", message);
    outcome->damaged++;
}

static void print_json(const outcome *outcome, const tl_report *report) {
    printf("{\"tensors\": %zu, \"bytes\": %" PRIu64 ", \"seconds\": %.6f, \"engine\": \"%s\", "
           "\"reason\": ",
           outcome->count, report->bytes, outcome->seconds, tl_engine_name(report->engine));
    print_json_string(report->reason);
    printf(", \"tuned\": %s, \"threads\": %zu, \"read_bytes\": %" PRIu64
           ", \"direct_bytes\": %" PRIu64,
           report->tuned ? "true" : "false", report->threads, report->read_bytes,
           report->direct_bytes);
    printf(", \"queue_depth\": %zu, \"request_size\": %zu", report->queue_depth,
           report->request_size);
    printf(", \"cufile_bytes\": %" PRIu64, report->cufile_bytes);
    if (report->transport)
        printf(", \"transport\": \"%s\", \"rdma_bytes\": %" PRIu64, report->transport,
               report->rdma_bytes);
    if (outcome->is_verifying)
        printf(", \"verified\": %zu", report->verified);
    if (outcome->digests) {
        fputs(", \"sha256\": {", stdout);
        for (size_t i = 0; i < outcome->count; i++) {
            fputs(i ? ",\n  " : "\n  ", stdout);
            print_json_text(outcome->digests[i].name);
            printf(": \"%s\"", outcome->digests[i].sha256);
        }
        putchar('}');
    }
    print_json_warnings();
    puts("}");
}

static void print_summary(const outcome *outcome, const tl_report *report) {
    for (size_t i = 0; outcome->digests && i < outcome->count; i++) {
        printf("%s  ", outcome->digests[i].sha256);
        print_text(stdout, outcome->digests[i].name);
        putchar('\n');
    }
    printf("Loaded %s tensor%s, %s, in %.3f s: %.2f GB/s\n", format_count(outcome->count).text,
           plural(outcome->count), format_bytes(report->bytes).text, outcome->seconds,
           (double)report->bytes / 1e9 / outcome->seconds);
    printf("Engine: %s (%s)\n", tl_engine_name(report->engine), report->reason);
    if (report->transport)
        printf("Transport: %s, with up to %zu request%s of %s at once\n", report->transport,
               report->queue_depth, plural(report->queue_depth),
               format_bytes(report->request_size).text);
    else
        printf("Read %s directly and %s through the page cache, on %zu thread%s\n",
               format_bytes(report->direct_bytes).text,
               format_bytes(report->read_bytes - report->direct_bytes).text, report->threads,
               plural(report->threads));
    if (report->verified > 0)
        printf("Verified the checksums of %s tensor%s\n", format_count(report->verified).text,
               plural(report->verified));
}

static void stop_clock(outcome *outcome) {
    outcome->seconds = seconds_now() - outcome->bar.started;
    progress_bar_clear(&outcome->bar);
}

static void print_outcome(const outcome *outcome, const tl_report *report) {
    size_t unchecked = outcome->count - report->verified;
    if (outcome->is_verifying && unchecked > 0) {
        char message[96];
        snprintf(message, sizeof message, "there are no checksums to verify for %s tensor%s",
                 format_count(unchecked).text, plural(unchecked));
        print_warning(NULL, message);
    }
    (outcome->as_json ? print_json : print_summary)(outcome, report);
}

static tl_status load_at_once(const tl_load_options *options, outcome *outcome, tl_error *error) {
    tl_tensors *tensors = NULL;
    tl_status status = tl_load(outcome->model, options, &tensors, error);
    stop_clock(outcome);
    for (size_t i = 0; status == TL_OK && i < tl_tensors_count(tensors); i++)
        status = note_tensor(outcome, tl_tensors_get(tensors, i), error);
    if (status == TL_OK)
        print_outcome(outcome, tl_tensors_report(tensors));
    tl_tensors_free(tensors);
    return status;
}

static tl_status load_as_stream(const tl_load_options *options, outcome *outcome, tl_error *error) {
    tl_stream *stream = NULL;
    tl_tensor *tensor = NULL;
    tl_status status = tl_stream_open(outcome->model, options, &stream, error);
    while (status == TL_OK) {
        status = tl_stream_next(stream, &tensor, error);
        if (status == TL_ERROR_DAMAGED)
            status = TL_OK;
        else if (tensor)
            status = note_tensor(outcome, tensor, error);
        else
            break;
        tl_tensor_free(tensor);
    }
    stop_clock(outcome);
    if (status == TL_OK && outcome->damaged > 0)
        status = TL_ERROR_DAMAGED;
    if (status == TL_OK)
        print_outcome(outcome, tl_stream_report(stream));
    tl_stream_close(stream);
    return status;
}

static int run(const arguments *arguments) {
    tl_load_options options;
    if (!read_options(arguments, &options))
        return EXIT_USAGE;
    /* Starting a GPU is no part of the load's time. */
    tl_error error;
    tl_buffer *nothing = NULL;
    if (tl_buffer_wrap(options.device, NULL, 0, &nothing, &error) != TL_OK)
        return report_failure(&error);
    tl_buffer_release(nothing);
    outcome outcome = {.as_json = has_flag(arguments, JSON), .is_verifying = options.verify};
    options.on_damage = note_damage;
    options.damage_context = &outcome;
    options.progress = progress_bar_start(&outcome.bar);
    options.progress_context = options.warning_context = &outcome.bar;
    options.on_warning = print_warning;
    tl_model *model = open_model(arguments, 0);
    if (!model)
        return EXIT_FAILED;
    outcome.model = model;
    if (has_flag(arguments, SHA256))
        outcome.digests = allocate(tl_model_tensor_count(model), sizeof *outcome.digests);
    tl_status status = (options.budget ? load_as_stream : load_at_once)(&options, &outcome, &error);
    free(outcome.digests);
    tl_model_close(model);
    if (status == TL_ERROR_DAMAGED)
        return EXIT_FAILED;
    return status == TL_OK ? EXIT_FINE : report_failure(&error);
}

const command load_command = {
    .name = "load",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Bring a model into memory, and say how fast that was",
    .example = "gpt2/ --only 'h.0.*' --sha256",
    .flags =
        {
            [DEVICE] = DEVICE_FLAG,
            [ENGINE] = {"engine", "NAME",
                        "auto (the default), threads, uring, map, cufile or http"},
            [CACHE] = {"cache", "POLICY", "auto (the default); keep the file cached; or bypass"},
            [ONLY] = {"only", "GLOB", "load just the names that match; may be repeated"},
            [DTYPE] = DTYPE_FLAG,
            [VERIFY] = {"verify", NULL, "hold the tensors against their checksums"},
            [BUDGET] = {"budget", "SIZE", "stream the tensors through this much memory: 500MB"},
            [ALIGNMENT] = {"alignment", "N", "of the tensors in memory; the default is 64"},
            [THREADS] = {"threads", "N", "the default follows the usable CPUs and the mount"},
            [QUEUE_DEPTH] = {"queue-depth", "N", "reads in flight on the uring or http engine"},
            [REQUEST_SIZE] = {"request-size", "SIZE", "the largest read; 2MiB on a local disk"},
            [NO_TUNE] = {"no-tune", NULL, "neither use nor change stored tunings"},
            [SHA256] = {"sha256", NULL, "print the digest of each tensor's loaded memory"},
            [KEY] = KEY_FLAG,
            [DELTA] = DELTA_FLAG,
            [LENIENT] = LENIENT_FLAG,
            [JSON] = JSON_FLAG,
        },
    .run = run,
};
