/* pack.c: lays a product's right operand out in the order in which tiles read it. */
#include "backend/cpu/isa/tile.h"

enum { PREFETCHED_ROW = 8, TRANSPOSED_DEPTH = 256 };

INLINE const float *read_row(const struct matrix *m, int64_t at, int64_t count, float *spare)
{
    struct tensor as_tensor = {.data = m->data, .dtype = m->dtype};

    return read_floats(&as_tensor, at, count, spare);
}

static void pack_straight(const struct matrix *b, int64_t depth, int64_t columns, float *panels)
{
    float spare[CHUNK];

    for (int64_t first = 0; first < columns; first += CHUNK) {
        int64_t count = MIN(CHUNK, columns - first), whole = count / TILE_COLUMNS * TILE_COLUMNS;

        for (int64_t k = 0; k < depth; k++) {
            const float *row = read_row(b, k * b->stride + first, count, spare);
            float *out = panels + first * depth + k * TILE_COLUMNS;

            prefetch(b->data, b->dtype, (k + PREFETCHED_ROW) * b->stride + first, count);
            for (int64_t j = 0; j < whole; j += TILE_COLUMNS)
                for (int v = 0; v < TILE_VECTORS; v++)
                    ((vector *)(out + j * depth))[v] = ((const vector *)(row + j))[v];
            for (int64_t j = 0; whole < count && j < TILE_COLUMNS; j++)
                out[whole * depth + j] = whole + j < count ? row[whole + j] : 0;
        }
    }
}

/* Half of a's lanes from `i` on, taken in turn with b's. */
#define ZIP_4(a, b, i) (a)[i], (b)[i], (a)[(i) + 1], (b)[(i) + 1]
#define ZIP_8(a, b, i) ZIP_4(a, b, i), ZIP_4(a, b, (i) + 2)
#define ZIP_16(a, b, i) ZIP_8(a, b, i), ZIP_8(a, b, (i) + 4)
#if defined BUILD_AVX512
#define ZIP ZIP_16
#elif defined BUILD_AVX2
#define ZIP ZIP_8
#else
#define ZIP ZIP_4
#endif

/* Each round turns the bits of an element's index by one, until row and lane have changed places.
 */
INLINE void transpose(vector square[LANES])
{
#pragma GCC unroll 4
    for (int turned = 1; turned < LANES; turned *= 2) {
        vector old[LANES];

#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            old[i] = square[i];
#pragma GCC unroll 8
        for (int64_t i = 0; i < LANES / 2; i++) {
            square[2 * i] = (vector){ZIP(old[i], old[i + LANES / 2], 0)};
            square[2 * i + 1] = (vector){ZIP(old[i], old[i + LANES / 2], LANES / 2)};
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

static void pack_transposed(const struct matrix *b, int64_t depth, int64_t columns, float *panels)
{
    static const float zeros[TRANSPOSED_DEPTH];
    float spare[LANES][TRANSPOSED_DEPTH] __attribute__((aligned(CACHE_LINE)));

    for (int64_t j = 0; j < round_up(columns, TILE_COLUMNS); j += LANES) {
        float *out = panels + j / TILE_COLUMNS * TILE_COLUMNS * depth + j % TILE_COLUMNS;

        for (int64_t k = 0; k < depth; k += TRANSPOSED_DEPTH) {
            int64_t count = MIN(TRANSPOSED_DEPTH, depth - k);
            const float *rows[LANES];

            for (int i = 0; i < LANES; i++)
                rows[i] =
                    j + i < columns ? read_row(b, (j + i) * b->stride + k, count, spare[i]) : zeros;
            transpose_rows(rows, count, out + k * TILE_COLUMNS);
        }
    }
}

void ISA(pack_panels)(struct matrix b, int64_t depth, int64_t columns, float *panels)
{
    if (b.transposed)
        pack_transposed(&b, depth, columns, panels);
    else
        pack_straight(&b, depth, columns, panels);
}
