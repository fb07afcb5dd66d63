#include "tools/measure.h"

#include <math.h>

#include "base/arithmetic.h"
#include "format/cast.h"
#include "format/header.h"

enum {
    BLOCK = 512,
    LANES = 4, /* Sums that do not wait for each other, so the compiler can make vector code. */
};

/* Doubles hold every element but the 64-bit integers, whose distance is taken before rounding. */
typedef struct block {
    double a[BLOCK];
    double b[BLOCK];
    double distance[BLOCK];
} block;

/* A tensor as plain numbers. */
typedef struct numbers {
    const unsigned char *data;
    tl_dtype dtype;
    uint64_t count;
} numbers;

__extension__ typedef __int128 wide;

static tl_dtype read_as(tl_dtype dtype) {
    if (dtype == TL_DTYPE_C64)
        return TL_DTYPE_F32;
    return tl_dtype_bits(dtype) == 6 ? TL_DTYPE_U8 : dtype;
}

bool tl_can_measure(const tl_tensor_info *a, const tl_tensor_info *b) {
    if (a->rank != b->rank ||
        (a->rank > 0 && memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) != 0))
        return false;
    return a->dtype == b->dtype || (read_as(a->dtype) == a->dtype && read_as(b->dtype) == b->dtype);
}

static numbers numbers_of(const tl_tensor *tensor) {
    const tl_tensor_info *info = tl_tensor_describe(tensor);
    tl_dtype dtype = read_as(info->dtype);
    return (numbers){tl_tensor_data(tensor), dtype, info->size * 8 / tl_dtype_bits(dtype)};
}

static bool is_integer(tl_dtype dtype) {
    return dtype != TL_DTYPE_F4 && tl_dtype_cast(dtype, TL_DTYPE_F64) != TL_DTYPE_F64;
}

static inline wide integer_at(const numbers *from, uint64_t at) {
    switch (from->dtype) {
    case TL_DTYPE_U64:
        return ((const uint64_t *)from->data)[at];
    case TL_DTYPE_I64:
        return ((const int64_t *)from->data)[at];
    case TL_DTYPE_U32:
        return ((const uint32_t *)from->data)[at];
    case TL_DTYPE_I32:
        return ((const int32_t *)from->data)[at];
    case TL_DTYPE_U16:
        return ((const uint16_t *)from->data)[at];
    case TL_DTYPE_I16:
        return ((const int16_t *)from->data)[at];
    case TL_DTYPE_I8:
        return (int)(from->data[at] ^ 0x80U) - 0x80;
    default:
        return from->data[at];
    }
}

/* Of the two F4 elements in a byte, the first is in the low bits. */
static double f4_at(const numbers *from, uint64_t at) {
    static const double magnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    unsigned code = (unsigned)from->data[at / 2] >> at % 2 * 4;
    return code & 8 ? -magnitudes[code & 7] : magnitudes[code & 7];
}

static void widen(double *to, const numbers *from, uint64_t first, size_t count) {
    const unsigned char *bytes = from->data + first * tl_dtype_bits(from->dtype) / 8;
    if (from->dtype == TL_DTYPE_F64) {
        memcpy(to, bytes, count * sizeof *to);
    } else if (from->dtype == TL_DTYPE_F4) {
        for (size_t i = 0; i < count; i++)
            to[i] = f4_at(from, first + i);
    } else if (from->dtype == TL_DTYPE_U64) {
        for (size_t i = 0; i < count; i++)
            to[i] = (double)(uint64_t)integer_at(from, first + i);
    } else if (is_integer(from->dtype)) {
        for (size_t i = 0; i < count; i++)
            to[i] = (double)(int64_t)integer_at(from, first + i);
    } else {
        tl_cast(to, TL_DTYPE_F64, bytes, from->dtype, count);
    }
}

/* What the elements do not fill is zeros, which add nothing to any sum. */
static void fill(block *block, const numbers *a, const numbers *b, uint64_t first, size_t count) {
    size_t padded = tl_round_up(count, LANES);
    widen(block->a, a, first, count);
    widen(block->b, b, first, count);
    for (size_t i = count; i < padded; i++)
        block->a[i] = block->b[i] = 0;
    for (size_t i = 0; i < padded; i++)
        block->distance[i] = fabs(block->a[i] - block->b[i]);
    bool is_rounded = is_integer(a->dtype) && is_integer(b->dtype) &&
                      tl_max(tl_dtype_bits(a->dtype), tl_dtype_bits(b->dtype)) == 64;
    for (size_t i = 0; is_rounded && i < count; i++)
        block->distance[i] = fabs((double)(integer_at(a, first + i) - integer_at(b, first + i)));
}

