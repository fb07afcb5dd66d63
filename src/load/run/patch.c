#include "load/run/patch.h"

#include "base/error.h"

/* The tensor's words that the chunk has. */
typedef struct window {
    tl_finder finder;
    uint64_t origin; /* Where the tensor starts in the file. */
    size_t word_size;
    uint64_t begin;
    uint64_t end;
} window;

/* The bytes of a patched tensor are never a view, so they can be written. */
static unsigned char *find(tl_finder *finder, uint64_t offset, size_t *size) {
    return (unsigned char *)tl_find(finder, offset, size);
}

static void copy_in(tl_finder finder, uint64_t offset, const unsigned char *bytes, size_t size) {
    for (size_t done = 0, some = 0; done < size; done += some) {
        some = size - done;
        unsigned char *place = find(&finder, offset + done, &some);
        memcpy(place, bytes + done, some);
    }
}

/* A direct read is cut at the disk's blocks, which may be in the middle of a word. */
static size_t add_to_split_word(const tl_codec *codec, size_t next, tl_finder finder,
                                uint64_t offset, size_t word_size) {
    unsigned char word[sizeof(uint64_t)];
    tl_finder reader = finder;
    for (size_t i = 0; i < word_size; i++)
        word[i] = *tl_find(&reader, offset + i, &(size_t){1});
    tl_add_changes(codec, next, codec->offsets[next], codec->offsets[next] + 1, word_size, word);
    copy_in(finder, offset, word, word_size);
    return next + 1;
}

static void add_changes(const tl_codec *codec, const tl_block *block, window window) {
    size_t next = tl_seek_change(codec, tl_max(window.begin, block->first) - block->first);
    while (next < codec->count && block->first + codec->offsets[next] < window.end) {
        uint64_t first = codec->offsets[next];
        uint64_t offset = window.origin + (block->first + first) * window.word_size;
        size_t size = (window.end - block->first - first) * window.word_size;
        unsigned char *words = find(&window.finder, offset, &size);
        next = size < window.word_size
                   ? add_to_split_word(codec, next, window.finder, offset, window.word_size)
                   : tl_add_changes(codec, next, first, first + size / window.word_size,
                                    window.word_size, words);
    }
}

static void copy_words(const tl_block *block, window window) {
    uint64_t begin = tl_max(window.begin, block->first);
    uint64_t end = tl_min(window.end, block->first + block->span);
    copy_in(window.finder, window.origin + begin * window.word_size,
            block->bytes + (begin - block->first) * window.word_size,
            (end - begin) * window.word_size);
}

tl_status tl_patch_chunk(const tl_chunk *chunk, const tl_planned_tensor *tensor, tl_finder finder,
                         tl_codec **codec, tl_error *error) {
    const tl_patched_tensor *patched = tensor->patched;
    size_t word_size = tl_word_size(tensor->stored->dtype);
    uint64_t begin = tl_max(chunk->begin, tensor->begin);
    uint64_t end = tl_min(chunk->end, tensor->end);
    window window = {finder, patched->offset, word_size, (begin - patched->offset) / word_size,
                     (end - patched->offset) / word_size};
    tl_status status = *codec || begin >= end ? TL_OK : tl_codec_create(codec, error);
    for (size_t i = 0; status == TL_OK && begin < end && i < patched->patch_count; i++) {
        const tl_patch *patch = &patched->patches[i];
        for (const tl_block *block = tl_seek_block(patch, window.begin);
             block < patch->blocks + patch->count && block->first < window.end; block++) {
            if (block->count == 0)
                copy_words(block, window);
            else if (tl_decode_changes(*codec, block))
                add_changes(*codec, block, window);
            else
                return TL_FAIL(error, TL_ERROR_FORMAT,
                               "a delta's block for tensor \"%s\" is malformed",
                               tl_show(tensor->stored->name).text);
        }
    }
    return status;
}
