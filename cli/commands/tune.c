/* tensorlift tune */
#include <unistd.h>

#include "flags.h"
#include "output.h"

enum {
    DEVICE,
    SECONDS,
    ALL,
    SHOW,
    EXPORT,
    IMPORT,
    PURGE,
    JSON,
};

enum {
    USUAL_ROWS = 10
};

typedef struct table {
    bool as_json;
    bool has_all;
    size_t rows;
    tl_tuning winner;
    double default_rate;
} table;

static figure format_size(size_t bytes) {
    figure text;
    bool is_large = bytes >= 1 << 20;
    snprintf(text.text, sizeof text.text, "%zu %ciB", bytes >> (is_large ? 20 : 10),
             is_large ? 'M' : 'K');
    return text;
}

static void print_json_settings(const tl_tuning *tuning) {
    printf("\"engine\": \"%s\", \"queue_depth\": %zu, \"request_size\": %zu, \"rate\": %.0f, "
           "\"is_default\": %s",
           tl_engine_name(tuning->engine), tuning->queue_depth, tuning->request_size, tuning->rate,
           tuning->is_default ? "true" : "false");
}

static void print_heading(const table *table, const tl_tuning *winner) {
    if (!table->as_json) {
        printf("%s\n\nengine    depth   request      GB/s    noise   runs\n", winner->key);
        return;
    }
    fputs("{\"key\": ", stdout);
    print_json_string(winner->key);
    fputs(", ", stdout);
    print_json_settings(winner);
    fputs(", \"candidates\": [", stdout);
}

static void print_candidate(void *context, const tl_tuning *tuning) {
    table *table = context;
    bool is_winner = table->rows++ == 0;
    if (is_winner) {
        table->winner = *tuning;
        print_heading(table, tuning);
    }
    if (tuning->is_default)
        table->default_rate = tuning->rate;
    if (table->as_json) {
        fputs(is_winner ? "\n  {" : ",\n  {", stdout);
        print_json_settings(tuning);
        printf(", \"spread\": %.4f, \"runs\": %zu}", tuning->spread, tuning->runs);
    } else if (table->has_all || table->rows <= USUAL_ROWS) {
        figure noise = {"-"};
        if (tuning->runs > 1)
            snprintf(noise.text, sizeof noise.text, "%.1f%%", tuning->spread * 100);
        printf("%-8s%7zu%10s%10.2f%9s%7zu%s%s\n", tl_engine_name(tuning->engine),
               tuning->queue_depth, format_size(tuning->request_size).text, tuning->rate / 1e9,
               noise.text, tuning->runs,
               is_winner             ? "  winner"
               : tuning->is_finalist ? ""
                                     : "  out in the heats",
               tuning->is_default ? "  default" : "");
    }
}

static void print_verdict(const table *table) {
    if (!table->has_all && table->rows > USUAL_ROWS)
        printf("... and %zu more; --all lists them\n", table->rows - USUAL_ROWS);
    if (table->winner.is_default)
        puts("\nStored the defaults: nothing beat them by more than the noise.");
    else
        printf("\nStored the winner, which is %.2f times as fast as the defaults.\n",
               table->winner.rate / table->default_rate);
}

static int search(const arguments *arguments) {
    table table = {.as_json = has_flag(arguments, JSON), .has_all = has_flag(arguments, ALL)};
    tl_tune_options options = {
        .struct_size = sizeof options, .on_tuning = print_candidate, .tuning_context = &table};
    if (!number_flag(arguments, SECONDS, &options.seconds) ||
        !device_flag(arguments, DEVICE, &options.device))
        return EXIT_USAGE;
    if (isatty(STDERR_FILENO))
        fputs("Measuring...\n", stderr);
    tl_error error;
    tl_status status = tl_tune(arguments->operands[0], &options, &error);
    if (table.as_json && table.rows > 0)
        puts("\n]}");
    else if (status == TL_OK)
        print_verdict(&table);
    return status == TL_OK ? EXIT_FINE : report_failure(&error);
}

static void print_stored(void *context, const tl_tuning *tuning) {
    table *table = context;
    const char *origin = tuning->origin == TL_ORIGIN_LOCAL ? "local" : "imported";
    if (table->as_json) {
        fputs(table->rows ? ",\n  {\"key\": " : "\n  {\"key\": ", stdout);
        print_json_string(tuning->key);
        fputs(", ", stdout);
        print_json_settings(tuning);
        printf(", \"origin\": \"%s\"}", origin);
    } else {
        printf("%s\n    %s, %zu reads of %s at a time%s: ", tuning->key,
               tl_engine_name(tuning->engine), tuning->queue_depth,
               format_size(tuning->request_size).text, tuning->is_default ? " (the defaults)" : "");
        if (tuning->rate > 0)
            printf("%.2f GB/s, %s\n", tuning->rate / 1e9, origin);
        else
            puts("to be measured again");
    }
    table->rows++;
}

