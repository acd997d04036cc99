/* exact_tile.c: tile.h's loop, with a row of the held leaf added after each run of FMAs. */
#include "backend/cpu/isa/gemm/exact_tile.h"

#ifdef BUILD_NEON
#include <arm_neon.h>
#endif

typedef uint64_t integers __attribute__((vector_size(sizeof(vector)), aligned(8), may_alias));

/* Of half a vector. Written so, it is one instruction that reads from memory. */
INLINE doubles widened(const float *x)
{
#ifdef BUILD_NEON
    return vcvt_f64_f32(vld1_f32(x));
#else
    typedef float half __attribute__((vector_size(sizeof(vector) / 2), may_alias));
    const half narrow = *(const half *)x;
    doubles wide = {0};

#pragma GCC unroll 8
    for (int i = 0; i < LANES / 2; i++)
        wide[i] = narrow[i];
    return wide;
#endif
}

INLINE void add_held_row(const struct tile_adder *tiles, int64_t first)
{
    const uint64_t *before = tiles->before + first;
    uint64_t *after = tiles->after + first;

#pragma GCC unroll 8
    for (int j = 0; j < TILE_COLUMNS; j += LANES / 2)
        *(integers *)(after + j) = *(const integers *)(before + j) +
                                   (integers)(widened(tiles->held + first + j) + tiles->rounder);
}

/* Holds the product in place of the leaf before. Gives sums of its squares: they bound it, and pass
 * NaN on, for one instruction a vector. */
INLINE vector multiply_and_hold(struct tile_adder *tiles, struct tile t, int vectors)
{
    vector sums[TILE_ROWS][TILE_VECTORS] = {0}, squares[TILE_VECTORS] = {0};
    int64_t k = 0, added = 0;

    for (; k + DEPTH_UNROLLED <= t.depth; k += DEPTH_UNROLLED) {
#pragma GCC unroll 8
        for (int step = 0; step < DEPTH_UNROLLED; step++)
            add_outer_product(&t, k + step, vectors, false, sums);
        if (added < tiles->held_size) {
            add_held_row(tiles, added);
            added += TILE_COLUMNS;
        }
    }
    for (; k < t.depth; k++)
        add_outer_product(&t, k, vectors, false, sums);
    for (; added < tiles->held_size; added += TILE_COLUMNS)
        add_held_row(tiles, added);
#pragma GCC unroll 6
    for (int i = 0; i < TILE_ROWS; i++)
#pragma GCC unroll 4
        for (int j = 0; j < TILE_VECTORS; j++) {
            ((vector *)tiles->held)[i * TILE_VECTORS + j] = sums[i][j];
            squares[j] = multiply_add(sums[i][j], sums[i][j], squares[j]);
        }
    for (int j = 1; j < TILE_VECTORS; j++)
        squares[0] += squares[j];
    return squares[0];
}

INLINE vector multiply_group_rows(struct tile_adder *tiles, const struct tile *factors,
                                  int64_t a_row, int64_t a_step, int vectors)
{
    return multiply_and_hold(tiles,
                             (struct tile){.depth = factors->depth,
                                           .a = factors->a,
                                           .a_row = a_row,
                                           .a_step = a_step,
                                           .b = factors->b,
                                           .b_step = TILE_COLUMNS},
                             vectors);
}

/* A copy of the loop for each layout of a group, with constant strides. Inlined together, they
 * would run out of registers. */
__attribute__((noinline)) static vector multiply_rows(struct tile_adder *tiles,
                                                      const struct tile *t)
{
    return multiply_group_rows(tiles, t, t->a_row, 1, TILE_VECTORS);
}

__attribute__((noinline)) static vector multiply_strip(struct tile_adder *tiles,
                                                       const struct tile *t)
{
    return multiply_group_rows(tiles, t, 1, STRIP_ROWS, TILE_VECTORS);
}

__attribute__((noinline)) static vector multiply_narrow(struct tile_adder *tiles,
                                                        const struct tile *t)
{
    return multiply_group_rows(tiles, t, t->a_row, t->a_step, 1);
}

/* One that may be large, out of range or NaN. */
__attribute__((noinline)) static void add_held_at_once(struct tile_adder *tiles)
{
    int64_t steps[TILE_SIZE] = {0};

    add_leaves(&tiles->adder, steps, tiles->held, TILE_SIZE);
    for (int i = 0; i < TILE_SIZE; i++)
        tiles->after[i] = tiles->before[i] + (uint64_t)steps[i] + rounder_bits(tiles);
    tiles->held_size = 0;
    tiles->has_met_large = true;
}

void ISA(tile_adder_add)(struct tile_adder *tiles, const struct tile *t, int64_t vectors,
                         const uint64_t *before, uint64_t *after)
{
    vector squares = vectors == 1     ? multiply_narrow(tiles, t)
                     : t->a_step == 1 ? multiply_rows(tiles, t)
                                      : multiply_strip(tiles, t);

    tiles->held_size = TILE_SIZE;
    tiles->before = before;
    tiles->after = after;
    if (!all_below((const float *)&squares, LANES, tiles->small_square))
        add_held_at_once(tiles);
}

void ISA(tile_adder_flush)(struct tile_adder *tiles)
{
    for (int64_t first = 0; first < tiles->held_size; first += TILE_COLUMNS)
        add_held_row(tiles, first);
    tiles->held_size = 0;
}
