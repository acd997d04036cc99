/* words.h: what a lane multiplies at a time. A word is a float, or a pair of bf16 numbers that are
 * neighbours along the product's depth, which doubles the work of an instruction. Both kinds are
 * moved as floats. */
#ifndef APT_BACKEND_CPU_ISA_WORDS_H
#define APT_BACKEND_CPU_ISA_WORDS_H

#include "backend/cpu/isa/isa.h"

enum { HAS_PAIRS = LANES == 16 }; /* AVX-512 BF16 extends that instruction set alone */

INLINE bool multiplies_in_pairs(const struct cpu_state *state, enum dtype a, enum dtype b)
{
    return HAS_PAIRS && state->bf16_pairs && a == DTYPE_BF16 && b == DTYPE_BF16;
}

INLINE int64_t word_count(int64_t depth, bool in_pairs)
{
    return in_pairs ? (depth + 1) / 2 : depth;
}

/* Of `count` elements, where the depth runs along memory. Pairs are made of fp32 or bf16. */
INLINE void words_along(const void *from, enum dtype dtype, int64_t count, bool in_pairs, float *to)
{
    if (!in_pairs) {
        ISA(widen)(from, dtype, count, to);
        return;
    }
    if (count % 2 == 1)
        to[count / 2] = 0;
    if (dtype == DTYPE_F32)
        ISA(narrow)(from, count, DTYPE_BF16, to);
    else
        memcpy(to, from, (size_t)count * sizeof(uint16_t));
}

/* Word `index` of `count` columns, where the depth runs across the rows of m in memory. */
INLINE void words_across(struct matrix m, int64_t depth, int64_t index, int64_t count,
                         bool in_pairs, float *to)
{
    if (!in_pairs) {
        ISA(widen)(element_at(m.data, m.dtype, index * m.stride), m.dtype, count, to);
        return;
    }

    int64_t low = 2 * index * m.stride, high = MIN(2 * index + 1, depth - 1) * m.stride;
    uint32_t kept = 2 * index + 1 < depth ? UINT32_MAX : UINT16_MAX; /* an odd depth ends in 0 */
    const uint16_t *halves = m.data;
    const float *floats = m.data;

    if (m.dtype == DTYPE_BF16) {
#pragma omp simd
        for (int64_t j = 0; j < count; j++)
            to[j] = bits_float((halves[low + j] | (uint32_t)halves[high + j] << 16) & kept);
    } else {
#pragma omp simd
        for (int64_t j = 0; j < count; j++)
            to[j] = bits_float(
                (bf16_round(floats[low + j]) | (uint32_t)bf16_round(floats[high + j]) << 16) &
                kept);
    }
}

/* The sum of its numbers. */
INLINE float word_sum(float word, bool in_pairs)
{
    uint32_t bits = float_bits(word);

    return in_pairs ? bits_float(bits << 16) + bits_float(bits >> 16 << 16) : word;
}

#endif
