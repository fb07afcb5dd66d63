/* Sizes as people write them. strtod would obey the locale. */
#include <ctype.h>
#include <strings.h>

#include "base/text.h"

static bool is_word(tl_text text, const char *word) {
    return text.size == strlen(word) && strncasecmp(text.data, word, text.size) == 0;
}

/* Returns 0 for an unknown unit. */
static uint64_t unit_size(tl_text unit) {
    if (unit.size == 0 || is_word(unit, "B"))
        return 1;
    tl_text rest = {unit.data + 1, unit.size - 1};
    bool is_binary = is_word(rest, "iB");
    uint64_t size = is_binary || rest.size == 0 || is_word(rest, "B");
    for (const char *prefix = "KMGT"; *prefix; prefix++) {
        size *= is_binary ? 1024 : 1000;
        if (strncasecmp(unit.data, prefix, 1) == 0)
            return size;
    }
    return 0;
}

bool tl_text_to_size(tl_text text, uint64_t *size) {
    uint64_t whole = 0;
    long double fraction = 0;
    tl_take_number(&text, &whole);
    if (text.size > 0 && tl_take_word(&text, ".")) {
        for (long double weight = 1; text.size > 0 && isdigit((unsigned char)*text.data);) {
            weight /= 10;
            fraction += (*text.data - '0') * weight;
            text = (tl_text){text.data + 1, text.size - 1};
        }
    }
    long double bytes =
        ((long double)whole + fraction) * (long double)unit_size(tl_trim(text)) + 0.5L;
    if (bytes < 1 || bytes >= 0x1p63L)
        return false;
    *size = (uint64_t)bytes;
    return true;
}
