/* pieces.c: cuts an operand's numbers into pieces, and lays those out in registers. */
#include "backend/cpu/isa/amx/pieces.h"

#include <immintrin.h>

#include "backend/cpu/isa/transpose.h"

typedef uint32_t words __attribute__((vector_size(sizeof(vector)), aligned(4), may_alias));

static const uint32_t UPPER_HALF = 0xffff0000, HALF_OF_LAST_PLACE = 0x8000;

/* As it lies in memory. */
struct operand {
    struct matrix m;
    int64_t rows, columns;
    bool depth_is_along; /* a row; or else it runs down the rows */
};

INLINE int64_t band_rows(const struct operand *x)
{
    return x->depth_is_along ? LANES : STEP;
}

/* LANES elements of a row, with zeros for those that do not exist. */
INLINE vector load(const struct operand *x, enum dtype dtype, bool is_inside, int64_t row,
                   int64_t column)
{
    int64_t count = is_inside ? LANES : row < x->rows ? MIN(x->columns - column, LANES) : 0;

    if (count <= 0)
        return (vector){0};

    const void *at = element_at(x->m.data, dtype, row * x->m.stride + column);
    __mmask16 present = (__mmask16)((1U << count) - 1);
    if (dtype == DTYPE_F32)
        return _mm512_maskz_loadu_ps(present, at);

    __m256i halves = _mm256_maskz_loadu_epi16(present, at);
    if (dtype == DTYPE_F16)
        return _mm512_cvtph_ps(halves);
    return (vector)((words)_mm512_cvtepu16_epi32(halves) << 16);
}

/* Takes the next piece off x, into the upper halves of words. The first is cut off, so that it
 * cannot overflow. The second is rounded, so that the third has either sign, and the terms
 * that a product leaves out have no bias. What remains is the last. */
INLINE words take_piece(vector *x, int piece)
{
    words taken = ((words)*x + (piece == 1 ? HALF_OF_LAST_PLACE : 0)) & UPPER_HALF;

    *x -= (vector)taken;
    return taken;
}

/* Where packing will be in a while: further along this band of rows, or else in the next. A band
 * has more rows than the processor's own prefetcher follows. */
INLINE const void *packed_later(const struct operand *x, enum dtype dtype, int64_t row,
                                int64_t column)
{
    column += RUN_BYTES / dtype_size(dtype);
    if (column >= x->columns) {
        column = (column - x->columns) % x->columns;
        row += band_rows(x);
    }
    return element_at(x->m.data, dtype, row * x->m.stride + column);
}

/* One register of each piece, from element (row, column) on. */
INLINE void pack_registers(const struct operand *x, enum dtype dtype, bool is_inside, int64_t row,
                           int64_t column, float *out)
{
    int64_t down = x->depth_is_along ? 0 : LANES, across = LANES - down;
    const void *later = packed_later(x, dtype, row, column);

#pragma GCC unroll 4
    for (int64_t i = 0; i < LANES; i++) {
        vector low = load(x, dtype, is_inside, row + i, column);
        vector high = load(x, dtype, is_inside, row + down + i, column + across);

        __builtin_prefetch(element_at(later, dtype, i * x->m.stride), 0, 2);
        __builtin_prefetch(element_at(later, dtype, (i + down) * x->m.stride + across), 0, 2);
#pragma GCC unroll 3
        for (int piece = 0; piece < pieces_of(dtype); piece++)
            ((words *)(out + (int64_t)piece * PIECE_WORDS))[i] =
                take_piece(&low, piece) >> 16 | take_piece(&high, piece);
    }
}

static void transpose_register(vector *rows)
{
    vector square[LANES];

#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        square[i] = rows[i];
    transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        rows[i] = square[i];
}

/* Band by band of rows, so that memory is read in long runs. */
INLINE void pack_as(const struct operand x, enum dtype dtype, float *panels)
{
    int64_t height = band_rows(&x), width = x.depth_is_along ? STEP : LANES;
    int64_t panel = panel_words(dtype, x.depth_is_along ? x.columns : x.rows);

    for (int64_t row = 0; row < round_up(x.rows, PANEL); row += height)
        for (int64_t column = 0; column < round_up(x.columns, PANEL); column += width) {
            int64_t k = x.depth_is_along ? column : row, lane = x.depth_is_along ? row : column;
            float *out = panels + lane / PANEL * panel + panel_words(dtype, k) +
                         lane % PANEL / LANES * REGISTER_WORDS;

            if (row + height <= x.rows && column + width <= x.columns)
                pack_registers(&x, dtype, true, row, column, out);
            else
                pack_registers(&x, dtype, false, row, column, out);
            for (int64_t piece = 0; x.m.transposed && piece < pieces_of(dtype); piece++)
                transpose_register((vector *)(out + piece * PIECE_WORDS));
        }
}

static void pack(struct matrix m, int64_t rows, int64_t columns, bool depth_is_along, float *panels)
{
    const struct operand x = {.m = m,
                              .rows = m.transposed ? columns : rows,
                              .columns = m.transposed ? rows : columns,
                              .depth_is_along = depth_is_along != m.transposed};

    if (m.dtype == DTYPE_F32)
        pack_as(x, DTYPE_F32, panels);
    else if (m.dtype == DTYPE_BF16)
        pack_as(x, DTYPE_BF16, panels);
    else
        pack_as(x, DTYPE_F16, panels);
}

void amx_pack_a(const struct product *p, float *panels)
{
    pack(p->a, p->m, p->k, true, panels);
}

void amx_pack_b(const struct product *p, float *panels)
{
    pack(p->b, p->k, p->n, false, panels);
}
