#include "patch/block.h"

#include "base/error.h"
#include "base/heap.h"

/* Nearly all of a plane's bytes are either noise or a few frequent values, in which a search for
 * matches only finds short ones by chance. This level hardly searches. */
#define LEVEL_WITHOUT_MATCHES (-100000)

enum {
    PREFETCH_DISTANCE = 128
};

static bool take_varint(tl_text *text, uint64_t *number) {
    *number = 0;
    for (unsigned shift = 0; shift < 63 && text->size > 0; shift += 7) {
        unsigned char byte = (unsigned char)*text->data++;
        text->size--;
        *number |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static void build_varints(tl_builder *builder, const uint64_t *numbers, size_t count) {
    for (size_t i = 0; i < count; i++) {
        char bytes[10];
        size_t size = 0;
        for (uint64_t rest = numbers[i]; size == 0 || rest > 0; rest >>= 7)
            bytes[size++] = (char)((rest & 0x7F) | (rest > 0x7F ? 0x80 : 0));
        tl_build(builder, (tl_text){bytes, size});
    }
}

bool tl_take_block(tl_text *text, size_t word_size, uint64_t words, tl_block *block) {
    uint64_t first = 0;
    uint64_t span = 0;
    uint64_t count = 0;
    if (!take_varint(text, &first) || !take_varint(text, &span) || !take_varint(text, &count) ||
        span == 0 || span > TL_LONGEST_SPAN || first + span > words ||
        count > tl_min(span, TL_MOST_CHANGES))
        return false;
    uint64_t gaps = 0;
    uint64_t differences = 0;
    uint64_t size = span * word_size;
    if (count > 0 &&
        !(take_varint(text, &gaps) && take_varint(text, &differences) && take_varint(text, &size)))
        return false;
    if (gaps > TL_MOST_GAP_PLANES || differences > word_size || size > tl_min(text->size, TL_GIB))
        return false;
    *block = (tl_block){first,
                        (uint32_t)span,
                        (uint32_t)count,
                        (uint32_t)size,
                        (uint8_t)gaps,
                        (uint8_t)differences,
                        .bytes = (const unsigned char *)text->data};
    *text = (tl_text){text->data + size, text->size - size};
    return true;
}

tl_status tl_codec_create(tl_codec **result, tl_error *error) {
    const tl_zstd *zstd = NULL;
    tl_status status = tl_zstd_start(&zstd, error);
    if (status != TL_OK)
        return status;
    tl_codec *codec = tl_allocate(1, sizeof *codec);
    void *decompressor = codec ? zstd->create_decompressor() : NULL;
    if (!decompressor) {
        free(codec);
        return tl_fail_memory(error);
    }
    codec->zstd = zstd;
    codec->compressor = NULL;
    codec->decompressor = decompressor;
    codec->count = 0;
    *result = codec;
    return TL_OK;
}

void tl_codec_free(tl_codec *codec) {
    if (!codec)
        return;
    codec->zstd->free_compressor(codec->compressor);
    codec->zstd->free_decompressor(codec->decompressor);
    free(codec);
}

static size_t count_planes(uint64_t all_bits) {
    return all_bits ? (size_t)(71 - __builtin_clzll(all_bits)) / 8 : 0;
}

/* Splits numbers into as many planes of bytes as the largest needs, and returns how many that is.
 */
static size_t split(const uint64_t *numbers, size_t count, unsigned char *restrict planes) {
    uint64_t all_bits = 0;
    for (size_t i = 0; i < count; i++)
        all_bits |= numbers[i];
    for (size_t plane = 0; plane < count_planes(all_bits); plane++) {
        for (size_t i = 0; i < count; i++)
            planes[plane * count + i] = (unsigned char)(numbers[i] >> 8 * plane);
    }
    return count_planes(all_bits);
}

/* Each plane has statistics of its own, and so a frame of its own. Returns 0 for lack of memory. */
static size_t compress_plane(tl_codec *codec, const unsigned char *plane, size_t used) {
    const tl_zstd *zstd = codec->zstd;
    size_t zeros = 0;
    for (size_t i = 0; i < codec->count; i++)
        zeros += plane[i] == 0;
    bool has_runs = zeros > codec->count - codec->count / 16;
    bool codes_literals = !zstd->is_error(
        zstd->set(codec->compressor, TL_ZSTD_LITERAL_MODE, TL_ZSTD_HUFFMAN_LITERALS));
    zstd->set(codec->compressor, TL_ZSTD_LEVEL,
              codes_literals && !has_runs ? LEVEL_WITHOUT_MATCHES : 1);
    size_t size = zstd->compress(codec->compressor, codec->frames + used,
                                 sizeof codec->frames - used, plane, codec->count);
    return zstd->is_error(size) ? 0 : size;
}

void tl_encode_changes(tl_codec *codec, uint64_t first, size_t word_size, tl_builder *blocks) {
    size_t count = codec->count;
    if (count == 0)
        return;
    uint64_t *numbers = codec->differences;
    unsigned unused_bits = 64 - 8 * (unsigned)word_size;
    for (size_t i = 0; i < count; i++) { /* Zigzag: 1, -1, 2, -2 become 2, 1, 4, 3. */
        uint64_t difference = numbers[i] << unused_bits;
        numbers[i] = (difference << 1 ^ -(difference >> 63)) >> unused_bits;
    }
    size_t difference_planes = split(numbers, count, codec->planes);
    numbers[0] = codec->offsets[0];
    for (size_t i = 1; i < count; i++)
        numbers[i] = codec->offsets[i] - codec->offsets[i - 1] - 1;
    size_t gap_planes = split(numbers, count, codec->planes + difference_planes * count);

    codec->compressor = codec->compressor ? codec->compressor : codec->zstd->create_compressor();
    size_t size = 0;
    for (size_t plane = 0; plane < difference_planes + gap_planes; plane++) {
        size_t frame =
            codec->compressor ? compress_plane(codec, codec->planes + plane * count, size) : 0;
        blocks->has_failed |= frame == 0;
        size += frame;
    }
    uint64_t head[] = {first, codec->offsets[count - 1] + 1, count, gap_planes, difference_planes,
                       size};
    build_varints(blocks, head, TL_COUNT_OF(head));
    tl_build(blocks, (tl_text){(const char *)codec->frames, size});
    codec->count = 0;
}

void tl_encode_words(uint64_t first, tl_text words, size_t word_size, tl_builder *blocks) {
    build_varints(blocks, (uint64_t[]){first, words.size / word_size, 0}, 3);
    tl_build(blocks, words);
}

static void join_differences(tl_codec *codec, const unsigned char *restrict bytes, size_t planes) {
    size_t count = codec->count;
    uint64_t *restrict differences = codec->differences;
    if (planes == 1 || planes == 2) { /* The usual case, in one pass. */
        const unsigned char *restrict high = bytes + (planes - 1) * count;
        int32_t weight = planes == 2 ? 256 : 0;
        for (size_t i = 0; i < count; i++) {
            int32_t zigzag = bytes[i] + weight * high[i];
            differences[i] = (uint64_t)(int64_t)(zigzag >> 1 ^ -(zigzag & 1));
        }
        return;
    }
    memset(differences, 0, count * sizeof *differences);
    for (size_t plane = 0; plane < planes; plane++) {
        for (size_t i = 0; i < count; i++)
            differences[i] |= (uint64_t)bytes[plane * count + i] << 8 * plane;
    }
    for (size_t i = 0; i < count; i++)
        differences[i] = differences[i] >> 1 ^ -(differences[i] & 1);
}

/* Returns where the last change ends. */
static uint64_t join_offsets(tl_codec *codec, const unsigned char *restrict bytes, size_t planes) {
    size_t count = codec->count;
    uint32_t *restrict offsets = codec->offsets;
    memset(offsets, 0, count * sizeof *offsets);
    for (size_t plane = 0; plane < planes; plane++) {
        for (size_t i = 0; i < count; i++)
            offsets[i] |= (uint32_t)bytes[plane * count + i] << 8 * plane;
    }
    uint64_t end = 0;
    for (size_t i = 0; i < count; i++) {
        end += offsets[i] + 1;
        offsets[i] = (uint32_t)(end - 1);
    }
    return end;
}

bool tl_decode_changes(tl_codec *codec, const tl_block *block) {
    size_t count = codec->count = block->count;
    size_t size = tl_planes_size(block);
    if (!block->planes && codec->zstd->decompress(codec->decompressor, codec->planes, size,
                                                  block->bytes, block->size) != size)
        return false;
    const unsigned char *planes = block->planes ? block->planes : codec->planes;
    join_differences(codec, planes, block->difference_planes);
    return join_offsets(codec, planes + block->difference_planes * count, block->gap_planes) <=
           block->span;
}

size_t tl_seek_change(const tl_codec *codec, uint64_t offset) {
    size_t low = 0;
    for (size_t high = codec->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (codec->offsets[middle] < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Changes lie too far apart for the CPU to foresee them. */
static inline __attribute__((always_inline)) size_t add_words(const tl_codec *codec, size_t next,
                                                              uint64_t begin, uint64_t end,
                                                              size_t word_size,
                                                              unsigned char *words) {
    size_t last = tl_seek_change(codec, end);
    for (size_t i = next; i < last; i++) {
        uint32_t later = codec->offsets[tl_min(i + PREFETCH_DISTANCE, last - 1)];
        __builtin_prefetch(words + (later - begin) * word_size, 1);
        unsigned char *place = words + (codec->offsets[i] - begin) * word_size;
        uint64_t word = 0;
        memcpy(&word, place, word_size);
        word += codec->differences[i];
        memcpy(place, &word, word_size);
    }
    return last;
}

size_t tl_add_changes(const tl_codec *codec, size_t next, uint64_t begin, uint64_t end,
                      size_t word_size, unsigned char *words) {
    switch (word_size) {
    case 1:
        return add_words(codec, next, begin, end, 1, words);
    case 2:
        return add_words(codec, next, begin, end, 2, words);
    case 4:
        return add_words(codec, next, begin, end, 4, words);
    default:
        return add_words(codec, next, begin, end, 8, words);
    }
}

const tl_block *tl_seek_block(const tl_patch *patch, uint64_t word) {
    size_t low = 0;
    for (size_t high = patch->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (patch->blocks[middle].first + patch->blocks[middle].span <= word)
            low = middle + 1;
        else
            high = middle;
    }
    return patch->blocks + low;
}
