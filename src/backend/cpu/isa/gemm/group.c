/* group.c: a few rows of a times a packed block of b, tile by tile. A row-major a is read
 * where it lies if it holds words already, and any other is packed first. */
#include "backend/cpu/isa/gemm/gemm.h"

static struct group pack_rows(const struct product *p, bool in_pairs, float *out)
{
    int64_t words = word_count(p->k, in_pairs);

    for (int64_t i = 0; i < p->m && words > 0; i++)
        words_along(matrix_at(p->a, i, 0), p->a.dtype, p->k, in_pairs, out + i * words);
    zero_floats(out + p->m * words, (round_up(p->m, TILE_ROWS) - p->m) * words);
    return (struct group){.data = out, .row = words, .step = 1, .in_pairs = in_pairs};
}

static struct group pack_columns(const struct product *p, bool in_pairs, float *out)
{
    enum { PREFETCHED_ROW = 8 };
    int64_t words = word_count(p->k, in_pairs);

    if (p->m < GROUP_ROWS) {
        zero_floats(out, words * GROUP_ROWS);
        for (int64_t k = 0; k < words; k++)
            words_across(p->a, p->k, k, p->m, in_pairs, out + k * GROUP_ROWS);
    } else if (p->a.dtype != DTYPE_F32) {
        for (int64_t k = 0; k < words; k++)
            words_across(p->a, p->k, k, GROUP_ROWS, in_pairs, out + k * GROUP_ROWS);
    } else {
        for (int64_t k = 0; k < words; k++) {
            const float *from = (const float *)p->a.data + k * p->a.stride;

            prefetch(from, DTYPE_F32, PREFETCHED_ROW * p->a.stride, GROUP_ROWS);
            for (int v = 0; v < GROUP_ROWS / LANES; v++)
                ((vector *)(out + k * GROUP_ROWS))[v] = ((const vector *)from)[v];
        }
    }
    return (struct group){.data = out, .row = 1, .step = GROUP_ROWS, .in_pairs = in_pairs};
}

static bool holds_words(const struct product *p, bool in_pairs)
{
    if (!in_pairs)
        return p->a.dtype == DTYPE_F32;
    return p->k % 2 == 0 && p->a.stride % 2 == 0 && (uintptr_t)p->a.data % sizeof(float) == 0;
}

struct group ISA(group_of)(const struct product *p, bool in_pairs, float *spare)
{
    if (p->a.transposed)
        return pack_columns(p, in_pairs, spare);
    /* No tile may read past the last row. */
    if (p->k == 0 || p->m % TILE_ROWS != 0 || !holds_words(p, in_pairs))
        return pack_rows(p, in_pairs, spare);
    return (struct group){.data = p->a.data,
                          .row = word_count(p->a.stride, in_pairs),
                          .step = 1,
                          .in_pairs = in_pairs};
}

INLINE bool is_tile_width(int64_t columns)
{
    return columns == LANES || columns == (int64_t)2 * LANES || columns == TILE_COLUMNS;
}

/* The two layouts of a get their own copies of the loop, with constant strides. */
static void multiply_whole_tile(struct tile t, int64_t vectors)
{
    t.b_step = TILE_COLUMNS;
    if (t.a_step == 1) {
        t.a_step = 1;
        multiply_vectors(&t, vectors);
    } else {
        t.a_row = 1;
        t.a_step = GROUP_ROWS;
        multiply_vectors(&t, vectors);
    }
}

/* One that is short of rows, or whose columns are no vector count that a tile has. */
static void multiply_edge_tile(const struct tile *t, int64_t rows, int64_t columns)
{
    float sums[TILE_ROWS][TILE_COLUMNS];
    struct tile apart = *t;

    apart.c = sums[0];
    apart.c_row = TILE_COLUMNS;
    apart.start = apart.bias = NULL;
    multiply_whole_tile(apart, ceil_div(columns, LANES));
    for (int64_t i = 0; i < rows; i++) {
        if (t->bias)
            add_floats(sums[i], t->bias, columns);
        if (t->start)
            add_floats(sums[i], t->start + i * t->start_row, columns);
        memcpy(t->c + i * t->c_row, sums[i], (size_t)columns * sizeof *t->c);
    }
}

/* First what the tile itself ends with, and then its share of what comes after the group. */
INLINE int64_t list_runs(const struct tile *t, struct lookaheads *ahead, const char **runs)
{
    int64_t count = 0;

    for (int i = 0; i < TILE_ROWS; i++)
        runs[count++] = (const char *)(t->c + i * t->c_row);
    for (int i = 0; i < TILE_ROWS && t->start && t->start != t->c; i++)
        runs[count++] = (const char *)(t->start + i * t->start_row);
    for (int i = 0; i < ahead->count; i++)
        count +=
            lookahead_take(&ahead->at[i], MAX(t->depth / DEPTH_UNROLLED - count, 0), runs + count);
    return count;
}

void ISA(multiply_group)(const struct product *p, struct group a, const float *panels,
                         struct lookaheads *ahead)
{
    const char *runs[BLOCK_WORDS / DEPTH_UNROLLED];
    struct tile t = {.in_pairs = a.in_pairs,
                     .depth = word_count(p->k, a.in_pairs),
                     .a_row = a.row,
                     .a_step = a.step,
                     .c_row = p->c.stride,
                     .start_row = p->addend.stride,
                     .ahead = runs};

    for (int64_t i = 0; i < p->m; i += TILE_ROWS)
        for (int64_t j = 0; j < p->n; j += TILE_COLUMNS) {
            int64_t rows = MIN(TILE_ROWS, p->m - i), columns = MIN(TILE_COLUMNS, p->n - j);

            t.a = a.data + i * a.row;
            t.b = panels + j * t.depth;
            t.c = (float *)p->c.data + i * t.c_row + j;
            t.start = p->addend.data ? (const float *)p->addend.data + i * t.start_row + j : NULL;
            t.bias = p->bias.data ? (const float *)p->bias.data + j : NULL;
            t.ahead_count = list_runs(&t, ahead, runs);
            if (rows == TILE_ROWS && is_tile_width(columns))
                multiply_whole_tile(t, columns / LANES);
            else
                multiply_edge_tile(&t, rows, columns);
        }
}
