/* gemm.h: threads.c shares a product out in rectangles, blocks.c cuts each into blocks, and
 * group.c multiplies a block by a few rows at a time. */
#ifndef APT_BACKEND_CPU_ISA_GEMM_GEMM_H
#define APT_BACKEND_CPU_ISA_GEMM_GEMM_H

#include "backend/cpu/isa/gemm/lookahead.h"

enum {
    BLOCK_WORDS = 256,          /* of depth; the same for every cache, since it orders the sums */
    GROUP_ROWS = 8 * TILE_ROWS, /* whole cache lines of a transposed a */
};

struct rectangle {
    struct range rows, columns;
};

/* Computes one rectangle of c, which may be empty. An element is summed in the same order whatever
 * rectangle it is in. */
void ISA(gemm_part)(const struct cpu_state *state, const struct product *p,
                    struct rectangle rectangle, float *workspace);
/* How many columns of b it packs at a time. It goes through a once for each such block. */
int64_t ISA(gemm_block_columns)(const struct cpu_state *state);

/* Rows of a, up to a whole tile: word k of row i is at i * row + k * step. */
struct group {
    const float *data;
    int64_t row, step;
    bool in_pairs;
};

/* In these two, p has at most GROUP_ROWS rows and BLOCK_WORDS words, and `spare` has room for them.
 * Its c, bias and addend are fp32. */
struct group ISA(group_of)(const struct product *p, bool in_pairs, float *spare);
void ISA(multiply_group)(const struct product *p, struct group a, const float *panels,
                         struct lookaheads *ahead);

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
