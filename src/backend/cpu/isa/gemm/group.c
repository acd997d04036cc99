/* group.c: the vector engine, which multiplies a group by a block tile by tile. A row-major a is
 * read where it lies if it holds words already, and any other is packed first. */
#include "backend/cpu/isa/gemm/gemm.h"

enum {
    MOST_RUNS = BLOCK_WORDS / DEPTH_UNROLLED, /* for one tile to fetch */
    MOST_COLUMNS = 1024,                      /* of a block */
};

_Static_assert(sizeof(float[BLOCK_WORDS][MOST_COLUMNS]) <= BLOCK_BYTES, "a block must fit");
_Static_assert(sizeof(float[BLOCK_WORDS][GROUP_ROWS]) <= GROUP_BYTES, "a group must fit");

/* In cycles, as measured on Skylake: to pack an element of b, and to pack or only read one of a. */
static const double PACK_B = 1.2, PACK_A = 0.7, READ_A = 0.15;

static struct group pack_rows(const struct product *p, bool in_pairs, float *out)
{
    int64_t words = word_count(p->k, in_pairs);

    for (int64_t i = 0; i < p->m && words > 0; i++)
        words_along(matrix_at(p->a, i, 0), p->a.dtype, p->k, in_pairs, out + i * words);
    zero_floats(out + p->m * words, (round_up(p->m, TILE_ROWS) - p->m) * words);
    return (struct group){
        .data = out, .tile = TILE_ROWS * words, .row = words, .step = 1, .in_pairs = in_pairs};
}

static struct group pack_columns(const struct product *p, bool in_pairs, float *out,
                                 float *row_sums)
{
    enum { PREFETCHED_ROW = 8 };
    int64_t words = word_count(p->k, in_pairs);

    float spare[GROUP_ROWS] = {0}, sums[GROUP_ROWS] = {0};

    for (int64_t k = 0; k < words; k++) {
        const float *column = spare;

        if (p->m < GROUP_ROWS) {
            words_across(p->a, p->k, k, p->m, in_pairs, spare);
        } else if (p->a.dtype != DTYPE_F32) {
            words_across(p->a, p->k, k, GROUP_ROWS, in_pairs, spare);
        } else {
            column = (const float *)p->a.data + k * p->a.stride;
            prefetch(column, DTYPE_F32, PREFETCHED_ROW * p->a.stride, GROUP_ROWS);
        }
#pragma GCC unroll 8
        for (int first = 0; first < GROUP_ROWS; first += STRIP_ROWS)
            memcpy(out + first * words + k * STRIP_ROWS, column + first, sizeof(float[STRIP_ROWS]));
        if (!row_sums)
            continue;
#pragma omp simd
        for (int i = 0; i < GROUP_ROWS; i++)
            sums[i] += word_sum(column[i], in_pairs);
    }
    if (row_sums)
        add_floats(row_sums, sums, p->m);
    return (struct group){.data = out,
                          .tile = TILE_ROWS * (GOES_DOWN ? words : 1),
                          .row = 1,
                          .step = STRIP_ROWS,
                          .in_pairs = in_pairs};
}

static bool holds_words(const struct product *p, bool in_pairs)
{
    if (!in_pairs)
        return p->a.dtype == DTYPE_F32;
    return p->k % 2 == 0 && p->a.stride % 2 == 0 && (uintptr_t)p->a.data % sizeof(float) == 0;
}

struct group ISA(group_of)(const struct product *p, bool in_pairs, float *spare, float *row_sums)
{
    if (p->a.transposed)
        return pack_columns(p, in_pairs, spare, row_sums);
    /* No tile may read past the last row. */
    if (p->k == 0 || p->m % TILE_ROWS != 0 || !holds_words(p, in_pairs))
        return pack_rows(p, in_pairs, spare);
    return (struct group){.data = p->a.data,
                          .tile = TILE_ROWS * word_count(p->a.stride, in_pairs),
                          .row = word_count(p->a.stride, in_pairs),
                          .step = 1,
                          .in_pairs = in_pairs};
}

INLINE bool is_tile_width(int64_t columns)
{
    return columns == LANES || columns == (int64_t)2 * LANES || columns == TILE_COLUMNS;
}

