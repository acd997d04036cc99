/* exact.c: gemm's blocks and tiles, with a slab of depth made of whole leaves.
 *
 * A tile's leaves are turned into integers while they are in the first-level cache. Between slabs
 * the integers wait in c if that is exact, and else in the workspace, tile after tile. */
#include "backend/cpu/isa/exact/leaves.h"
#include "backend/cpu/isa/exact/sums.h"
#include "backend/cpu/isa/gemm/gemm.h"

enum {
    TILE_SIZE = TILE_ROWS * TILE_COLUMNS,
    PART_COLUMNS = GOES_DOWN ? 512 : 256,
};

static_assert((int)MOST_LEAF <= (int)BLOCK_WORDS, "a slab must hold a leaf");

/* In gemm's workspace, of which the sums take the rest. */
struct buffers {
    float b[BLOCK_WORDS * PART_COLUMNS];
    float a[BLOCK_WORDS * GROUP_ROWS];
    int64_t sums[];
};

struct work {
    const struct product *p;
    struct depth_leaves leaves;
    struct adder adder;
    struct buffers *buffers;
    bool needs_room;       /* for sums that wait between slabs */
    struct rectangle part; /* of c; at most PART_COLUMNS wide */

    struct range depth; /* the slab's */
    int64_t leaf_count, leaf_depths[BLOCK_WORDS];
};

static void take_slab(struct work *w, int64_t begin)
{
    w->depth = (struct range){begin, begin};
    for (w->leaf_count = 0; w->depth.end < w->p->k; w->leaf_count++) {
        int64_t end = end_of_leaf(&w->leaves, w->depth.end, w->p->k);

        if (end - begin > BLOCK_WORDS)
            return;
        w->leaf_depths[w->leaf_count] = end - w->depth.end;
        w->depth.end = end;
    }
}

/* Inlined, it would run out of registers. */
__attribute__((noinline)) static void multiply_leaf(const struct tile *factors, int64_t vectors,
                                                    float *leaves)
{
    multiply_whole_tile((struct tile){.depth = factors->depth,
                                      .a = factors->a,
                                      .a_row = factors->a_row,
                                      .a_step = factors->a_step,
                                      .b = factors->b,
                                      .c = leaves,
                                      .c_row = TILE_COLUMNS},
                        vectors);
}

/* after = before + the slab's leaves. */
static void add_slab(const struct work *w, struct tile *t, int64_t columns, const int64_t *before,
                     int64_t *after)
{
    float leaves[TILE_SIZE] __attribute__((aligned(CACHE_LINE)));
    int64_t vectors = ceil_div(columns, LANES);

    if (vectors < TILE_VECTORS)
        zero_floats(leaves, TILE_SIZE);
    for (int64_t leaf = 0; leaf < w->leaf_count; leaf++, before = after) {
        t->depth = w->leaf_depths[leaf];
        multiply_leaf(t, vectors, leaves);
        sum_with_leaves(&w->adder, after, before, leaves, TILE_SIZE);
        t->a += t->depth * t->a_step;
        t->b += t->depth * TILE_COLUMNS;
    }
    if (before != after)
        memcpy(after, before, sizeof(int64_t[TILE_SIZE]));
}

/* These two write the tile whose first element is (i, j) of c. */
INLINE void write_rounded(const struct product *p, int64_t i, int64_t j, int64_t rows,
                          int64_t columns, float *rounded)
{
    const float *bias = matrix_from(p->bias, 0, j).data;
    const struct matrix *addend = &p->addend;

    for (int64_t r = 0; r < rows; r++) {
        float *row = rounded + r * TILE_COLUMNS;
        int64_t at = (i + r) * p->c.stride + j, from = (i + r) * addend->stride + j;

        if (bias)
            add_floats(row, bias, columns);
        if (addend->data && addend->dtype == DTYPE_F32)
            add_floats(row, (const float *)addend->data + from, columns);
        else if (addend->data && addend->dtype != DTYPE_EXACT)
            for (int64_t n = 0; n < columns; n++)
                row[n] += element_get(addend->data, addend->dtype, from + n);
        if (p->c.dtype == DTYPE_F32)
            memcpy((float *)p->c.data + at, row, (size_t)columns * sizeof *row);
        else
            ISA(narrow)(row, columns, p->c.dtype, (uint16_t *)p->c.data + at);
    }
}

