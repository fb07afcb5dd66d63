#include "memory/copy.h"

#include <stdint.h>
#include <string.h>

#include "base/arithmetic.h"

#ifdef __x86_64__
#include <emmintrin.h>

#define LINE 64
#define WORTH_A_FENCE (16 * TL_KIB)

void tl_copy_non_temporal(unsigned char *to, const unsigned char *from, size_t size) {
    bool overlap = (uintptr_t)to - (uintptr_t)from < size || (uintptr_t)from - (uintptr_t)to < size;
    if (size < WORTH_A_FENCE || overlap) {
        memmove(to, from, size);
        return;
    }
    size_t head = -(uintptr_t)to % LINE;
    size_t tail = head + tl_round_down(size - head, LINE);
    memcpy(to, from, head);
    for (size_t line = head; line < tail; line += LINE)
#pragma GCC unroll 4
        for (size_t at = line; at < line + LINE; at += sizeof(__m128i))
            _mm_stream_si128((void *)(to + at), _mm_loadu_si128((const void *)(from + at)));
    memcpy(to + tail, from + tail, size - tail);
    _mm_sfence();
}
#else
/* Arm's cores notice a run of whole lines by themselves. */
void tl_copy_non_temporal(unsigned char *to, const unsigned char *from, size_t size) {
    memmove(to, from, size);
}
#endif
