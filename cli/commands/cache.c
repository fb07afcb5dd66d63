/* tensorlift cache */
#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "command.h"
#include "output.h"

enum {
    CLEAR,
    JSON,
};

typedef struct totals {
    const arguments *arguments;
    size_t count;
    size_t in_use;
} totals;

static size_t length_without_slash(const char *url) {
    size_t length = strlen(url);
    return length - (length > 0 && url[length - 1] == '/');
}

static bool is_wanted(const arguments *arguments, const char *url) {
    size_t length = length_without_slash(url);
    for (size_t i = 0; i < arguments->operand_count; i++) {
        const char *named = arguments->operands[i];
        if (length_without_slash(named) == length && strncmp(named, url, length) == 0)
            return true;
    }
    return arguments->operand_count == 0;
}

static void print_json(const tl_cached_copy *copy, bool is_first, bool is_removed) {
    fputs(is_first ? "\n  {\"url\": " : ",\n  {\"url\": ", stdout);
    print_json_string(copy->url);
    fputs(", \"path\": ", stdout);
    print_json_string(copy->path);
    printf(", \"bytes\": %" PRIu64 ", \"used_at\": %" PRId64 ", \"in_use\": %s, \"removed\": %s}",
           copy->size, copy->used_at, copy->is_in_use ? "true" : "false",
           is_removed ? "true" : "false");
}

static void print_row(const tl_cached_copy *copy, bool is_first, bool is_removed) {
    char date[32] = "";
    struct tm local;
    if (localtime_r(&(time_t){copy->used_at}, &local))
        strftime(date, sizeof date, "%F %R", &local);
    if (is_first)
        printf("%10s  %-16s  %-7s  %s\n", "bytes", "last fetched", "", "URL");
    printf("%10s  %-16s  %-7s  ", format_bytes(copy->size).text, date,
           is_removed        ? "removed"
           : copy->is_in_use ? "in use"
                             : "");
    print_text(stdout, tl_text_of(copy->url));
    putchar('\n');
}

static bool visit(void *context, const tl_cached_copy *copy) {
    totals *totals = context;
    if (!is_wanted(totals->arguments, copy->url))
        return false;
    bool is_removed = has_flag(totals->arguments, CLEAR) && !copy->is_in_use;
    (has_flag(totals->arguments, JSON) ? print_json : print_row)(copy, totals->count++ == 0,
                                                                 is_removed);
    totals->in_use += copy->is_in_use;
    return is_removed;
}

static int run(const arguments *arguments) {
    totals totals = {.arguments = arguments};
    if (has_flag(arguments, JSON))
        fputs("{\"models\": [", stdout);
    tl_error error;
    tl_status status = tl_cached_copies_visit(visit, &totals, &error);
    if (has_flag(arguments, JSON))
        puts("]}");
    else if (status == TL_OK && totals.count == 0)
        printf("The cache has no %s. Those from hf:// are in the Hub's own, which 'hf cache' "
               "manages.\n",
               arguments->operand_count ? "model of that URL" : "models");
    else if (has_flag(arguments, CLEAR) && totals.in_use > 0)
        puts("What is in use stays.");
    return status == TL_OK ? EXIT_FINE : report_failure(&error);
}

const command cache_command = {
    .name = "cache",
    .operands = "[URL]...",
    .most_operands = SIZE_MAX,
    .summary = "List the models that were pulled into the cache, or remove them",
    .example = "--clear",
    .flags = {[CLEAR] = {"clear", NULL, "remove them, unless they are in use"}, [JSON] = JSON_FLAG},
    .run = run,
};