INLINE void write_sums(const struct work *w, struct matrix addend, int64_t i, int64_t j,
                       int64_t rows, int64_t columns, int64_t *sums)
{
    const struct product *p = w->p;
    float rounded[TILE_SIZE] __attribute__((aligned(CACHE_LINE)));

    for (int64_t r = 0; r < rows && addend.data && addend.dtype == DTYPE_EXACT; r++)
        add_integers(sums + r * TILE_COLUMNS,
                     (const int64_t *)addend.data + (i + r) * addend.stride + j, columns);
    if (p->c.dtype == DTYPE_EXACT) {
        for (int64_t r = 0; r < rows; r++)
            memcpy((int64_t *)p->c.data + (i + r) * p->c.stride + j, sums + r * TILE_COLUMNS,
                   (size_t)columns * sizeof *sums);
        return;
    }
    round_exact(sums, TILE_SIZE, w->adder.step, rounded);
    write_rounded(p, i, j, rows, columns, rounded);
}

/* Such a sum need not pass through integers. */
static bool is_one_leaf(const struct work *w)
{
    return w->leaf_count == 1 && range_size(w->depth) == w->p->k && w->p->c.dtype != DTYPE_EXACT &&
           w->p->addend.dtype != DTYPE_EXACT;
}

static void write_leaf(const struct work *w, struct tile *t, int64_t i, int64_t j)
{
    float leaves[TILE_SIZE] __attribute__((aligned(CACHE_LINE)));

    t->depth = w->p->k;
    multiply_leaf(t, TILE_VECTORS, leaves);
    round_leaves(&w->adder, leaves, TILE_SIZE);
    write_rounded(w->p, i, j, TILE_ROWS, TILE_COLUMNS, leaves);
}

INLINE void fetch_tile(struct matrix m, int64_t i, int64_t j)
{
    for (int64_t r = i; m.data && r < i + TILE_ROWS; r++)
        if (m.dtype == DTYPE_EXACT)
            prefetch(m.data, DTYPE_EXACT, r * m.stride + j, TILE_COLUMNS);
        else
            prefetch(m.data, m.dtype, r * m.stride + j + TILE_COLUMNS - 1, 1);
}

static void multiply_tile_at(const struct work *w, struct tile *t, int64_t i, int64_t j,
                             int64_t *waiting)
{
    static const int64_t zeros[TILE_SIZE] __attribute__((aligned(CACHE_LINE)));
    const struct product *p = w->p;
    int64_t rows = MIN(TILE_ROWS, w->part.rows.end - i);
    int64_t columns = MIN(TILE_COLUMNS, w->part.columns.end - j);
    int64_t sums[TILE_SIZE] __attribute__((aligned(CACHE_LINE)));
    bool waits_in_c = p->c.dtype == DTYPE_EXACT, is_first = w->depth.begin == 0;
    bool writes_c = waits_in_c || w->depth.end == p->k;
    bool is_whole = rows == TILE_ROWS && columns == TILE_COLUMNS;
    const int64_t *before = waits_in_c || is_first ? zeros : waiting;
    struct matrix addend = waits_in_c && !is_first ? p->c : p->addend;

    if (before != zeros || !writes_c)
        prefetch(waiting, DTYPE_EXACT, 0, TILE_SIZE);
    if (writes_c)
        fetch_tile(p->c, i, j);
    if (writes_c && addend.data != p->c.data)
        fetch_tile(addend, i, j);
    if (is_whole && is_one_leaf(w)) {
        write_leaf(w, t, i, j);
        return;
    }
    add_slab(w, t, columns, before, writes_c ? sums : waiting);
    if (writes_c && is_whole)
        write_sums(w, addend, i, j, TILE_ROWS, TILE_COLUMNS, sums);
    else if (writes_c)
        write_sums(w, addend, i, j, rows, columns, sums);
}