static void show(const tl_store *store, bool as_json) {
    table table = {.as_json = as_json};
    if (as_json) {
        fputs("{\"store\": ", stdout);
        print_json_string(tl_store_describe(store));
        fputs(", \"tunings\": [", stdout);
    }
    size_t ignored = tl_tunings_visit(store, print_stored, &table);
    if (as_json) {
        printf("], \"ignored\": %zu}\n", ignored);
        return;
    }
    printf("%zu tuning%s in %s", table.rows, plural(table.rows), tl_store_describe(store));
    if (ignored > 0)
        printf(", and %zu out of range, which loads ignore", ignored);
    putchar('\n');
}

static tl_status transfer(const arguments *arguments, tl_store *store, tl_error *error) {
    bool exports = has_flag(arguments, EXPORT);
    tl_bundle_counts counts;
    tl_status status = exports
                           ? tl_store_export(store, flag_value(arguments, EXPORT), &counts, error)
                           : tl_store_import(store, flag_value(arguments, IMPORT), &counts, error);
    if (status != TL_OK && counts.failed == 0)
        return status;
    if (has_flag(arguments, JSON))
        printf("{\"taken\": %zu, \"skipped\": %zu, \"failed\": %zu}\n", counts.taken,
               counts.skipped, counts.failed);
    else
        printf("%s: %zu taken, %zu skipped, %zu failed\n", exports ? "Exported" : "Imported",
               counts.taken, counts.skipped, counts.failed);
    size_t ignored = tl_tunings_visit(store, NULL, NULL);
    if (ignored > 0)
        fprintf(stderr, "tensorlift: loads ignore %zu stored value%s out of range; see --purge\n",
                ignored, plural(ignored));
    return status;
}

static void count_entry(void *count, const tl_entry *entry) {
    (void)entry;
    ++*(size_t *)count;
}

static tl_status purge(tl_store *store, bool as_json, tl_error *error) {
    size_t count = 0;
    tl_store_visit(store, count_entry, &count);
    tl_status status = count > 0 ? tl_store_purge(store, error) : TL_OK;
    if (status == TL_OK && as_json)
        printf("{\"purged\": %zu}\n", count);
    else if (status == TL_OK)
        printf("Purged %zu tuning%s\n", count, plural(count));
    return status;
}

static int run(const arguments *arguments) {
    size_t jobs = arguments->operand_count;
    for (int flag = SHOW; flag <= PURGE; flag++)
        jobs += arguments->flags[flag].count;
    if (jobs != 1)
        return complain(arguments->command,
                        "expected just one of PATH, --show, --export, --import and --purge", NULL);
    if (arguments->operand_count > 0)
        return search(arguments);
    if (has_flag(arguments, DEVICE) || has_flag(arguments, SECONDS) || has_flag(arguments, ALL))
        return complain(arguments->command, "--device, --seconds and --all go with a PATH", NULL);
    tl_store *store = NULL;
    tl_error error;
    tl_status status = tl_store_open(TL_TUNING_NAMESPACE, NULL, &store, &error);
    if (status == TL_OK && has_flag(arguments, SHOW))
        show(store, has_flag(arguments, JSON));
    else if (status == TL_OK && has_flag(arguments, PURGE))
        status = purge(store, has_flag(arguments, JSON), &error);
    else if (status == TL_OK)
        status = transfer(arguments, store, &error);
    tl_store_close(store);
    if (status == TL_OK)
        return EXIT_FINE;
    report_failure(&error);
    return EXIT_FAILED;
}

const command tune_command = {
    .name = "tune",
    .operands = "[PATH]",
    .most_operands = 1,
    .summary = "Find the fastest way to read a model's or a folder's storage, and remember it",
    .example = "/mnt/models",
    .flags =
        {
            [DEVICE] = DEVICE_FLAG,
            [SECONDS] = {"seconds", "N", "search for this long; the default is 18"},
            [ALL] = {"all", NULL, "list every setting that was tried"},
            [SHOW] = {"show", NULL, "list what is stored"},
            [EXPORT] = {"export", "FILE", "write what is stored to a bundle"},
            [IMPORT] = {"import", "FILE", "take over a bundle from a machine like this one"},
            [PURGE] = {"purge", NULL, "forget all tunings"},
            [JSON] = JSON_FLAG,
        },
    .run = run,
};
