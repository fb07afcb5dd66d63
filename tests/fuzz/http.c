/* Whatever a peer puts in a header, a range that is accepted lies within its file. */
#include "base/url.h"
#include "fuzz.h"
#include "net/http/response.h"
#include "serve/range.h"

static void parse_response(const char *text, size_t size) {
    tl_response response = {0};
    for (size_t at = 0, length = 0; at < size; at += length + 1) {
        const char *end = memchr(text + at, '\n', size - at);
        length = end ? (size_t)(end - text) - at : size - at;
        tl_response_parse_line(&response, (tl_text){text + at, length}, "X-Repo-Commit");
    }
    tl_response_parse_body(&response, (tl_text){text, size}, "<Region>");
    require(!response.has_range ||
            (response.first < response.end && response.end <= response.total));
    require(!strpbrk(response.hint, "/.@:?#"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = padded_copy(data, size);
    text[size] = '\0';
    parse_response(text, size);
    tl_range range = tl_range_choose((tl_range_request){.range = text}, 1000, "\"tag\"");
    require(range.first <= 1000 && range.size <= 1000 - range.first);
    require(range.status != 206 || range.size > 0);
    require(!tl_is_url(text) || !strchr(tl_show_location(text).text, '?'));
    free(text);
    return 0;
}