static void multiply_rows(const struct work *w, struct range rows)
{
    const struct product *p = w->p;
    const struct range columns = w->part.columns;
    int64_t rows_before = w->needs_room ? rows.begin - w->part.rows.begin : 0;
    int64_t *waiting = w->buffers->sums + rows_before * round_up(range_size(columns), TILE_COLUMNS);
    const struct product group = {.m = range_size(rows),
                                  .k = range_size(w->depth),
                                  .a = matrix_from(p->a, rows.begin, w->depth.begin)};
    const struct group a = ISA(group_of)(&group, false, w->buffers->a, NULL);
    struct tile t = {.a_row = a.row, .a_step = a.step};
    struct lookahead ahead = lookahead_of(
        matrix_from(p->a, rows.end, w->depth.begin), MIN(GROUP_ROWS, w->part.rows.end - rows.end),
        group.k, ceil_div(group.m, TILE_ROWS) * ceil_div(range_size(columns), TILE_COLUMNS));

    for (int64_t first = columns.begin; first < columns.end; first += SPAN_COLUMNS) {
        struct range span = {first, MIN(first + SPAN_COLUMNS, columns.end)};

        for (int64_t j = span.begin; j < span.end; j += TILE_COLUMNS)
            for (int64_t i = 0; i < group.m; i += TILE_ROWS, waiting += TILE_SIZE) {
                lookahead_fetch(&ahead);
                t.a = a.data + i / TILE_ROWS * a.tile;
                t.b = w->buffers->b + (j - columns.begin) * group.k;
                multiply_tile_at(w, &t, rows.begin + i, j, waiting);
            }
        if (w->depth.end == p->k)
            follow_c(p, rows, span);
    }
}

static void multiply_part(struct work *w)
{
    const struct range rows = w->part.rows, columns = w->part.columns;

    w->depth.end = 0;
    do {
        take_slab(w, w->depth.end);
        ISA(pack_panels)
        (matrix_from(w->p->b, w->depth.begin, columns.begin), range_size(w->depth),
         range_size(columns), false, w->buffers->b);
        for (int64_t first = rows.begin; first < rows.end; first += GROUP_ROWS)
            multiply_rows(w, (struct range){first, MIN(first + GROUP_ROWS, rows.end)});
    } while (w->depth.end < w->p->k);
}

/* A product goes with its node's pass. What is recomputed is of the forward one. */
static enum sum_kind kind_of_products(const struct node *node)
{
    if (node->recomputes || node->phase == PHASE_FORWARD || node->phase == PHASE_UPDATE)
        return SUM_ACTIVATION;
    return node->phase == PHASE_WEIGHT_GRAD ? SUM_WEIGHT_GRADIENT : SUM_GRADIENT;
}

void ISA(exact_gemm_part)(const struct call *call, const struct product *p, struct rectangle r,
                          float *workspace)
{
    const struct depth_leaves unsplit = {
        .size = MOST_LEAF, .period = INT64_MAX, .count = (double)ceil_div(p->k, MOST_LEAF)};
    struct work w;

    if (range_size(r.rows) == 0 || range_size(r.columns) == 0)
        return;
    w.p = p;
    w.leaves = p->leaves ? *p->leaves : unsplit;
    w.adder =
        p->adder ? *p->adder : exact_adder(call, kind_of_products(call->node), w.leaves.count);
    w.buffers = (struct buffers *)workspace;
    w.needs_room = p->c.dtype != DTYPE_EXACT && p->k > BLOCK_WORDS;

    int64_t across = ceil_div(range_size(r.columns), PART_COLUMNS);
    int64_t width = round_up(ceil_div(range_size(r.columns), across), TILE_COLUMNS);
    int64_t room = ISA(gemm_workspace)(call).per_thread - (int64_t)sizeof(struct buffers);
    int64_t most_rows = room / (int64_t)sizeof(int64_t) / width / TILE_ROWS * TILE_ROWS;
    int64_t down = w.needs_room ? ceil_div(range_size(r.rows), most_rows) : 1;
    for (int64_t i = 0; i < down; i++)
        for (int64_t j = 0; j < across; j++) {
            w.part = (struct rectangle){piece_of_range(r.rows, TILE_ROWS, down, i),
                                        piece_of_range(r.columns, TILE_COLUMNS, across, j)};
            multiply_part(&w);
        }
}
