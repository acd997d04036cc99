/* exact.c: gemm's blocks and tiles, with a slab of depth made of whole leaves.
 *
 * Between slabs the integer sums wait in c if that is exact, and else in the workspace. */
#include "backend/cpu/isa/exact/leaves.h"
#include "backend/cpu/isa/gemm/exact_tile.h"

/* Slabs order no sum here, so they may be deeper than gemm's, and fewer sums must wait. */
enum { SLAB_DEPTH = 768, PART_COLUMNS = 512 };

static_assert((int)MOST_LEAF <= (int)SLAB_DEPTH, "a slab must hold a leaf");

/* In gemm's workspace, of which the sums take the rest. */
struct buffers {
    float b[SLAB_DEPTH * PART_COLUMNS];
    float a[SLAB_DEPTH * GROUP_ROWS];
    uint64_t sums[];
};

struct work {
    struct tile_adder tiles;
    const struct product *p;
    struct depth_leaves leaves;
    struct buffers *buffers;
    bool needs_room;       /* for sums that wait between slabs */
    struct rectangle part; /* of c; at most PART_COLUMNS wide */

    struct range depth; /* the slab's */
    int64_t leaf_count, leaf_depths[SLAB_DEPTH];
    int64_t leaves_in_sums; /* the slab's, and those that waited */
};

static void take_slab(struct work *w, int64_t begin)
{
    w->depth = (struct range){begin, begin};
    for (w->leaf_count = 0; w->depth.end < w->p->k; w->leaf_count++) {
        int64_t end = end_of_leaf(&w->leaves, w->depth.end, w->p->k);

        if (end - begin > SLAB_DEPTH)
            break;
        w->leaf_depths[w->leaf_count] = end - w->depth.end;
        w->depth.end = end;
    }
    w->leaves_in_sums = w->leaf_count + (w->needs_room && begin > 0 ? w->leaves_in_sums : 0);
}

/* c = row + bias + addend, from element (i, j) on. */
INLINE void write_rounded(const struct product *p, int64_t i, int64_t j, int64_t columns,
                          float *row)
{
    const struct matrix *addend = &p->addend;
    int64_t at = i * p->c.stride + j, from = i * addend->stride + j;
    float spare[TILE_COLUMNS];

    if (p->bias.data)
        add_floats(row, (const float *)p->bias.data + j, columns);
    if (addend->data && addend->dtype == DTYPE_F32) {
        add_floats(row, (const float *)addend->data + from, columns);
    } else if (addend->data && addend->dtype != DTYPE_EXACT) {
        ISA(widen)((const uint16_t *)addend->data + from, addend->dtype, columns, spare);
        add_floats(row, spare, columns);
    }
    if (p->c.dtype == DTYPE_F32 && columns == TILE_COLUMNS) {
#pragma GCC unroll 4
        for (int v = 0; v < TILE_VECTORS; v++)
            ((vector *)((float *)p->c.data + at))[v] = ((const vector *)row)[v];
        return;
    }
    memcpy(spare, row, sizeof spare); /* so that `row` may stay in registers */
    ISA(narrow)(spare, columns, p->c.dtype, element_at(p->c.data, p->c.dtype, at));
}

/* Where a tile lies in c, and its sums. */
struct place {
    struct range rows, columns;
    uint64_t *sums;
};

/* If no leaf was large, a sum that keeps the rounder's bits just once has the bits of the double
 * total + rounder. */
INLINE void write_small_sums(const struct work *w, const struct place *tile)
{
    const struct product p = *w->p; /* which no store to c can change */
    const uint64_t rounder = rounder_bits(&w->tiles), others = rounder * (w->leaves_in_sums - 1);
    const uint64_t *sums = tile->sums;

    for (int64_t i = tile->rows.begin; i < tile->rows.end; i++, sums += TILE_COLUMNS) {
        float row[TILE_COLUMNS];

#pragma omp simd
        for (int n = 0; n < TILE_COLUMNS; n++)
            row[n] = (float)(bits_double(sums[n] - others) - bits_double(rounder));
        write_rounded(&p, i, tile->columns.begin, TILE_COLUMNS, row);
    }
}

INLINE void write_any_sums(const struct work *w, const struct place *tile, int64_t columns)
{
    const struct product p = *w->p;
    const struct matrix addend = p.c.dtype == DTYPE_EXACT && w->depth.begin > 0 ? p.c : p.addend;
    const int64_t *added = addend.dtype == DTYPE_EXACT ? addend.data : NULL;
    const uint64_t rounders = rounder_bits(&w->tiles) * w->leaves_in_sums, *sums = tile->sums;
    const int64_t j = tile->columns.begin;

    assert(p.c.data);
    for (int64_t i = tile->rows.begin; i < tile->rows.end; i++, sums += TILE_COLUMNS) {
        int64_t own[TILE_COLUMNS], from = i * addend.stride + j;
        int64_t *steps = p.c.dtype == DTYPE_EXACT ? (int64_t *)p.c.data + i * p.c.stride + j : own;
        float row[TILE_COLUMNS];

#pragma omp simd
        for (int64_t n = 0; n < columns; n++)
            steps[n] = (int64_t)(sums[n] - rounders) + (added ? added[from + n] : 0);
        if (p.c.dtype == DTYPE_EXACT)
            continue;
        round_exact(own, columns, w->tiles.adder.step, row);
        write_rounded(&p, i, j, columns, row);
    }
}

