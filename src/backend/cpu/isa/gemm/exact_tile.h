/* exact_tile.h: adds the leaves of a product's tiles to their integer sums.
 *
 * That must cost little beside the FMAs. So a leaf is held back, and added while the next one is
 * multiplied; and it is added as the bits of leaf + rounder, so that a sum holds its steps plus the
 * rounder's bits once for each leaf, modulo 2^64. */
#ifndef APT_BACKEND_CPU_ISA_GEMM_EXACT_TILE_H
#define APT_BACKEND_CPU_ISA_GEMM_EXACT_TILE_H

#include "backend/cpu/isa/exact/sums.h"
#include "backend/cpu/isa/gemm/gemm.h"

enum { TILE_SIZE = TILE_ROWS * TILE_COLUMNS };

typedef double doubles __attribute__((vector_size(sizeof(vector))));

struct tile_adder {
    float held[TILE_SIZE] __attribute__((aligned(CACHE_LINE)));
    doubles rounder;
    int64_t held_size;      /* TILE_SIZE, or 0 if no leaf is held */
    const uint64_t *before; /* after = before + held is still to be done */
    uint64_t *after;

    struct adder adder;
    /* A leaf is small if its square is below this. Small leaves total under 2^51 steps. */
    float small_square;
    bool has_met_large;
};

INLINE void tile_adder_start(struct tile_adder *tiles, struct adder adder)
{
    float small = adder.bound * 0x1p-11F;

    tiles->rounder = (doubles){0} + ROUNDER * adder.step;
    tiles->held_size = 0;
    tiles->adder = adder;
    tiles->small_square = small * small;
    tiles->has_met_large = false;
}

INLINE uint64_t rounder_bits(const struct tile_adder *tiles)
{
    return (uint64_t)double_bits(tiles->rounder[0]);
}

/* after = before + t's product, whose columns fill so many vectors. Only t's factors and depth
 * count. `after` may be `before`, and is ready after the next call of either function. */
void ISA(tile_adder_add)(struct tile_adder *tiles, const struct tile *t, int64_t vectors,
                         const uint64_t *before, uint64_t *after);
void ISA(tile_adder_flush)(struct tile_adder *tiles);

#endif
