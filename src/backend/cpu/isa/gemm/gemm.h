/* gemm.h: threads.c shares a product out in rectangles, blocks.c cuts each into blocks, and
 * an engine multiplies a block by a few rows at a time. */
#ifndef APT_BACKEND_CPU_ISA_GEMM_GEMM_H
#define APT_BACKEND_CPU_ISA_GEMM_GEMM_H

#include "backend/cpu/isa/gemm/engine.h"

/* Wide tiles go across a group, and each row of them reads all of b's block, which must fit the
 * second-level cache. Narrow ones would spend too long between tiles on so small a block. They go
 * down the group, so that a panel of b is read once, and the block may lie in the third level. */
enum {
    GOES_DOWN = TILE_COLUMNS <= 16,
    /* Of depth; the same for every cache, since it orders the sums. */
    BLOCK_WORDS = GOES_DOWN ? 512 : 256,
    GROUP_ROWS = 8 * TILE_ROWS,                      /* whole cache lines of a transposed a */
    STRIP_ROWS = GOES_DOWN ? TILE_ROWS : GROUP_ROWS, /* packed together, if a is transposed */
    SPAN_COLUMNS = 256, /* of a group's results: an epilogue follows before they leave the cache */
};

struct rectangle {
    struct range rows, columns;
};

/* Computes one rectangle of c, which may be empty. An element is summed in the same order whatever
 * rectangle it is in. */
void ISA(gemm_part)(const struct cpu_state *state, const struct product *p,
                    struct rectangle rectangle, float *workspace);
/* The same under train.exact. Each leaf of the depth is one chain of FMAs. c and the addend may be
 * exact; what is not is added once the sum is rounded. A bias is fp32. */
void ISA(exact_gemm_part)(const struct call *call, const struct product *p,
                          struct rectangle rectangle, float *workspace);

/* The vector engine's pack_group. p has at most GROUP_ROWS rows. */
struct group ISA(group_of)(const struct product *p, bool in_pairs, float *spare, float *row_sums);

/* Of a group and a panel. The group's two layouts get their own copies of the loop, with constant
 * strides. */
INLINE void multiply_whole_tile(struct tile t, int64_t vectors)
{
    t.b_step = TILE_COLUMNS;
    if (t.a_step == 1) {
        t.a_step = 1;
        multiply_vectors(&t, vectors);
    } else {
        t.a_row = 1;
        t.a_step = STRIP_ROWS;
        multiply_vectors(&t, vectors);
    }
}

/* As dot products, with nothing packed. b is transposed, and all else is fp32 and not. `spare` has
 * room for TILE_VECTORS columns of b. */
void ISA(gemm_few_rows)(const struct product *p, float *spare);

/* Piece `index` of `parts`, in whole tiles. */
INLINE struct range piece_in_tiles(int64_t total, int64_t tile, int64_t parts, int64_t index)
{
    struct range tiles = even_piece(ceil_div(total, tile), parts, index);

    return (struct range){MIN(tiles.begin * tile, total), MIN(tiles.end * tile, total)};
}

INLINE struct range piece_of_range(struct range range, int64_t tile, int64_t parts, int64_t index)
{
    struct range piece = piece_in_tiles(range_size(range), tile, parts, index);

    return (struct range){range.begin + piece.begin, range.begin + piece.end};
}

/* Runs any epilogue on that finished part of c. */
INLINE void follow_c(const struct product *p, struct range rows, struct range columns)
{
    if (!p->epilogue || !p->epilogue->on_c)
        return;
    for (int64_t i = rows.begin; i < rows.end; i++)
        for (int64_t j = columns.begin; j < columns.end; j += CHUNK)
            p->epilogue->on_c(p->epilogue->call, i * p->c.stride + j, MIN(CHUNK, columns.end - j));
}

INLINE bool reads_a_in_place(const struct product *p)
{
    return p->a.dtype == DTYPE_F32 && !p->a.transposed;
}

#endif
