/* tensorlift metadata */
#include <stdlib.h>
#include <sys/stat.h>

#include "command.h"
#include "output.h"
#include "training/summary.h"
#include "warnings.h"

enum {
    WRITE,
    ALL,
    LENIENT,
    JSON,
};

typedef struct listing {
    const arguments *arguments;
    bool is_one_file;
    size_t shown;
    size_t failed;
} listing;

static void print_json(listing *listing, const tl_training_entry *entry) {
    if (!listing->is_one_file) {
        fputs(listing->shown ? ",\n  " : "{\n  ", stdout);
        print_json_string(entry->path);
        fputs(": ", stdout);
        fputs(entry->json, stdout);
        return;
    }
    char *json = NULL;
    tl_error error;
    if (tl_value_json(entry->metadata, 2, &json, &error) == TL_OK)
        puts(json);
    else
        listing->failed += report_failure(&error) != EXIT_FINE;
    free(json);
}

static void notify(const char *path, const char *notice) {
    fputs("tensorlift: ", stderr);
    print_text(stderr, tl_text_of(path));
    fprintf(stderr, ": %s\n", notice);
}

static bool print_entry(void *context, const tl_training_entry *entry) {
    listing *listing = context;
    if (entry->error) {
        fflush(stdout);
        report_failure(entry->error);
        listing->failed++;
        return true;
    }
    if (entry->warning)
        print_warning(NULL, entry->warning);
    if (entry->kept)
        notify(entry->kept, "this is the file that was replaced");
    if (entry->written && entry->metadata->count == 0)
        notify(entry->path, "it has no metadata, so {} was written");
    if (has_flag(listing->arguments, JSON)) {
        print_json(listing, entry);
    } else if (entry->written) {
        fputs(entry->replaced ? "Replaced " : "Wrote ", stdout);
        print_text(stdout, tl_text_of(entry->written));
        putchar('\n');
    } else if (listing->is_one_file) {
        print_training_screen(entry, has_flag(listing->arguments, ALL));
    } else {
        if (listing->shown == 0)
            print_training_heading();
        print_training_row(entry);
    }
    listing->shown++;
    return !ferror(stdout);
}

static int run(const arguments *arguments) {
    const char *first = arguments->operands[0];
    struct stat kind;
    bool is_folder = stat(first, &kind) == 0 && S_ISDIR(kind.st_mode);
    listing listing = {arguments, .is_one_file = arguments->operand_count == 1 && !is_folder};
    tl_training_options options = {.struct_size = sizeof options,
                                   .lenient = has_flag(arguments, LENIENT),
                                   .json = has_flag(arguments, JSON) && !listing.is_one_file,
                                   .write = has_flag(arguments, WRITE)};
    tl_error error;
    tl_status status = tl_training_metadata_visit((const char *const *)arguments->operands,
                                                  arguments->operand_count, &options, print_entry,
                                                  &listing, &error);
    if (options.json)
        puts(listing.shown ? "\n}" : "{}");
    if (status != TL_OK)
        return status == TL_ERROR_CANCELLED ? EXIT_FAILED : report_failure(&error);
    if (listing.shown + listing.failed == 0)
        notify(first, "there are no safetensors files");
    return listing.failed > 0 ? EXIT_FAILED : EXIT_FINE;
}

const command metadata_command = {
    .name = "metadata",
    .operands = "PATH...",
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Say how a file was trained, or each file below a folder",
    .example = "loras/",
    .flags =
        {
            [WRITE] = {"write", NULL,
                       "write NAME.metadata.json beside each file; an old one is kept"},
            [ALL] = {"all", NULL, "for one file, list every key too; --json cuts nothing"},
            [LENIENT] = {"lenient", NULL, "read the metadata even of a file that cannot be loaded"},
            [JSON] = JSON_FLAG,
        },
    .run = run,
};
