#include "format/safetensors/frame.h"

#include <inttypes.h>
#include <strings.h>

#include "base/arithmetic.h"
#include "base/error.h"

#define SIGNATURE(magic, what)                                                                     \
    { {magic, sizeof(magic) - 1}, (what) }

#define CONVERT "`tensorlift convert` makes a safetensors file of it"

static const struct {
    tl_text magic;
    const char *what;
} signatures[] = {
    SIGNATURE("version https://git-lfs", "a Git LFS pointer; fetch the data with `git lfs pull`"),
    SIGNATURE("PK\3\4", "a zip archive, as torch.save writes; " CONVERT),
    SIGNATURE("\x80\2\x8a\x0a", "a pickle, as older PyTorch writes; " CONVERT),
    SIGNATURE("GGUF", "a GGUF model; look for the safetensors release of it"),
    SIGNATURE("\x89HDF", "an HDF5 file, as Keras writes; convert it first"),
    SIGNATURE("\x93NUMPY", "a NumPy array; convert it first"),
    SIGNATURE("\x1f\x8b\x08", "compressed with gzip; unpack it first"),
    SIGNATURE("\x28\xb5\x2f\xfd", "compressed with Zstandard; unpack it first"),
    SIGNATURE("\xff\xfe", "UTF-16 text; an index must be saved as UTF-8"),
    SIGNATURE("\xfe\xff", "UTF-16 text; an index must be saved as UTF-8"),
};

tl_text tl_without_byte_order_mark(tl_text text) {
    if (tl_text_starts_with(text, TL_LITERAL("\xef\xbb\xbf")))
        return (tl_text){text.data + 3, text.size - 3};
    return text;
}

static tl_text visible_text(tl_text start) {
    tl_text text = tl_without_byte_order_mark(start);
    while (text.size > 0 && tl_is_space(text.data[0]))
        text = (tl_text){text.data + 1, text.size - 1};
    return text;
}

static bool starts_in_any_case(tl_text text, const char *prefix) {
    return text.size >= strlen(prefix) && strncasecmp(text.data, prefix, strlen(prefix)) == 0;
}

/* Any length within the limit has NUL bytes, and text has none. */
static bool is_text(tl_text start) {
    return start.size > 0 && !memchr(start.data, '\0', tl_min(start.size, TL_PREFIX_SIZE));
}

bool tl_frame_is_json(tl_text start) {
    return is_text(start) && starts_in_any_case(visible_text(start), "{");
}

static const char *recognise(tl_text start) {
    for (size_t i = 0; i < TL_COUNT_OF(signatures); i++) {
        if (tl_text_starts_with(start, signatures[i].magic))
            return signatures[i].what;
    }
    if (start.size > 2 && start.data[0] == '\x80' && start.data[1] >= 2 && start.data[1] <= 5 &&
        start.data[2])
        return "a pickle that torch.save did not write";
    tl_text text = visible_text(start);
    if (starts_in_any_case(text, "<?xml"))
        return "an XML document, probably a server's error; download the file again";
    if (is_text(start) && (starts_in_any_case(text, "<!") || starts_in_any_case(text, "<h")))
        return "an HTML page; download the file itself, not the page about it";
    return tl_frame_is_json(start) ? "JSON text" : NULL;
}

/* The magic of a zip or a gzip file, with zeros after it, can pass for a length. */
static bool is_disguised(tl_text start) {
    if (start.size <= TL_PREFIX_SIZE)
        return false;
    char first = start.data[TL_PREFIX_SIZE];
    return first != '{' && !tl_is_space(first) && recognise(start);
}

/* Returns the start of the first line, or nothing if the file does not start as plain text. */
static tl_text first_words(tl_text start) {
    tl_text text = visible_text(start);
    size_t size = 0;
    while (size < text.size && size < 80 && text.data[size] >= ' ' && text.data[size] <= '~')
        size++;
    bool is_line = size == text.size || size == 80 || tl_is_space(text.data[size]);
    return (tl_text){text.data, is_line && is_text(start) ? size : 0};
}

static tl_status refuse(tl_text start, uint64_t length, tl_error *error) {
    const char *what = recognise(start);
    if (what)
        return TL_FAIL(error, TL_ERROR_FORMAT, "not a safetensors file: it is %s", what);
    if (start.size == 0)
        return TL_FAIL(error, TL_ERROR_FORMAT, "the file is empty; download or save it again");
    if (start.size < TL_PREFIX_SIZE)
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "truncated: %zu bytes cannot even hold the header's length", start.size);
    if (first_words(start).size > 0)
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "not a safetensors file: it is text that starts with \"%s\"",
                       tl_show(first_words(start)).text);
    if (length == 0)
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "not a safetensors file: it starts with zeros, as a download does that "
                       "reserved its space and never finished");
    return TL_FAIL(error, TL_ERROR_FORMAT,
                   "not a safetensors file, or a damaged one: it claims a header of %" PRIu64
                   " bytes, and the limit is %u",
                   length, TL_MAX_HEADER_SIZE);
}

tl_status tl_frame_read(tl_text start, uint64_t file_size, size_t *json_size, tl_error *error) {
    uint64_t length = 0;
    if (start.size >= TL_PREFIX_SIZE)
        memcpy(&length, start.data, TL_PREFIX_SIZE);
    if (length == 0 || length > TL_MAX_HEADER_SIZE || is_disguised(start))
        return refuse(start, length, error);
    if (TL_PREFIX_SIZE + length > file_size)
        return TL_FAIL(error, TL_ERROR_FORMAT,
                       "truncated inside the header: at least %" PRIu64
                       " bytes are missing; download the file again",
                       TL_PREFIX_SIZE + length - file_size);
    *json_size = length;
    return TL_OK;
}