/* One that is short of rows, or whose columns are no vector count that a tile has. */
static void multiply_edge_tile(struct tile t, int64_t rows, int64_t columns)
{
    float sums[TILE_ROWS][TILE_COLUMNS];
    struct tile apart = t;

    apart.c = sums[0];
    apart.c_row = TILE_COLUMNS;
    apart.start = apart.bias = NULL;
    multiply_whole_tile(apart, ceil_div(columns, LANES));
    for (int64_t i = 0; i < rows; i++) {
        if (t.bias)
            add_floats(sums[i], t.bias, columns);
        if (t.start)
            add_floats(sums[i], t.start + i * t.start_row, columns);
        memcpy(t.c + i * t.c_row, sums[i], (size_t)columns * sizeof *t.c);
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

/* A narrow tile has so little to fetch that a list would cost more than it hides. */
INLINE void fetch_now(const struct tile *t, struct lookaheads *ahead)
{
    for (int i = 0; i < TILE_ROWS; i++)
        __builtin_prefetch(t->c + i * t->c_row + TILE_COLUMNS - 1);
    for (int i = 0; i < TILE_ROWS && t->start && t->start != t->c; i++)
        __builtin_prefetch(t->start + i * t->start_row + TILE_COLUMNS - 1);
    for (int i = 0; i < ahead->count; i++)
        lookahead_fetch(&ahead->at[i]);
}

/* The one whose first element of c is (i, j). */
INLINE void multiply_tile_at(const struct product *p, struct group a, const float *panels,
                             int64_t i, int64_t j, struct lookaheads *ahead)
{
    int64_t rows = MIN(TILE_ROWS, p->m - i), columns = MIN(TILE_COLUMNS, p->n - j);
    int64_t words = word_count(p->k, a.in_pairs);
    const float *addend = p->addend.data, *bias = p->bias.data;
    const char *runs[MOST_RUNS];
    struct tile t = {.in_pairs = a.in_pairs,
                     .depth = words,
                     .a = a.data + i / TILE_ROWS * a.tile,
                     .a_row = a.row,
                     .a_step = a.step,
                     .b = panels + j * words,
                     .c = (float *)p->c.data + i * p->c.stride + j,
                     .c_row = p->c.stride,
                     .start = addend ? addend + i * p->addend.stride + j : NULL,
                     .start_row = p->addend.stride,
                     .bias = bias ? bias + j : NULL,
                     .ahead = runs};

    if (GOES_DOWN)
        fetch_now(&t, ahead);
    else
        t.ahead_count = list_runs(&t, ahead, runs);
    if (rows == TILE_ROWS && is_tile_width(columns))
        multiply_whole_tile(t, columns / LANES);
    else
        multiply_edge_tile(t, rows, columns);
}

static void multiply_group(const struct product *p, struct group a, const float *panels,
                           int64_t first, struct lookaheads *ahead)
{
    const struct product own = *p; /* which no store to c can change */

    panels += first * word_count(own.k, a.in_pairs);
    if (GOES_DOWN) {
        for (int64_t j = 0; j < own.n; j += TILE_COLUMNS)
            for (int64_t i = 0; i < own.m; i += TILE_ROWS)
                multiply_tile_at(&own, a, panels, i, j, ahead);
    } else {
        for (int64_t i = 0; i < own.m; i += TILE_ROWS)
            for (int64_t j = 0; j < own.n; j += TILE_COLUMNS)
                multiply_tile_at(&own, a, panels, i, j, ahead);
    }
}

static void block_of_floats(const struct product *p, float *panels)
{
    ISA(pack_panels)(p->b, p->k, p->n, false, panels);
}

static void block_of_pairs(const struct product *p, float *panels)
{
    ISA(pack_panels)(p->b, p->k, p->n, true, panels);
}

static struct group group_of_floats(const struct product *p, float *spare, float *row_sums)
{
    return ISA(group_of)(p, false, spare, row_sums);
}

static struct group group_of_pairs(const struct product *p, float *spare, float *row_sums)
{
    return ISA(group_of)(p, true, spare, row_sums);
}

/* For wide tiles, half of the cache; the rest is for what passes through. */
static int64_t cached_words(const struct cpu_state *state)
{
    if (GOES_DOWN)
        return (int64_t)BLOCK_WORDS * MOST_COLUMNS;

    int64_t columns = state->cache_bytes / 2 / (BLOCK_WORDS * (int64_t)sizeof(float));

    return BLOCK_WORDS * MIN(MAX(columns / TILE_COLUMNS, 2) * TILE_COLUMNS, (int64_t)MOST_COLUMNS);
}

struct engine ISA(vector_engine)(const struct cpu_state *state, const struct product *p)
{
    bool in_pairs = multiplies_in_pairs(state, p->a.dtype, p->b.dtype);

    return (struct engine){.tile_rows = TILE_ROWS,
                           .tile_columns = TILE_COLUMNS,
                           .group_rows = GROUP_ROWS,
                           .most_depth = BLOCK_WORDS << in_pairs,
                           .depth_multiple = MOST_LANES << in_pairs,
                           .block_elements = cached_words(state) << in_pairs,
                           .multiply_cost = 1.0 / PEAK_FMAS,
                           .a_cost = reads_a_in_place(p) ? READ_A : PACK_A,
                           .b_cost = PACK_B,
                           .pack_block = in_pairs ? block_of_pairs : block_of_floats,
                           .pack_group = in_pairs ? group_of_pairs : group_of_floats,
                           .multiply_group = multiply_group};
}
