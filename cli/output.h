/* Printing users' text and numbers, for people and as JSON. */
#ifndef TL_CLI_OUTPUT_H
#define TL_CLI_OUTPUT_H

#include <stdint.h>
#include <stdio.h>

#include <tensorlift/tensorlift.h>

/* Zeroed memory. If there is none, the command ends with a message. */
void *allocate(size_t count, size_t item_size);

/* Prints text with its control characters escaped. */
void print_text(FILE *output, tl_text text);

/* Returns how many columns print_text() takes for it. */
int text_width(tl_text text);

/* As print_text(), cut to so many columns with "..." at its end. Returns the columns taken. */
int print_fitted(tl_text text, int width);

/* The same, filled up to that width and a gap. */
void print_column(tl_text text, int width);

/* Prints a JSON string on standard output. Bytes that are not UTF-8 become U+FFFD. */
void print_json_text(tl_text text);
void print_json_string(const char *string);

/* Prints [2, 3] on standard output, which is JSON too. */
void print_shape(const tl_tensor_info *tensor);

/* Meant to be used in place: printf("%s", format_bytes(size).text). */
typedef struct figure {
    char text[32];
} figure;

figure format_bytes(uint64_t bytes); /* 548.1 MB */
figure format_count(uint64_t count); /* 137,022,720 */

/* Returns "s" unless the count is one. */
const char *plural(uint64_t count);

#endif
