/* lanes.h: sums along a row, in an order that does not depend on the width of a vector. Term i is
 * added to lane i % MOST_LANES, and the lanes are then added as a tree. */
#ifndef APT_BACKEND_CPU_ISA_LANES_H
#define APT_BACKEND_CPU_ISA_LANES_H

#include "backend/cpu/isa/isa.h"

/* Runs the statements for each `i` below the count, with its `lane`. */
#define IN_LANES(count, ...)                                                              \
    do {                                                                                  \
        const int64_t whole_ = (count) / MOST_LANES * MOST_LANES, rest_ = (count)-whole_; \
                                                                                          \
        for (int64_t first_ = 0; first_ < whole_; first_ += MOST_LANES)                   \
            LANES_FROM(first_, MOST_LANES, __VA_ARGS__)                                   \
        LANES_FROM(whole_, rest_, __VA_ARGS__)                                            \
    } while (0)

#define LANES_FROM(first, count, ...)                                      \
    {                                                                      \
        _Pragma("omp simd") for (int64_t lane = 0; lane < (count); lane++) \
        {                                                                  \
            const int64_t i = (first) + lane;                              \
            __VA_ARGS__;                                                   \
        }                                                                  \
    }

INLINE float lanes_total(const float lanes[MOST_LANES])
{
    typedef float quad __attribute__((vector_size(4 * sizeof(float)), aligned(4), may_alias));
    const quad *quads = (const quad *)lanes;
    quad sum = (quads[0] + quads[2]) + (quads[1] + quads[3]);

    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

INLINE float sum_floats(const float *x, int64_t count)
{
    float sums[MOST_LANES] = {0};

    IN_LANES(count, sums[lane] += x[i]);
    return lanes_total(sums);
}

INLINE float dot_floats(const float *a, const float *b, int64_t count)
{
    float sums[MOST_LANES] = {0};

    IN_LANES(count, sums[lane] = fused(a[i], b[i], sums[lane]));
    return lanes_total(sums);
}

#endif
