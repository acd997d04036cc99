/* sums.h: backend/exact.h's arithmetic on runs of numbers. AVX2 converts neither to 64-bit integers
 * nor from them, so both ways go through the bits of doubles. */
#ifndef APT_BACKEND_CPU_ISA_EXACT_SUMS_H
#define APT_BACKEND_CPU_ISA_EXACT_SUMS_H

#include "backend/cpu/isa/isa.h"
#include "backend/exact.h"

enum { SUM_FLOATS = sizeof(int64_t) / sizeof(float) }; /* of room, for a sum of either type */

/* Adding this leaves a number below 2^51, rounded to a whole one, in a double's low bits. */
static const double ROUNDER = 0x1.8p52;

INLINE int64_t double_bits(double x)
{
    int64_t bits;

    memcpy(&bits, &x, sizeof bits);
    return bits;
}

INLINE double bits_double(uint64_t bits)
{
    double x;

    memcpy(&x, &bits, sizeof x);
    return x;
}

/* NaN is not. */
INLINE bool all_below(const float *x, int64_t count, float limit)
{
    int32_t largest = (int32_t)float_bits(limit) - 1, margins = 0;

    for (int64_t i = 0; i < count; i++)
        margins |= largest - (int32_t)(float_bits(x[i]) & INT32_MAX);
    return margins >= 0;
}

/* The sums are in steps. */
INLINE void add_leaves(const struct adder *adder, int64_t *sums, const float *leaves, int64_t count)
{
    const double rounder = ROUNDER * adder->step;

    if (!all_below(leaves, count, MIN(adder->bound, (float)(0x1p51 * adder->step)))) {
        for (int64_t i = 0; i < count; i++)
            sums[i] += exact_leaf(adder, leaves[i]);
        return;
    }
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        sums[i] += double_bits(leaves[i] + rounder) - double_bits(rounder);
}

/* Each is (float)((double)sum * step), from its two halves. */
INLINE void round_exact(const int64_t *sums, int64_t count, double step, float *to)
{
    const uint64_t above_low = (uint64_t)double_bits(0x1p52 * step);
    const uint64_t above_high = (uint64_t)double_bits(0x1p84 * step) | 0x80000000;
    const double offset = (0x1p84 + 0x1p63 + 0x1p52) * step;

#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        uint64_t sum = (uint64_t)sums[i];

        to[i] = (float)(bits_double(sum >> 32 ^ above_high) - offset +
                        bits_double((sum & UINT32_MAX) | above_low));
    }
}

INLINE void add_integers(int64_t *sums, const int64_t *x, int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        sums[i] += x[i];
}

/* In these three the sums are fp32 or exact, so that one kernel serves with train.exact and
 * without. */
INLINE void add_terms(const struct adder *adder, void *sums, const float *terms, int64_t count)
{
    if (adder_is_exact(adder))
        add_leaves(adder, sums, terms, count);
    else
        add_floats(sums, terms, count);
}

INLINE void add_sums(enum dtype dtype, void *sums, const void *others, int64_t count)
{
    if (dtype == DTYPE_EXACT)
        add_integers(sums, others, count);
    else
        add_floats(sums, others, count);
}

INLINE void zero_sums(enum dtype dtype, void *sums, int64_t count)
{
    memset(sums, 0, (size_t)(count * dtype_size(dtype)));
}

/* out = a + b, or a if b is NULL. out may be either. */
void ISA(add_exact_tensors)(const struct backend *backend, const struct tensor *out,
                            const struct tensor *a, const struct tensor *b);
/* As struct backend has it. */
void ISA(add_exact_squares)(const struct backend *backend, const float *x, int64_t count,
                            double step, double *digits);

#endif