static tl_measures sum(const block *block, size_t count, const tl_diff_options *options) {
    double mismatches[LANES] = {0};
    double max_abs[LANES] = {0};
    double error_squares[LANES] = {0};
    double a_squares[LANES] = {0};
    double b_squares[LANES] = {0};
    double products[LANES] = {0};
    for (size_t at = 0; at < count; at += LANES) {
        for (size_t lane = 0; lane < LANES; lane++) {
            double a = block->a[at + lane];
            double b = block->b[at + lane];
            double distance = block->distance[at + lane];
            mismatches[lane] += distance > options->atol + options->rtol * fabs(b) ? 1 : 0;
            max_abs[lane] = distance > max_abs[lane] ? distance : max_abs[lane];
            error_squares[lane] += distance * distance;
            a_squares[lane] += a * a;
            b_squares[lane] += b * b;
            products[lane] += a * b;
        }
    }
    tl_measures total = {.count = count};
    for (size_t lane = 0; lane < LANES; lane++)
        tl_measures_add(&total, &(tl_measures){0, (uint64_t)mismatches[lane], 0, max_abs[lane],
                                               error_squares[lane], a_squares[lane],
                                               b_squares[lane], products[lane]});
    return total;
}

static tl_measures sum_finite(block *block, size_t count, const tl_diff_options *options) {
    uint64_t left_out = 0;
    uint64_t unlike = 0;
    for (size_t i = 0; i < count; i++) {
        double a = block->a[i];
        double b = block->b[i];
        if (isfinite(a) && isfinite(b))
            continue;
        left_out++;
        unlike += !(a == b || (isnan(a) && isnan(b)));
        block->a[i] = block->b[i] = block->distance[i] = 0;
    }
    tl_measures measures = sum(block, count, options);
    measures.count -= left_out;
    measures.mismatches += unlike;
    measures.nonfinite_mismatches = unlike;
    return measures;
}

tl_measures tl_measure(const tl_tensor *first, const tl_tensor *second,
                       const tl_diff_options *options) {
    numbers a = numbers_of(first);
    numbers b = numbers_of(second);
    tl_measures total = {0};
    block block;
    for (uint64_t at = 0; at < a.count; at += BLOCK) {
        size_t count = tl_min(a.count - at, BLOCK);
        fill(&block, &a, &b, at, count);
        tl_measures part = sum(&block, count, options);
        /* A NaN or an infinity in either array spoils this sum, so most blocks need no search. */
        if (!isfinite(part.error_squares))
            part = sum_finite(&block, count, options);
        tl_measures_add(&total, &part);
    }
    return total;
}

void tl_measures_add(tl_measures *total, const tl_measures *part) {
    total->count += part->count;
    total->mismatches += part->mismatches;
    total->nonfinite_mismatches += part->nonfinite_mismatches;
    total->max_abs = part->max_abs > total->max_abs ? part->max_abs : total->max_abs;
    total->error_squares += part->error_squares;
    total->a_squares += part->a_squares;
    total->b_squares += part->b_squares;
    total->products += part->products;
}

static double cosine(const tl_measures *measures) {
    if (measures->max_abs == 0)
        return 1;
    double lengths = sqrt(measures->a_squares) * sqrt(measures->b_squares);
    double cosine = lengths == 0 ? 0 : measures->products / lengths;
    return fabs(cosine) > 1 ? copysign(1, cosine) : cosine;
}

void tl_measures_conclude(const tl_measures *measures, tl_difference *difference) {
    difference->was_compared = true;
    difference->mismatches = measures->mismatches;
    difference->nonfinite_mismatches = measures->nonfinite_mismatches;
    difference->max_abs = measures->max_abs;
    difference->mse = measures->error_squares / (double)tl_max(measures->count, 1);
    difference->snr_db = measures->max_abs == 0
                             ? INFINITY
                             : 10 * (log10(measures->a_squares) - log10(measures->error_squares));
    difference->cosine = cosine(measures);
    if (measures->count == 0 && measures->mismatches > 0)
        difference->max_abs = difference->mse = difference->snr_db = difference->cosine = NAN;
    /* The squares of an F64 can leave the range of a double. */
    if (measures->max_abs > 0 && !isnormal(measures->error_squares))
        difference->snr_db = difference->cosine = NAN;
}
