/* sheets.c: the products' inner tile, straight on the sheets, with nothing packed. */
#include "backend/cpu/isa/recurrent/sheets.h"

#include "backend/cpu/isa/transpose.h"

/* Rows are an odd number of cache lines apart, so that a column spreads over all the cache's sets.
 */
struct sheet ISA(take_sheet)(struct carving *room, int64_t rows, int64_t columns)
{
    int64_t pitch = (ceil_div(round_up(columns, TILE_ROWS), MOST_LANES) | 1) * MOST_LANES;
    int64_t floats = round_up(round_up(rows, TILE_ROWS), MOST_LANES) * pitch;

    return (struct sheet){.at = carve(room, floats * (int64_t)sizeof(float)),
                          .rows = rows,
                          .columns = columns,
                          .pitch = pitch,
                          .step = 1};
}

static int64_t vectors_for(int64_t columns)
{
    int64_t vectors = ceil_div(columns, LANES);

    return vectors >= TILE_VECTORS ? TILE_VECTORS : MIN(vectors, 2);
}

/* The tile of c that starts at (i, j), over that part of the depth. */
static void multiply_at(const struct sheet *c, const struct sheet *a, const struct sheet *b,
                        int64_t i, int64_t j, struct range depth, bool adds)
{
    const struct tile t = {
        .depth = range_size(depth),
        .a = sheet_row(*a, i) + depth.begin * a->step,
        .a_row = a->pitch,
        .a_step = a->step,
        .b = sheet_row(*b, depth.begin) + j,
        .b_step = b->pitch,
        .c = sheet_row(*c, i) + j,
        .c_row = c->pitch,
        .start = adds ? sheet_row(*c, i) + j : NULL,
        .start_row = c->pitch,
    };

    multiply_vectors(&t, vectors_for(b->columns - j));
}

void ISA(multiply_sheets)(struct sheet c, struct sheet a, struct sheet b, unsigned flags)
{
    for (int64_t j = 0; j < b.columns; j += vectors_for(b.columns - j) * LANES)
        for (int64_t i = flags & LOWER_RESULT ? j - j % TILE_ROWS : 0; i < a.rows; i += TILE_ROWS) {
            struct range depth = {flags & UPPER_FACTOR ? i : 0,
                                  flags & LOWER_FACTOR ? MIN(i + TILE_ROWS, a.columns) : a.columns};

            multiply_at(&c, &a, &b, i, j, depth, flags & ADDS);
        }
}

/* A tile's rows take in those that are solved as a product, and then each other one by one. */
void ISA(solve_sheets)(struct sheet a, struct sheet x, unsigned flags)
{
    bool is_lower = flags & LOWER_FACTOR;
    int64_t tiles = ceil_div(x.rows, TILE_ROWS);

    for (int64_t tile = 0; tile < tiles; tile++) {
        int64_t first = (is_lower ? tile : tiles - 1 - tile) * TILE_ROWS;
        int64_t end = MIN(first + TILE_ROWS, x.rows);
        struct range solved = is_lower ? (struct range){0, first} : (struct range){end, x.rows};

        for (int64_t j = 0; tile > 0 && j < x.columns; j += vectors_for(x.columns - j) * LANES)
            multiply_at(&x, &a, &x, first, j, solved, true);
        for (int64_t turn = 1; turn < end - first; turn++)
            for (int64_t earlier = 0; earlier < turn; earlier++) {
                int64_t i = is_lower ? first + turn : end - 1 - turn;
                int64_t k = is_lower ? first + earlier : end - 1 - earlier;

                add_scaled(sheet_row(x, i), sheet_row(x, k), sheet_row(a, i)[k * a.step],
                           x.columns);
            }
    }
}

struct sheet ISA(transpose_sheet)(struct sheet to, struct sheet from)
{
    for (int64_t i = 0; i < from.rows; i += LANES)
        for (int64_t j = 0; j < from.columns; j += LANES) {
            vector square[LANES];

#pragma GCC unroll 16
            for (int n = 0; n < LANES; n++)
                square[n] = *(const vector *)(sheet_row(from, i + n) + j);
            transpose(square);
#pragma GCC unroll 16
            for (int n = 0; n < LANES; n++)
                *(vector *)(sheet_row(to, j + n) + i) = square[n];
        }
    return sheet_part(to, from.columns, from.rows);
}
