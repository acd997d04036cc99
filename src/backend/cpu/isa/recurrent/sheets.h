/* sheets.h: small fp32 matrices in a thread's cache, and their products.
 *
 * A sheet has spare rows and columns up to whole tiles. They hold garbage, which reaches no result,
 * since every sum runs over exactly its own depth. */
#ifndef APT_BACKEND_CPU_ISA_RECURRENT_SHEETS_H
#define APT_BACKEND_CPU_ISA_RECURRENT_SHEETS_H

#include "backend/carving.h"
#include "backend/cpu/isa/lanes.h"

/* Element (i, j) is at i * pitch + j * step. Only a product's first factor may have a step. */
struct sheet {
    float *at;
    int64_t rows, columns, pitch, step;
};

struct sheet ISA(take_sheet)(struct carving *room, int64_t rows, int64_t columns);

INLINE float *sheet_row(struct sheet s, int64_t row)
{
    return s.at + row * s.pitch;
}

INLINE struct sheet sheet_part(struct sheet s, int64_t rows, int64_t columns)
{
    s.rows = rows;
    s.columns = columns;
    return s;
}

/* A view, for a product's first factor. */
INLINE struct sheet sheet_transposed(struct sheet s)
{
    return (struct sheet){
        .at = s.at, .rows = s.columns, .columns = s.rows, .pitch = s.step, .step = s.pitch};
}

enum product_flags {
    OVERWRITES = 0,
    ADDS = 1,
    LOWER_FACTOR = 2, /* a is 0 above its diagonal */
    UPPER_FACTOR = 4, /* or below it */
    LOWER_RESULT = 8, /* c is not wanted above its diagonal */
};

/* c (+)= a b. The sizes are a's and b's. */
void ISA(multiply_sheets)(struct sheet c, struct sheet a, struct sheet b, unsigned flags);
/* Solves x = b + a x in place, where a is 0 on its diagonal, and as LOWER_FACTOR or UPPER_FACTOR
 * says. */
void ISA(solve_sheets)(struct sheet a, struct sheet x, unsigned flags);
/* Gives the part of `to` that it fills. */
struct sheet ISA(transpose_sheet)(struct sheet to, struct sheet from);

/* `to` may be x. */
INLINE void scale_floats(float *to, const float *x, float factor, int64_t count)
{
#pragma omp simd
    for (int64_t n = 0; n < count; n++)
        to[n] = x[n] * factor;
}

INLINE void add_scaled(float *sums, const float *x, float factor, int64_t count)
{
#pragma omp simd
    for (int64_t n = 0; n < count; n++)
        sums[n] = fused(x[n], factor, sums[n]);
}

/* Each row by its own factor. `to` may be x. */
INLINE void scale_rows(struct sheet to, struct sheet x, const float *factors)
{
    for (int64_t i = 0; i < x.rows; i++)
        scale_floats(sheet_row(to, i), sheet_row(x, i), factors[i], x.columns);
}

INLINE void scale_sheet(struct sheet x, float factor)
{
    for (int64_t i = 0; i < x.rows; i++)
        scale_floats(sheet_row(x, i), sheet_row(x, i), factor, x.columns);
}

INLINE void clear_sheet(struct sheet x)
{
    zero_floats(x.at, x.rows * x.pitch);
}

#endif
