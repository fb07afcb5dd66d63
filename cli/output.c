#include "output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "command.h"

static _Noreturn void run_out_of_memory(void) {
    fputs("tensorlift: out of memory\n", stderr);
    exit(EXIT_FAILED);
}

void *allocate(size_t count, size_t item_size) {
    void *memory = calloc(count ? count : 1, item_size);
    if (!memory)
        run_out_of_memory();
    return memory;
}

static tl_text after(tl_text text, size_t skipped) {
    return (tl_text){text.data + skipped, text.size - skipped};
}

void print_text(FILE *output, tl_text text) {
    for (char escaped[256]; text.size > 0; fputs(escaped, output))
        text = after(text, tl_text_escape(text, escaped, sizeof escaped));
}

/* Reads one character by the locale, which main() sets to UTF-8. Returns 0 if there is none. */
static size_t decode(tl_text text, wchar_t *character) {
    *character = (unsigned char)text.data[0];
    if (*character < 0x80)
        return 1;
    size_t length = mbrtowc(character, text.data, text.size, &(mbstate_t){0});
    return length <= 4 && *character <= 0x10FFFF ? length : 0;
}

int text_width(tl_text text) {
    int width = 0;
    for (char escaped[256]; text.size > 0;) {
        text = after(text, tl_text_escape(text, escaped, sizeof escaped));
        for (tl_text rest = tl_text_of(escaped); rest.size > 0;) {
            wchar_t character = 0;
            size_t length = decode(rest, &character);
            width += length > 1 && wcwidth(character) >= 0 ? wcwidth(character) : 1;
            rest = after(rest, length ? length : 1);
        }
    }
    return width;
}

int print_fitted(tl_text text, int width) {
    tl_text start = {text.data, 0}; /* What fits beside the dots. */
    int used = 0;
    for (tl_text rest = text; rest.size > 0;) {
        wchar_t character = 0;
        size_t length = decode(rest, &character);
        length = length ? length : 1;
        used += text_width((tl_text){rest.data, length});
        rest = after(rest, length);
        if (used > width) {
            print_text(stdout, start);
            return text_width(start) + printf("...");
        }
        if (used <= width - 3)
            start.size = text.size - rest.size;
    }
    print_text(stdout, text);
    return used;
}

void print_column(tl_text text, int width) {
    printf("%*s", width + 2 - print_fitted(text, width), "");
}

void print_json_text(tl_text text) {
    char *json = NULL;
    if (tl_value_json(&(tl_value){TL_VALUE_STRING, .text = text}, 0, &json, NULL) != TL_OK)
        run_out_of_memory();
    fputs(json, stdout);
    free(json);
}

void print_json_string(const char *string) {
    print_json_text(tl_text_of(string));
}

void print_shape(const tl_tensor_info *tensor) {
    putchar('[');
    for (size_t i = 0; i < tensor->rank; i++)
        printf("%s%" PRIu64, i ? ", " : "", tensor->shape[i]);
    putchar(']');
}

figure format_bytes(uint64_t bytes) {
    static const char *const units[] = {"kB", "MB", "GB", "TB", "PB", "EB"};
    figure figure;
    size_t unit = 0;
    double value = (double)bytes / 1000;
    for (; value >= 999.95; unit++)
        value /= 1000;
    if (bytes < 1000)
        snprintf(figure.text, sizeof figure.text, "%" PRIu64 " B", bytes);
    else
        snprintf(figure.text, sizeof figure.text, "%.1f %s", value, units[unit]);
    return figure;
}

figure format_count(uint64_t count) {
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    figure figure = {{0}};
    for (int i = 0, used = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            figure.text[used++] = ',';
        figure.text[used++] = digits[i];
    }
    return figure;
}

const char *plural(uint64_t count) {
    return count == 1 ? "" : "s";
}
