/* softmax.h: the passes over one row of logits, which starts at element `at` of the tensor. */
#ifndef APT_BACKEND_CPU_ISA_SOFTMAX_H
#define APT_BACKEND_CPU_ISA_SOFTMAX_H

#include "backend/cpu/isa/functions.h"

INLINE float row_max(const struct tensor *logits, int64_t at, int64_t width)
{
    float max = -INFINITY, spare[CHUNK];

    for (int64_t first = 0; first < width; first += CHUNK) {
        int64_t count = MIN(CHUNK, width - first);
        const float *x = read_floats(logits, at + first, count, spare);

#pragma omp simd reduction(max : max)
        for (int64_t v = 0; v < count; v++)
            max = x[v] > max ? x[v] : max;
    }
    return max;
}

/* The sum of exp(logit - max). */
INLINE float row_sum(const struct tensor *logits, int64_t at, int64_t width, float max)
{
    double total = 0;

    for (int64_t first = 0; first < width; first += CHUNK) {
        float sum = 0, spare[CHUNK];
        int64_t count = MIN(CHUNK, width - first);
        const float *x = read_floats(logits, at + first, count, spare);

#pragma omp simd reduction(+ : sum)
        for (int64_t v = 0; v < count; v++)
            sum += fast_exp(x[v] - max);
        total += sum;
    }
    return (float)total;
}

/* Whether any of the first `count` logits is the maximum. */
INLINE bool row_reaches(const struct tensor *logits, int64_t at, int64_t count, float max)
{
    int found = 0;

    for (int64_t first = 0; first < count && !found; first += CHUNK) {
        float spare[CHUNK];
        int64_t length = MIN(CHUNK, count - first);
        const float *x = read_floats(logits, at + first, length, spare);

#pragma omp simd reduction(| : found)
        for (int64_t v = 0; v < length; v++)
            found |= x[v] == max;
    }
    return found;
}

struct row_gradient {
    float max, dsum, dpicked;
    int64_t target; /* a column; outside the row if another rank holds that logit */
};

/* `dlogits` may be the logits themselves. */
INLINE void row_differentiate(const struct tensor *logits, int64_t at, int64_t width,
                              struct row_gradient g, const struct tensor *dlogits)
{
    float spare[2][CHUNK];

    for (int64_t first = 0; first < width; first += CHUNK) {
        int64_t count = MIN(CHUNK, width - first);
        const float *x = read_floats(logits, at + first, count, spare[0]);
        float *dx = begin_write(dlogits, at + first, spare[1]);

#pragma omp simd
        for (int64_t v = 0; v < count; v++)
            dx[v] = fast_exp(x[v] - g.max) * g.dsum;
        if (g.target >= first && g.target < first + count)
            dx[g.target - first] += g.dpicked;
        end_write(dlogits, at + first, count, dx);
    }
}

#endif
