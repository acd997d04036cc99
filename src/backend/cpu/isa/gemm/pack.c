/* pack.c: lays a product's right operand out in the order in which tiles read it. */
#include "backend/cpu/isa/transpose.h"

enum { PREFETCHED_ROW = 8, TRANSPOSED_WORDS = 256 };

static void pack_straight(struct matrix b, int64_t depth, int64_t columns, bool in_pairs,
                          float *panels)
{
    int64_t words = word_count(depth, in_pairs), rows_in_word = 1 + in_pairs;
    float spare[CHUNK];

    for (int64_t first = 0; first < columns; first += CHUNK) {
        int64_t count = MIN(CHUNK, columns - first), whole = count / TILE_COLUMNS * TILE_COLUMNS;
        struct matrix part = matrix_from(b, 0, first);

        for (int64_t k = 0; k < words; k++) {
            const float *row = b.dtype == DTYPE_F32 ? matrix_at(part, k, 0) : spare;
            float *out = panels + first * words + k * TILE_COLUMNS;

            for (int64_t i = k * rows_in_word; i < (k + 1) * rows_in_word; i++)
                prefetch(part.data, b.dtype, (i + PREFETCHED_ROW) * b.stride, count);
            if (row == spare)
                words_across(part, depth, k, count, in_pairs, spare);
            for (int64_t j = 0; j < whole; j += TILE_COLUMNS)
                for (int v = 0; v < TILE_VECTORS; v++)
                    ((vector *)(out + j * words))[v] = ((const vector *)(row + j))[v];
            for (int64_t j = 0; whole < count && j < TILE_COLUMNS; j++)
                out[whole * words + j] = whole + j < count ? row[whole + j] : 0;
        }
    }
}

/* out[k][j] = rows[j][k]. */
static void transpose_rows(const float *const rows[LANES], int64_t count, float *out)
{
    int64_t k = 0;

    for (; k + LANES <= count; k += LANES) {
        vector square[LANES];

#pragma GCC unroll 16
        for (int j = 0; j < LANES; j++)
            square[j] = *(const vector *)(rows[j] + k);
        transpose(square);
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            *(vector *)(out + (k + i) * TILE_COLUMNS) = square[i];
    }
    for (; k < count; k++)
        for (int j = 0; j < LANES; j++)
            out[k * TILE_COLUMNS + j] = rows[j][k];
}

static void pack_transposed(struct matrix b, int64_t depth, int64_t columns, bool in_pairs,
                            float *panels)
{
    static const float zeros[TRANSPOSED_WORDS];
    float spare[LANES][TRANSPOSED_WORDS] __attribute__((aligned(CACHE_LINE)));
    int64_t words = word_count(depth, in_pairs), at_once = (int64_t)TRANSPOSED_WORDS << in_pairs;

    for (int64_t j = 0; j < round_up(columns, TILE_COLUMNS); j += LANES) {
        float *out = panels + j / TILE_COLUMNS * TILE_COLUMNS * words + j % TILE_COLUMNS;

        for (int64_t k = 0; k < depth; k += at_once) {
            int64_t count = MIN(at_once, depth - k);
            const float *rows[LANES];

            for (int i = 0; i < LANES; i++) {
                const void *row = j + i < columns ? matrix_at(b, k, j + i) : NULL;

                rows[i] = !row ? zeros : b.dtype == DTYPE_F32 ? row : spare[i];
                if (rows[i] == spare[i])
                    words_along(row, b.dtype, count, in_pairs, spare[i]);
            }
            transpose_rows(rows, word_count(count, in_pairs),
                           out + word_count(k, in_pairs) * TILE_COLUMNS);
        }
    }
}

void ISA(pack_panels)(struct matrix b, int64_t depth, int64_t columns, bool in_pairs, float *panels)
{
    (b.transposed ? pack_transposed : pack_straight)(b, depth, columns, in_pairs, panels);
}
