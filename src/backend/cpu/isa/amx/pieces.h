/* pieces.h: operands as AMX reads them.
 *
 * AMX multiplies only bf16 numbers, which have 8 bits, and adds in fp32. An fp32 number is exactly
 * the sum of three such pieces, and an fp16 number of two. There are two limits: below 2^-103 the
 * last pieces may be subnormal, and are then zeros; and an infinity's are NaN. */
#ifndef APT_BACKEND_CPU_ISA_AMX_PIECES_H
#define APT_BACKEND_CPU_ISA_AMX_PIECES_H

#include "backend/cpu/isa/tile.h"

/* A register holds LANES rows of a, or columns of b, for a step of the depth. Each of its words
 * pairs place k with k + LANES, which takes no shuffle and is as good as any order. */
enum {
    MOST_PIECES = 3,
    STEP = 2 * LANES,
    REGISTER_WORDS = LANES * LANES,
    PANEL = 2 * LANES, /* rows of a, or columns of b: those of two registers */
    PIECE_WORDS = 2 * REGISTER_WORDS,
};

INLINE int pieces_of(enum dtype dtype)
{
    return dtype == DTYPE_BF16 ? 1 : dtype == DTYPE_F16 ? 2 : MOST_PIECES;
}

INLINE int64_t panel_words(enum dtype dtype, int64_t depth)
{
    return ceil_div(depth, STEP) * pieces_of(dtype) * PIECE_WORDS;
}

/* Both write [panel][step][piece][2] registers, padded with zeros. The largest piece is first. */
void amx_pack_a(const struct product *p, float *panels);
void amx_pack_b(const struct product *p, float *panels);

#endif