static void write_tile(const struct work *w, const struct place *tile)
{
    const struct product *p = w->p;

    if (range_size(tile->columns) < TILE_COLUMNS)
        write_any_sums(w, tile, range_size(tile->columns));
    else if (w->tiles.has_met_large || p->c.dtype == DTYPE_EXACT || p->addend.dtype == DTYPE_EXACT)
        write_any_sums(w, tile, TILE_COLUMNS);
    else
        write_small_sums(w, tile);
}

/* Only one tile's rows, as those of a wide matrix may all fall in one set of the cache. */
INLINE void fetch_tile(struct matrix m, const struct place *tile)
{
    for (int64_t i = tile->rows.begin; m.data && i < tile->rows.end; i++)
        if (m.dtype == DTYPE_EXACT)
            prefetch(m.data, DTYPE_EXACT, i * m.stride + tile->columns.begin, TILE_COLUMNS);
        else
            prefetch(m.data, m.dtype, i * m.stride + tile->columns.end - 1, 1);
}

/* Adds the slab's leaves to the sums that have waited, if any have. */
INLINE void add_slab(struct work *w, const struct group *a, const float *tile_of_a,
                     const struct place *tile)
{
    static const uint64_t zeros[TILE_SIZE] __attribute__((aligned(CACHE_LINE)));
    const uint64_t *before = w->needs_room && w->depth.begin > 0 ? tile->sums : zeros;
    int64_t panel = (tile->columns.begin - w->part.columns.begin) * range_size(w->depth);
    struct tile t = {
        .a = tile_of_a, .a_row = a->row, .a_step = a->step, .b = w->buffers->b + panel};

    if (w->needs_room)
        prefetch(tile->sums, DTYPE_EXACT, 0, TILE_SIZE);
    if (w->leaf_count < 1)
        memcpy(tile->sums, zeros, sizeof zeros);
    for (int64_t leaf = 0; leaf < w->leaf_count; leaf++, before = tile->sums) {
        t.depth = w->leaf_depths[leaf];
        ISA(tile_adder_add)
        (&w->tiles, &t, ceil_div(range_size(tile->columns), LANES), before, tile->sums);
        t.a += t.depth * t.a_step;
        t.b += t.depth * TILE_COLUMNS;
    }
}

/* A tile's last leaf is added during the next tile, so it is written after that. */
static void multiply_span(struct work *w, const struct group *a, struct rectangle span,
                          uint64_t *waiting, struct lookahead *ahead)
{
    const struct product *p = w->p;
    const bool writes_c = !w->needs_room || w->depth.end == p->k;
    uint64_t own[2][TILE_SIZE] __attribute__((aligned(CACHE_LINE)));
    struct place last = {0};

    for (int64_t j = span.columns.begin, count = 0; j < span.columns.end; j += TILE_COLUMNS)
        for (int64_t i = span.rows.begin; i < span.rows.end; i += TILE_ROWS, count++) {
            const struct place tile = {.rows = {i, MIN(i + TILE_ROWS, span.rows.end)},
                                       .columns = {j, MIN(j + TILE_COLUMNS, span.columns.end)},
                                       .sums = w->needs_room ? waiting + count * TILE_SIZE
                                                             : own[count % 2]};

            lookahead_fetch(ahead);
            fetch_tile(p->c, &last);
            if (p->addend.data != p->c.data)
                fetch_tile(p->addend, &last);
            add_slab(w, a, a->data + (i - span.rows.begin) / TILE_ROWS * a->tile, &tile);
            if (last.sums)
                write_tile(w, &last);
            if (writes_c)
                last = tile;
        }
    ISA(tile_adder_flush)(&w->tiles);
    if (last.sums)
        write_tile(w, &last);
}

static void multiply_rows(struct work *w, struct range rows)
{
    const struct product *p = w->p;
    const struct range columns = w->part.columns;
    int64_t rows_before = w->needs_room ? rows.begin - w->part.rows.begin : 0;
    uint64_t *waiting =
        w->buffers->sums + rows_before * round_up(range_size(columns), TILE_COLUMNS);
    const struct product group = {.m = range_size(rows),
                                  .k = range_size(w->depth),
                                  .a = matrix_from(p->a, rows.begin, w->depth.begin)};
    const struct group a = ISA(group_of)(&group, false, w->buffers->a, NULL);
    struct lookahead ahead = lookahead_of(
        matrix_from(p->a, rows.end, w->depth.begin), MIN(GROUP_ROWS, w->part.rows.end - rows.end),
        group.k, ceil_div(group.m, TILE_ROWS) * ceil_div(range_size(columns), TILE_COLUMNS));

    for (int64_t first = columns.begin; first < columns.end; first += SPAN_COLUMNS) {
        struct rectangle span = {.rows = rows,
                                 .columns = {first, MIN(first + SPAN_COLUMNS, columns.end)}};

        multiply_span(w, &a, span, waiting, &ahead);
        waiting += round_up(group.m, TILE_ROWS) * SPAN_COLUMNS;
        if (w->depth.end == p->k)
            follow_c(p, rows, span.columns);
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
    tile_adder_start(&w.tiles,
                     p->adder ? *p->adder
                              : exact_adder(call, kind_of_products(call->node), w.leaves.count));
    w.buffers = (struct buffers *)workspace;
    w.needs_room = p->c.dtype != DTYPE_EXACT && p->k > SLAB_DEPTH;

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
