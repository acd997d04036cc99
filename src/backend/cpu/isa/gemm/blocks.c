/* blocks.c: one thread's part of a blocked matrix product, for operands of any floating type.
 *
 * A block of b is packed to stay in the cache, while a passes it in groups of rows.
 * Sums are fp32. A 16-bit c is rounded once, when a group has met its last block. */
#include "backend/cpu/isa/gemm/gemm.h"

enum {
    FEW_ROWS = 24,
    SUMS_SIDE = 9 * 64, /* of the fp32 sums behind a 16-bit c; whole tiles both ways */
};

struct buffers {
    float b[BLOCK_BYTES / sizeof(float)];
    float a[GROUP_BYTES / sizeof(float)];
    float sums[SUMS_SIDE * SUMS_SIDE];
};

struct gemm {
    const struct product *p;
    struct buffers *buffers;
    struct engine engine;
    bool is_direct;        /* sums are made in c itself, and not in the buffers */
    int64_t slab, panels;  /* a block's most depth, in elements, and its most tiles across */
    struct rectangle part; /* of c: what is being worked on */
};

/* Of b. */
struct block {
    struct range depth, columns;
};

/* Exact products keep their waiting sums here too, and pack b anew each time that those fill it. */
struct workspace_size ISA(gemm_workspace)(const struct call *call)
{
    const int64_t bytes = sizeof(struct buffers);

    return (struct workspace_size){.per_thread = call->node->leaves ? 2 * bytes : bytes};
}

static struct product part_of(const struct product *p, struct range rows, struct block block)
{
    return (struct product){
        .m = range_size(rows),
        .n = range_size(block.columns),
        .k = range_size(block.depth),
        .a = matrix_from(p->a, rows.begin, block.depth.begin),
        .b = matrix_from(p->b, block.depth.begin, block.columns.begin),
        .c = matrix_from(p->c, rows.begin, block.columns.begin),
        .bias = matrix_from(p->bias, 0, block.columns.begin),
        .addend = matrix_from(p->addend, rows.begin, block.columns.begin),
    };
}

static bool has_one_slab(const struct gemm *g)
{
    return g->p->k <= g->slab;
}

/* What the block adds to the fp32 sums of those rows. */
static struct product summing(const struct gemm *g, struct range rows, struct block block)
{
    struct product p = part_of(g->p, rows, block);
    struct matrix sums = {
        .data = g->buffers->sums, .dtype = DTYPE_F32, .stride = range_size(g->part.columns)};

    if (!g->is_direct)
        p.c = matrix_from(sums, has_one_slab(g) ? 0 : rows.begin - g->part.rows.begin,
                          block.columns.begin - g->part.columns.begin);
    if (!g->is_direct || block.depth.begin > 0)
        p.bias = p.addend = (struct matrix){0};
    if (block.depth.begin > 0)
        p.addend = p.c;
    return p;
}

/* c = sums + bias + addend. */
static void round_sums(const struct product *p, struct matrix sums)
{
    float bias[SUMS_SIDE], addend[SUMS_SIDE];

    if (p->bias.data)
        ISA(widen)(p->bias.data, p->bias.dtype, p->n, bias);
    for (int64_t i = 0; i < p->m; i++) {
        float *row = matrix_at(sums, i, 0);

        if (p->bias.data)
            add_floats(row, bias, p->n);
        if (p->addend.data) {
            ISA(widen)(matrix_at(p->addend, i, 0), p->addend.dtype, p->n, addend);
            add_floats(row, addend, p->n);
        }
        ISA(narrow)(row, p->n, p->c.dtype, matrix_at(p->c, i, 0));
    }
}

/* Where the sums of those rows of a go, or NULL. They meet each slab once in the blocks that start
 * at column 0. */
static float *row_sums_of(const struct product *p, struct range rows, struct block block)
{
    if (!p->epilogue || p->epilogue->on_c || block.columns.begin > 0)
        return NULL;

    const struct call *call = p->epilogue->call;
    float *sums = (float *)call->out[0].data + rows.begin;
    if (block.depth.begin == 0 && !call->accumulate)
        zero_floats(sums, range_size(rows));
    return sums;
}

static struct range group_from(const struct gemm *g, int64_t first)
{
    return (struct range){first, MIN(first + g->engine.group_rows, g->part.rows.end)};
}

/* `span` is some columns of the block. `next` is the block after it, and may be empty. */
static struct lookaheads needed_after(const struct gemm *g, struct range rows, struct block span,
                                      struct block block, struct block next)
{
    const struct epilogue *epilogue = g->p->epilogue;
    struct product now = part_of(g->p, rows, span);
    struct product later = rows.end < g->part.rows.end
                               ? part_of(g->p, group_from(g, rows.end), block)
                               : part_of(g->p, group_from(g, g->part.rows.begin), next);
    int64_t tiles = ceil_div(now.m, g->engine.tile_rows) * ceil_div(now.n, g->engine.tile_columns);
    struct lookaheads ahead = {0};

