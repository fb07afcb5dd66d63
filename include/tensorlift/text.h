/* Text that comes from files: names and metadata, which may hold any character, NUL included. */
#ifndef TENSORLIFT_TEXT_H
#define TENSORLIFT_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Borrowed bytes. Text that the library returns is UTF-8 and also has a NUL after its end. */
typedef struct tl_text {
    const char *data;
    size_t size;
} tl_text;

/* Borrows a C string. */
tl_text tl_text_of(const char *string);

/* Writes `text` for a terminal: control characters, direction overrides and bytes that are not
 * UTF-8 become \n, \x1b, \u202e and the like. Stops between characters when `capacity` runs out,
 * and ends `output` with a NUL. Returns how many bytes of `text` it consumed; a capacity of 8 or
 * more always makes progress. */
size_t tl_text_escape(tl_text text, char *output, size_t capacity);

/* Reads a size as the command and Python take it: "512", "4KiB", "1.5 GB", up to T and in any
 * letter case. Returns false, leaving `size` alone, unless it comes to 1 to 2^63 - 1 bytes. */
bool tl_text_to_size(tl_text text, uint64_t *size);

#ifdef __cplusplus
}
#endif

#endif
