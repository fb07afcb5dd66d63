/* tensorlift convert */
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "flags.h"
#include "output.h"
#include "progress.h"
#include "warnings.h"

enum {
    DTYPE,
    ONLY,
    MAX_SHARD_SIZE,
    CHECKSUM,
    SET,
    UNSET,
    ALIGN_DATA,
    NO_DURABLE,
    NO_VERIFY,
    FORCE,
    WEIGHTS_ONLY,
    VARIANT,
    KEY,
    DELTA,
    LENIENT,
    JSON,
};

typedef struct watcher {
    progress_bar bar;
    tl_progress_callback draw;
    uint64_t bytes;
} watcher;

static volatile sig_atomic_t interruption;

static void note_signal(int number) {
    interruption = number;
}

/* A first signal cancels, so that no half-written files stay behind. A second one kills. */
static void catch_signals(void) {
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        struct sigaction action;
        if (sigaction(numbers[i], NULL, &action) != 0 || action.sa_handler == SIG_IGN)
            continue;
        action = (struct sigaction){.sa_handler = note_signal,
                                    .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
        sigaction(numbers[i], &action, NULL);
    }
    signal(SIGXFSZ, SIG_IGN); /* A limit on the size of files becomes an ordinary error. */
}

static bool watch(void *context, uint64_t done, uint64_t total) {
    watcher *watcher = context;
    watcher->bytes = total;
    if (watcher->draw)
        watcher->draw(&watcher->bar, done, total);
    return !interruption;
}

static bool ends_with(const char *path, const char *suffix) {
    size_t length = strlen(path);
    return length >= strlen(suffix) && strcasecmp(path + length - strlen(suffix), suffix) == 0;
}

static bool is_same_file(const char *a, const char *b) {
    struct stat first;
    struct stat second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && S_ISREG(first.st_mode) &&
           (strcmp(a, b) == 0 || (first.st_dev == second.st_dev && first.st_ino == second.st_ino));
}

/* An input that is its own output stays what it is: a file, or an index and so a folder. */
static bool read_layout(const arguments *arguments, tl_save_options *options) {
    char **out = &arguments->operands[1];
    bool is_input = is_same_file(arguments->operands[0], *out);
    if (ends_with(*out, ".json")) {
        if (!is_input)
            complain(arguments->command, "OUT must be the folder, not the index", *out);
        *out = is_input ? dirname(*out) : NULL;
    } else if (is_input || ends_with(*out, ".safetensors")) {
        if (has_flag(arguments, MAX_SHARD_SIZE))
            complain(arguments->command, "--max-shard-size needs a folder as OUT, not", *out);
        return !has_flag(arguments, MAX_SHARD_SIZE);
    }
    options->max_shard_size = TL_USUAL_SHARD_SIZE;
    return *out && size_flag(arguments, MAX_SHARD_SIZE, &options->max_shard_size);
}

/* Of two values for one key, the last counts. */
static bool read_settings(const arguments *arguments, tl_metadata *metadata, size_t *count) {
    for (size_t i = 0; i < arguments->flags[SET].count; i++) {
        const char *setting = arguments->flags[SET].items[i];
        const char *equals = strchr(setting, '=');
        if (!equals) {
            complain(arguments->command, "--set takes KEY=VALUE, not", setting);
            return false;
        }
        tl_text key = {setting, (size_t)(equals - setting)};
        size_t at = 0;
        while (at < *count && strncmp(metadata[at].key.data, setting, key.size + 1) != 0)
            at++;
        metadata[at] = (tl_metadata){key, tl_text_of(equals + 1)};
        *count += at == *count;
    }
    return true;
}

static void print_outcome(const arguments *arguments, const watcher *watcher) {
    const char *out = arguments->operands[1];
    double seconds = seconds_now() - watcher->bar.started;
    if (has_flag(arguments, JSON)) {
        fputs("{\"path\": ", stdout);
        print_json_string(out);
        printf(", \"bytes\": %ju, \"seconds\": %.6f", (uintmax_t)watcher->bytes, seconds);
        print_json_warnings();
        puts("}");
        return;
    }
    printf("Wrote %s to ", format_bytes(watcher->bytes).text);
    print_text(stdout, tl_text_of(out));
    printf(" in %.3f s: %.2f GB/s\n", seconds, (double)watcher->bytes / 1e9 / seconds);
}

