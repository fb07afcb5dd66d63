/* Whatever a peer puts in a header, a range that is accepted lies within its file. */
#include "base/url.h"
#include "fuzz.h"
#include "net/response.h"
#include "serve/range.h"

static void hear_answer(const char *text, size_t size) {
    tl_answer answer = {0};
    for (size_t at = 0, length = 0; at < size; at += length + 1) {
        const char *end = memchr(text + at, '\n', size - at);
        length = end ? (size_t)(end - text) - at : size - at;
        tl_answer_take_line(&answer, (tl_text){text + at, length});
    }
    tl_answer_take_body(&answer, (tl_text){text, size});
    require(!answer.has_range || (answer.first < answer.end && answer.end <= answer.total));
    require(!strpbrk(answer.region, "/.@:") && !strpbrk(answer.commit, "/.?#"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = padded_copy(data, size);
    text[size] = '\0';
    hear_answer(text, size);
    tl_range range = tl_range_choose((tl_wish){.range = text}, 1000, "\"tag\"");
    require(range.first <= 1000 && range.size <= 1000 - range.first);
    require(range.status != 206 || range.size > 0);
    require(!tl_is_url(text) || !strchr(tl_show_location(text).text, '?'));
    free(text);
    return 0;
}
