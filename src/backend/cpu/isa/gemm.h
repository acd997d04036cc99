/* gemm.h: between gemm_threads.c, which shares a product out, and gemm.c, which does the parts. */
#ifndef APT_BACKEND_CPU_ISA_GEMM_H
#define APT_BACKEND_CPU_ISA_GEMM_H

#include "backend/cpu/isa/tile.h"

struct rectangle {
    struct range rows, columns;
};

/* Computes one rectangle of c, which may be empty. An element is summed in the same order whatever
 * rectangle it is in. */
void ISA(gemm_part)(const struct cpu_state *state, const struct product *p,
                    struct rectangle rectangle, float *workspace);
/* How many columns of b it packs at a time. It goes through a once for each such block. */
int64_t ISA(gemm_block_columns)(const struct cpu_state *state);

/* As dot products, with nothing packed. b is transposed, and all else is fp32 and not. `spare` has
 * room for TILE_VECTORS columns of b. */
void ISA(gemm_few_rows)(const struct product *p, float *spare);

/* Piece `index` of `parts`, in whole tiles. */
INLINE struct range piece_in_tiles(int64_t total, int64_t tile, int64_t parts, int64_t index)
{
    struct range tiles = even_piece(ceil_div(total, tile), parts, index);

    return (struct range){MIN(tiles.begin * tile, total), MIN(tiles.end * tile, total)};
}

INLINE bool reads_a_in_place(const struct product *p)
{
    return p->a.dtype == DTYPE_F32 && !p->a.transposed;
}

#endif