static int convert(const arguments *arguments, const tl_convert_options *options,
                   tl_save_options saving) {
    watcher watcher = {0};
    watcher.draw = progress_bar_start(&watcher.bar);
    saving.progress = watch;
    saving.progress_context = &watcher;
    saving.on_warning = print_warning;
    saving.warning_context = &watcher.bar;
    /* A network mount could not remove an input that is held. */
    tl_model *model = open_with_components(arguments, false);
    if (!model)
        return EXIT_FAILED;
    catch_signals();
    tl_error error;
    tl_status status = tl_convert(model, arguments->operands[1], options, &saving, &error);
    tl_model_close(model);
    progress_bar_clear(&watcher.bar);
    if (status == TL_OK) {
        print_outcome(arguments, &watcher);
        return EXIT_FINE;
    }
    int exit_status = report_failure(&error);
    if (status == TL_ERROR_DAMAGED && !has_flag(arguments, DELTA))
        fputs("Nothing was written; --no-verify copies the tensors as they are.\n", stderr);
    if (interruption)
        raise(interruption);
    return exit_status;
}

static void warn(void *context, const tl_stored_hash *verdict) {
    print_warning(context, verdict->message);
}

static int run(const arguments *arguments) {
    const values *keys = &arguments->flags[UNSET];
    tl_text *unset = allocate(keys->count, sizeof *unset);
    for (size_t i = 0; i < keys->count; i++)
        unset[i] = tl_text_of(keys->items[i]);
    tl_convert_options options = {.struct_size = sizeof options,
                                  .only = arguments->flags[ONLY].items,
                                  .only_count = arguments->flags[ONLY].count,
                                  .unset = unset,
                                  .unset_count = keys->count,
                                  .no_verify = has_flag(arguments, NO_VERIFY),
                                  .on_hash = warn,
                                  .force = has_flag(arguments, FORCE),
                                  .weights_only = has_flag(arguments, WEIGHTS_ONLY)};
    tl_metadata *metadata = allocate(arguments->flags[SET].count, sizeof *metadata);
    tl_save_options saving = {.struct_size = sizeof saving,
                              .metadata = metadata,
                              .checksum = has_flag(arguments, CHECKSUM),
                              .align_data = has_flag(arguments, ALIGN_DATA),
                              .no_durable = has_flag(arguments, NO_DURABLE)};
    bool is_valid = dtype_flag(arguments, DTYPE, &saving.dtype) &&
                    read_layout(arguments, &saving) &&
                    read_settings(arguments, metadata, &saving.metadata_count);
    int status = is_valid ? convert(arguments, &options, saving) : EXIT_USAGE;
    free(metadata);
    free(unset);
    return status;
}

const command convert_command = {
    .name = "convert",
    .operands = "MODEL OUT",
    .least_operands = 2,
    .most_operands = 2,
    .summary = "Rewrite a model, as one file if OUT ends in .safetensors and else as a folder",
    .example = "gpt2/ gpt2-bf16.safetensors --dtype BF16 --checksum",
    .flags =
        {
            [DTYPE] = DTYPE_FLAG,
            [ONLY] = {"only", "GLOB", "keep just the names that match; may be repeated"},
            [MAX_SHARD_SIZE] = {"max-shard-size", "SIZE", "for a folder; the default is 5GB"},
            [CHECKSUM] = {"checksum", NULL, "store checksums; a model that has them keeps them"},
            [SET] = {"set", "KEY=VALUE", "add or change metadata; may be repeated"},
            [UNSET] = {"unset", "KEY", "remove metadata; may be repeated"},
            [ALIGN_DATA] = {"align-data", NULL,
                            "start the data on a 4 KiB boundary, for the fastest loads"},
            [NO_DURABLE] = {"no-durable", NULL, "do not wait for the storage"},
            [NO_VERIFY] = {"no-verify", NULL, "copy tensors that do not match their checksums too"},
            [FORCE] = {"force", NULL, "replace MODEL itself even if that loses data"},
            [WEIGHTS_ONLY] = WEIGHTS_ONLY_FLAG,
            [VARIANT] = VARIANT_FLAG,
            [KEY] = KEY_FLAG,
            [DELTA] = DELTA_FLAG,
            [LENIENT] = {"lenient", NULL, "repair NUL padding and trailing bytes"},
            [JSON] = JSON_FLAG,
        },
    .run = run,
};
