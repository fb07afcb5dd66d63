#include "patch/compare.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

#define ALWAYS_INLINE static inline __attribute__((always_inline))

enum {
    GROUP = 64, /* Words, which have one mask. */
    /* A load decodes the blocks at the edges of each chunk twice, so they are not made larger than
     * it takes for their tables to pay. */
    USUAL_CHANGES = 4096,
    SHORTEST_WHOLE = 256, /* Bytes. For fewer, the block's own head would cost too much. */
};

ALWAYS_INLINE uint64_t word_at(const unsigned char *words, size_t index, size_t word_size) {
    uint64_t word = 0;
    memcpy(&word, words + index * word_size, word_size);
    return word;
}

/* Returns a bit for each of these words that differs. */
ALWAYS_INLINE uint64_t mask_of_some(const unsigned char *base, const unsigned char *result,
                                    size_t count, size_t word_size) {
    uint64_t mask = 0;
    for (size_t i = 0; i < count; i++)
        mask |= (uint64_t)(word_at(base, i, word_size) != word_at(result, i, word_size)) << i;
    return mask;
}

#ifdef __x86_64__
ALWAYS_INLINE __m128i equal_bytes(const unsigned char *base, const unsigned char *result,
                                  size_t at) {
    return _mm_cmpeq_epi8(_mm_loadu_si128((const void *)(base + 16 * at)),
                          _mm_loadu_si128((const void *)(result + 16 * at)));
}

/* From two vectors that say which bytes are equal to one that says which pairs of them are. */
ALWAYS_INLINE __m128i halve(__m128i low, __m128i high) {
    __m128i ones = _mm_set1_epi8(-1);
    return _mm_packs_epi16(_mm_cmpeq_epi16(low, ones), _mm_cmpeq_epi16(high, ones));
}

ALWAYS_INLINE uint64_t mask_of_group(const unsigned char *base, const unsigned char *result,
                                     size_t word_size) {
    uint64_t equal = 0;
#pragma GCC unroll 4
    for (size_t quarter = 0; quarter < 4; quarter++) {
        __m128i vectors[sizeof(uint64_t)];
        for (size_t i = 0; i < word_size; i++)
            vectors[i] = equal_bytes(base, result, quarter * word_size + i);
        for (size_t count = word_size / 2; count > 0; count /= 2) {
            for (size_t i = 0; i < count; i++)
                vectors[i] = halve(vectors[2 * i], vectors[2 * i + 1]);
        }
        equal |= (uint64_t)(unsigned)_mm_movemask_epi8(vectors[0]) << 16 * quarter;
    }
    return ~equal;
}
#else
/* The compiler makes vector code of the first loop, and a multiplication gathers eight flags. */
ALWAYS_INLINE uint64_t mask_of_group(const unsigned char *base, const unsigned char *result,
                                     size_t word_size) {
    unsigned char flags[GROUP];
    for (size_t i = 0; i < GROUP; i++)
        flags[i] = word_at(base, i, word_size) != word_at(result, i, word_size);
    uint64_t mask = 0;
    for (size_t i = 0; i < GROUP / 8; i++)
        mask |= word_at(flags, i, 8) * 0x0102040810204080 >> 56 << 8 * i;
    return mask;
}
#endif

/* The groups that have changes. Listing them first spares a branch that cannot be foreseen. */
typedef struct findings {
    size_t count;
    uint64_t masks[TL_COMPARED_BYTES / GROUP + 1];
    uint32_t starts[TL_COMPARED_BYTES / GROUP + 1];
} findings;

ALWAYS_INLINE void find_groups(findings *found, const unsigned char *base,
                               const unsigned char *result, size_t words, size_t word_size) {
    size_t count = 0;
    for (size_t at = 0; at < words; at += GROUP) {
        size_t offset = at * word_size;
        uint64_t mask = words - at >= GROUP
                            ? mask_of_group(base + offset, result + offset, word_size)
                            : mask_of_some(base + offset, result + offset, words - at, word_size);
        found->masks[count] = mask;
        found->starts[count] = (uint32_t)at;
        count += mask != 0;
    }
    found->count = count;
}

/* A change costs its word and up to two bytes of its gap. Few groups cannot have too many. */
static bool has_too_many(const findings *found, size_t size, size_t word_size) {
    size_t most = size / (word_size + 2);
    size_t changes = 0;
    for (size_t i = 0; found->count * GROUP > most && i < found->count; i++)
        changes += (size_t)__builtin_popcountll(found->masks[i]);
    return size >= SHORTEST_WHOLE && changes > most;
}

void tl_comparer_flush(tl_comparer *comparer) {
    tl_encode_changes(comparer->codec, comparer->first, comparer->word_size, &comparer->blocks);
}

ALWAYS_INLINE void note_changes(tl_comparer *comparer, const findings *found, uint64_t first,
                                const unsigned char *base, const unsigned char *result,
                                size_t word_size) {
    tl_codec *codec = comparer->codec;
    for (size_t i = 0; i < found->count; i++) {
        uint64_t group = first + found->starts[i];
        if (codec->count >= USUAL_CHANGES || group + GROUP - comparer->first > TL_LONGEST_SPAN)
            tl_comparer_flush(comparer);
        size_t count = codec->count;
        uint64_t mask = found->masks[i];
        if (count == 0)
            comparer->first = group + (uint64_t)__builtin_ctzll(mask);
        do {
            size_t at = found->starts[i] + (size_t)__builtin_ctzll(mask);
            codec->offsets[count] = (uint32_t)(first + at - comparer->first);
            codec->differences[count++] =
                word_at(result, at, word_size) - word_at(base, at, word_size);
        } while (mask &= mask - 1);
        codec->count = count;
    }
}

static void keep_whole(tl_comparer *comparer, uint64_t first, tl_text result) {
    tl_comparer_flush(comparer);
    tl_encode_words(first, result, comparer->word_size, &comparer->blocks);
}

ALWAYS_INLINE bool compare(tl_comparer *comparer, uint64_t first, const unsigned char *base,
                           tl_text result, size_t word_size) {
    const unsigned char *words = (const unsigned char *)result.data;
    findings found;
    find_groups(&found, base, words, result.size / word_size, word_size);
    if (has_too_many(&found, result.size, word_size))
        keep_whole(comparer, first, result);
    else
        note_changes(comparer, &found, first, base, words, word_size);
    return found.count > 0;
}

bool tl_compare_words(tl_comparer *comparer, uint64_t first, const unsigned char *base,
                      tl_text result) {
    switch (base ? comparer->word_size : 0) {
    case 1:
        return compare(comparer, first, base, result, 1);
    case 2:
        return compare(comparer, first, base, result, 2);
    case 4:
        return compare(comparer, first, base, result, 4);
    case 8:
        return compare(comparer, first, base, result, 8);
    default:
        keep_whole(comparer, first, result);
        return true;
    }
}