    if (span.columns.end == block.columns.end)
        ahead.at[ahead.count++] = lookahead_of(later.a, later.m, later.k, tiles);
    if (block.depth.end < g->p->k)
        return ahead;
    if (!g->is_direct)
        ahead.at[ahead.count++] = lookahead_of(now.c, now.m, now.n, tiles);
    for (int i = 0; epilogue && epilogue->on_c && i < MOST_BESIDE_C; i++) {
        struct matrix beside = g->p->c;

        beside.data = epilogue->beside_c[i];
        if (beside.data)
            ahead.at[ahead.count++] = lookahead_of(
                matrix_from(beside, rows.begin, span.columns.begin), now.m, now.n, tiles);
    }
    return ahead;
}

static void multiply_rows(const struct gemm *g, struct range rows, struct block block,
                          struct block next)
{
    struct product all = summing(g, rows, block);
    struct group a = g->engine.pack_group(&all, g->buffers->a, row_sums_of(g->p, rows, block));
    int64_t width = GOES_DOWN ? SPAN_COLUMNS : all.n;

    for (int64_t j = 0; j < all.n; j += width) {
        int64_t first = block.columns.begin + j;
        struct block span = {.depth = block.depth,
                             .columns = {first, MIN(first + width, block.columns.end)}};
        struct product p = summing(g, rows, span), finished = part_of(g->p, rows, span);
        struct lookaheads ahead = needed_after(g, rows, span, block, next);

        g->engine.multiply_group(&p, a, g->buffers->b, j, &ahead);
        if (block.depth.end < g->p->k)
            continue;
        if (!g->is_direct)
            round_sums(&finished, p.c);
        follow_c(g->p, rows, span.columns);
    }
}

static void multiply_block(const struct gemm *g, struct block block, struct block next)
{
    struct product whole = part_of(g->p, g->part.rows, block);

    g->engine.pack_block(&whole, g->buffers->b);
    for (int64_t first = g->part.rows.begin; first < g->part.rows.end;
         first += g->engine.group_rows)
        multiply_rows(g, group_from(g, first), block, next);
}

/* Slab by slab, each in `across` blocks. Past the last, the depth is empty. */
static struct block block_at(const struct gemm *g, int64_t across, int64_t index)
{
    int64_t k = MIN(index / across * g->slab, g->p->k);

    return (struct block){
        .depth = {k, MIN(k + g->slab, g->p->k)},
        .columns = piece_of_range(g->part.columns, g->engine.tile_columns, across, index % across)};
}

static void multiply_part(const struct gemm *g)
{
    int64_t across =
        ceil_div(ceil_div(range_size(g->part.columns), g->engine.tile_columns), g->panels);
    int64_t slabs = MAX(ceil_div(g->p->k, g->slab), 1);

    for (int64_t index = 0; index < slabs * across; index++)
        multiply_block(g, block_at(g, across, index), block_at(g, across, index + 1));
}

/* In parts whose sums the buffers can hold. */
static void multiply_rectangle(struct gemm g, struct rectangle r)
{
    int64_t down = g.is_direct || has_one_slab(&g) ? 1 : ceil_div(range_size(r.rows), SUMS_SIDE);
    int64_t across = g.is_direct ? 1 : ceil_div(range_size(r.columns), SUMS_SIDE);

    for (int64_t i = 0; i < down; i++)
        for (int64_t j = 0; j < across; j++) {
            g.part =
                (struct rectangle){piece_of_range(r.rows, g.engine.tile_rows, down, i),
                                   piece_of_range(r.columns, g.engine.tile_columns, across, j)};
            multiply_part(&g);
        }
}

static bool is_float_or_absent(const struct matrix *m)
{
    return !m->data || m->dtype == DTYPE_F32;
}

static bool writes_c_in_place(const struct product *p)
{
    return p->c.dtype == DTYPE_F32 && is_float_or_absent(&p->bias) &&
           is_float_or_absent(&p->addend);
}

/* As when tokens are generated: packing b would take longer than the product. */
static bool has_few_rows(const struct product *p)
{
    return p->m <= FEW_ROWS && p->k > 0 && p->b.transposed && reads_a_in_place(p) &&
           writes_c_in_place(p) &&
           TILE_VECTORS * p->k <= (int64_t)(sizeof(struct buffers) / sizeof(float));
}

void ISA(gemm_part)(const struct cpu_state *state, const struct product *p, struct rectangle r,
                    float *workspace)
{
    if (range_size(r.rows) == 0 || range_size(r.columns) == 0)
        return;
    if (has_few_rows(p)) {
        struct product part = part_of(p, r.rows, (struct block){{0, p->k}, r.columns});

        ISA(gemm_few_rows)(&part, workspace);
        follow_c(p, r.rows, r.columns);
        return;
    }

    const struct engine engine = engine_for(state, p);
    int64_t depth = MAX(p->k, 1);
    int64_t slab =
        round_up(ceil_div(depth, ceil_div(depth, engine.most_depth)), engine.depth_multiple);

    if (engine.start)
        engine.start();
    multiply_rectangle(
        (struct gemm){.p = p,
                      .buffers = (struct buffers *)workspace,
                      .engine = engine,
                      .is_direct = writes_c_in_place(p),
                      .slab = slab,
                      .panels = MAX(engine.block_elements / (slab * engine.tile_columns), 1)},
        r);
    if (engine.finish)
        engine.finish();
}
