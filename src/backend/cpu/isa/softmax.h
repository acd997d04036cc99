/* softmax.h: the passes over one row of logits, which starts at element `at` of the tensor. */
#ifndef APT_BACKEND_CPU_ISA_SOFTMAX_H
#define APT_BACKEND_CPU_ISA_SOFTMAX_H

#include "backend/cpu/isa/functions.h"
#include "backend/loss.h"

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

INLINE float sum_exponentials(const float *x, int64_t count, float max)
{
    float sums[MOST_LANES] = {0};

    IN_LANES(count, sums[lane] += fast_exp(x[i] - max));
    return lanes_total(sums);
}

/* The sum of exp(logit - max). */
INLINE float row_sum(const struct tensor *logits, int64_t at, int64_t width, float max)
{
    double total = 0;

    for (int64_t first = 0; first < width; first += CHUNK) {
        float spare[CHUNK];
        int64_t count = MIN(CHUNK, width - first);

        total += sum_exponentials(read_floats(logits, at + first, count, spare), count, max);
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

INLINE float row_total(const struct tensor *logits, int64_t at, int64_t width)
{
    double total = 0;

    for (int64_t first = 0; first < width; first += CHUNK) {
        float spare[CHUNK];
        int64_t count = MIN(CHUNK, width - first);

        total += sum_floats(read_floats(logits, at + first, count, spare), count);
    }
    return (float)total;
}

/* All but is_tied, from that maximum. `target` is a column, which may lie outside the row. */
INLINE struct row_scores row_score(const struct tensor *logits, int64_t at, int64_t width,
                                   float max, int64_t target, struct loss_weights weights)
{
    struct row_scores s = {.max = max, .sum = row_sum(logits, at, width, max)};

    if (target >= 0 && target < width) {
        s.picked = element_get(logits->data, logits->dtype, at + target);
        s.is_held = 1;
    }
    if (weights.on_each > 0) {
        s.total = row_total(logits, at, width);
        s.count = (float)width;
    }
    return s;
}

/* `dlogits` may be the logits themselves. */
INLINE void row_differentiate(const struct tensor *logits, int64_t at, int64_t width,
                              struct row_gradient g, const struct tensor *dlogits)
{
    float spare[2][CHUNK];

    for (int64_t first = 0; first < width; first += CHUNK) {
        int64_t count = MIN(CHUNK, width - first);
        const float *x = read_floats(logits, at + first, count, spare[0]);
        float *dx = begin_write(dlogits, at + first, spare[1]);
        bool has_target = g.target >= first && g.target < first + count;
        float picked = has_target && g.softcap > 0
                           ? g.picked * softcap_slope(g.softcap, x[g.target - first])
                           : g.picked;

#pragma omp simd
        for (int64_t v = 0; v < count; v++)
            dx[v] = fused(fast_exp(x[v] - g.max), g.dsum, g.each) *
                    (g.softcap > 0 ? softcap_slope(g.softcap, x[v]) : 1);
        if (has_target)
            dx[g.target - first] += picked;
        end_write(dlogits, at + first, count, dx);
    }
}

#endif
