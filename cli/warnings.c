#include "warnings.h"

#include <string.h>
#include <unistd.h>

#include "output.h"
#include "progress.h"

typedef struct warning {
    struct warning *next;
    char message[];
} warning;

static warning *first;
static warning **last = &first;

void print_warning(void *bar, const char *message) {
    if (bar)
        progress_bar_clear(bar);
    fprintf(stderr, "tensorlift: warning: %s\n", message);
    *last = allocate(sizeof(warning) + strlen(message) + 1, 1);
    memcpy((*last)->message, message, strlen(message) + 1);
    last = &(*last)->next;
}

void print_wait(void *nothing, const char *message) {
    (void)nothing;
    fprintf(stderr, "%stensorlift: %s\n", isatty(STDERR_FILENO) ? "\r\033[K" : "", message);
}

void print_json_warnings(void) {
    fputs(", \"warnings\": [", stdout);
    for (const warning *each = first; each; each = each->next) {
        fputs(each == first ? "" : ", ", stdout);
        print_json_string(each->message);
    }
    putchar(']');
}
