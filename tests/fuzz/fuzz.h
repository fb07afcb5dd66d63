#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#include <stdlib.h>

#include <tensorlift/error.h>

#include "format/json.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void require(bool condition) {
    if (!condition)
        abort();
}

/* Returns a copy with exactly the room that the JSON reader is promised. */
static inline char *padded_copy(const uint8_t *data, size_t size) {
    char *text = malloc(size + TL_JSON_PADDING);
    require(text);
    return memcpy(text, data, size);
}

static inline void require_utf8(tl_text text) {
    require(text.data[text.size] == '\0');
    uint32_t code = 0;
    for (size_t at = 0, length = 0; at < text.size; at += length) {
        length = tl_utf8_decode((tl_text){text.data + at, text.size - at}, &code);
        require(length > 0);
    }
}

static inline void require_printable(const tl_error *error) {
    require(error->message[0] != '\0');
    require_utf8(tl_text_of(error->message));
    for (const char *at = error->message; *at; at++)
        require((unsigned char)*at >= ' ' && *at != 0x7F);
}

#endif
