/* pack.c: lays a product's right operand out in the order in which tiles read it. */
#include "backend/cpu/isa/tile.h"

enum { QUAD = 4, PREFETCHED_ROW = 8 };

typedef float quad __attribute__((vector_size(QUAD * sizeof(float)), aligned(4), may_alias));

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

/* out[k][j] = rows[j][k], for four rows. */
INLINE void transpose_rows(const float *const rows[QUAD], int64_t count, float *out)
{
    int64_t k = 0;

    for (; k + QUAD <= count; k += QUAD, out += (int64_t)QUAD * TILE_COLUMNS) {
        quad r0 = *(const quad *)(rows[0] + k), r1 = *(const quad *)(rows[1] + k);
        quad r2 = *(const quad *)(rows[2] + k), r3 = *(const quad *)(rows[3] + k);
        quad low01 = {r0[0], r1[0], r0[1], r1[1]}, high01 = {r0[2], r1[2], r0[3], r1[3]};
        quad low23 = {r2[0], r3[0], r2[1], r3[1]}, high23 = {r2[2], r3[2], r2[3], r3[3]};
        quad columns[QUAD] = {{low01[0], low01[1], low23[0], low23[1]},
                              {low01[2], low01[3], low23[2], low23[3]},
                              {high01[0], high01[1], high23[0], high23[1]},
                              {high01[2], high01[3], high23[2], high23[3]}};

        for (int64_t i = 0; i < QUAD; i++)
            *(quad *)(out + i * TILE_COLUMNS) = columns[i];
    }
    for (; k < count; k++, out += TILE_COLUMNS)
        for (int j = 0; j < QUAD; j++)
            out[j] = rows[j][k];
}

static void pack_transposed(const struct matrix *b, int64_t depth, int64_t columns, float *panels)
{
    static const float zeros[CHUNK];
    float spare[QUAD][CHUNK];

    for (int64_t j = 0; j < round_up(columns, TILE_COLUMNS); j += QUAD) {
        float *out = panels + j / TILE_COLUMNS * TILE_COLUMNS * depth + j % TILE_COLUMNS;

        for (int64_t k = 0; k < depth; k += CHUNK) {
            int64_t count = MIN(CHUNK, depth - k);
            const float *rows[QUAD];

            for (int i = 0; i < QUAD; i++)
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
