/* few_rows.c: b is read from memory once, a few of its columns at a time, and each row of a
 * meets those in the first-level cache. A row's result does not depend on the other rows. */
#include "backend/cpu/isa/gemm/gemm.h"

enum { COLUMNS = TILE_VECTORS, ROWS = 4, COLUMNS_AHEAD = 2 * COLUMNS };

/* Columns from `first` on. Past the end of b, the last is repeated. */
struct columns {
    const float *at[COLUMNS];
    int64_t first, count;
};

INLINE float sum_of_lanes(vector x)
{
    float lanes[LANES], sum = 0;

    memcpy(lanes, &x, sizeof x);
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < LANES; i++)
        sum += lanes[i];
    return sum;
}

/* `rows` is a constant. The first rows also fetch later columns. */
INLINE void multiply_rows(const struct product *p, const struct columns *b, int64_t first, int rows)
{
    const float *a = (const float *)p->a.data + first * p->a.stride, *bias = p->bias.data;
    const char *ahead = matrix_at(p->b, 0, b->first + COLUMNS_AHEAD);
    int64_t whole = p->k / LANES * LANES, ahead_step = first ? 0 : COLUMNS * dtype_size(p->b.dtype);
    vector sums[ROWS][COLUMNS] = {0};

    for (int64_t k = 0; k < whole; k += LANES) {
#pragma GCC unroll 4
        for (int j = 0; j < COLUMNS; j++) {
            vector column = *(const vector *)(b->at[j] + k);

            __builtin_prefetch(ahead + (k + j * LANES / COLUMNS) * ahead_step);
#pragma GCC unroll 4
            for (int i = 0; i < rows; i++)
                sums[i][j] =
                    multiply_add(*(const vector *)(a + i * p->a.stride + k), column, sums[i][j]);
        }
    }
#pragma GCC unroll 4
    for (int i = 0; i < rows; i++) {
        const float *addend = matrix_from(p->addend, first + i, b->first).data;
        float *c = (float *)p->c.data + (first + i) * p->c.stride + b->first, totals[COLUMNS];

#pragma GCC unroll 4
        for (int j = 0; j < COLUMNS; j++)
            totals[j] = sum_of_lanes(sums[i][j]);
        for (int64_t j = 0; j < b->count; j++) {
            for (int64_t k = whole; k < p->k; k++)
                totals[j] += a[i * p->a.stride + k] * b->at[j][k];
            c[j] = totals[j] + (bias ? bias[b->first + j] : 0) + (addend ? addend[j] : 0);
        }
    }
}

void ISA(gemm_few_rows)(const struct product *p, float *spare)
{
    const struct tensor whole = {.data = p->b.data, .dtype = p->b.dtype};

    for (struct columns b = {.first = 0}; b.first < p->n; b.first += COLUMNS) {
        int64_t i = 0;

        b.count = MIN(COLUMNS, p->n - b.first);
        for (int j = 0; j < COLUMNS; j++)
            b.at[j] = read_floats(&whole, (b.first + MIN(j, b.count - 1)) * p->b.stride, p->k,
                                  spare + j * p->k);
        for (; i + ROWS <= p->m; i += ROWS)
            multiply_rows(p, &b, i, ROWS);
        for (; i < p->m; i++)
            multiply_rows(p, &b, i, 1);
    }
}
