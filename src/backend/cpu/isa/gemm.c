/* gemm.c: one thread's part of a blocked matrix product in fp32, for operands of any floating type.
 *
 * A block of b is packed to stay in the second-level cache, while a passes it in groups of rows. A
 * row-major fp32 a is read where it lies, and any other is packed a group at a time. */
#include "backend/cpu/isa/gemm.h"

#include "backend/cpu/isa/lookahead.h"

enum {
    BLOCK_DEPTH = 256,          /* the same for every cache, since it orders the sums */
    MOST_BLOCK_COLUMNS = 1024,  /* for a cache of 2 MiB */
    GROUP_ROWS = 8 * TILE_ROWS, /* whole cache lines of a transposed a */
    FEW_ROWS = 24,
    SUMS_SIDE = 9 * 64, /* of the fp32 sums behind a 16-bit c; whole tiles both ways */
};

struct buffers {
    float b[BLOCK_DEPTH * MOST_BLOCK_COLUMNS];
    float a[BLOCK_DEPTH * GROUP_ROWS];
    float sums[SUMS_SIDE * SUMS_SIDE];
};

struct workspace_size ISA(gemm_workspace)(const struct call *call)
{
    (void)call;
    return floats_per_thread(sizeof(struct buffers) / sizeof(float));
}

/* Half of the cache; the rest is for what passes through. */
int64_t ISA(gemm_block_columns)(const struct cpu_state *state)
{
    int64_t columns = state->cache_bytes / 2 / (BLOCK_DEPTH * (int64_t)sizeof(float));

    return MIN(MAX(columns / TILE_COLUMNS, 2) * TILE_COLUMNS, (int64_t)MOST_BLOCK_COLUMNS);
}

/* Rows of a in floats, up to a whole tile: (i, k) is at i * row + k * step. */
struct group {
    const float *data;
    int64_t row, step;
};

static struct group pack_rows(struct matrix a, int64_t rows, int64_t depth, float *out)
{
    for (int64_t i = 0; i < rows; i++)
        ISA(widen)(matrix_from(a, i, 0).data, a.dtype, depth, out + i * depth);
    zero_floats(out + rows * depth, (round_up(rows, TILE_ROWS) - rows) * depth);
    return (struct group){.data = out, .row = depth, .step = 1};
}

static struct group pack_columns(struct matrix a, int64_t rows, int64_t depth, float *out)
{
    enum { PREFETCHED_ROW = 8 };
    bool is_plain = a.dtype == DTYPE_F32 && rows == GROUP_ROWS;

    for (int64_t k = 0; k < depth && is_plain; k++) {
        const float *from = (const float *)a.data + k * a.stride;

        prefetch(from, DTYPE_F32, PREFETCHED_ROW * a.stride, GROUP_ROWS);
        for (int v = 0; v < GROUP_ROWS / LANES; v++)
            ((vector *)(out + k * GROUP_ROWS))[v] = ((const vector *)from)[v];
    }
    if (rows < GROUP_ROWS)
        zero_floats(out, depth * GROUP_ROWS);
    for (int64_t k = 0; k < depth && !is_plain; k++)
        ISA(widen)(matrix_from(a, 0, k).data, a.dtype, rows, out + k * GROUP_ROWS);
    return (struct group){.data = out, .row = 1, .step = GROUP_ROWS};
}

static struct group group_of(struct matrix a, int64_t rows, int64_t depth, float *spare)
{
    if (a.transposed)
        return pack_columns(a, rows, depth, spare);
    if (a.dtype != DTYPE_F32 || rows % TILE_ROWS != 0) /* no tile may read past the last row */
        return pack_rows(a, rows, depth, spare);
    return (struct group){.data = a.data, .row = a.stride, .step = 1};
}

INLINE bool is_tile_width(int64_t columns)
{
    return columns == LANES || columns == (int64_t)2 * LANES || columns == TILE_COLUMNS;
}

INLINE void multiply_vectors(const struct tile *t, int64_t vectors)
{
    if (vectors == 1)
        multiply_tile(t, 1);
    else if (vectors == 2)
        multiply_tile(t, 2);
    else
        multiply_tile(t, TILE_VECTORS);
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

/* First what the tile itself ends with, and then its share of the next group. */
INLINE int64_t list_runs(const struct tile *t, struct lookahead *ahead, const char **runs)
{
    int64_t count = 0;

    for (int i = 0; i < TILE_ROWS; i++)
        runs[count++] = (const char *)(t->c + i * t->c_row);
    for (int i = 0; i < TILE_ROWS && t->start && t->start != t->c; i++)
        runs[count++] = (const char *)(t->start + i * t->start_row);
    return count + lookahead_take(ahead, MAX(t->depth / DEPTH_UNROLLED - count, 0), runs + count);
}

/* p has one group's rows, which `a` holds. Its b is packed in `panels`, and all else is fp32. */
static void multiply_group(const struct product *p, struct group a, const float *panels,
                           struct lookahead ahead)
{
    const char *runs[BLOCK_DEPTH / DEPTH_UNROLLED];
    struct tile t = {.depth = p->k,
                     .a_row = a.row,
                     .a_step = a.step,
                     .c_row = p->c.stride,
                     .start_row = p->addend.stride,
                     .ahead = runs};

    for (int64_t i = 0; i < p->m; i += TILE_ROWS)
        for (int64_t j = 0; j < p->n; j += TILE_COLUMNS) {
            int64_t rows = MIN(TILE_ROWS, p->m - i), columns = MIN(TILE_COLUMNS, p->n - j);

            t.a = a.data + i * a.row;
            t.b = panels + j * p->k;
            t.c = (float *)p->c.data + i * t.c_row + j;
            t.start = p->addend.data ? (const float *)p->addend.data + i * t.start_row + j : NULL;
            t.bias = p->bias.data ? (const float *)p->bias.data + j : NULL;
            t.ahead_count = list_runs(&t, &ahead, runs);
            if (rows == TILE_ROWS && is_tile_width(columns))
                multiply_whole_tile(t, columns / LANES);
            else
                multiply_edge_tile(&t, rows, columns);
        }
}

static struct product part_of(const struct product *p, struct range rows, struct range columns)
{
    return (struct product){
        .m = range_size(rows),
        .n = range_size(columns),
        .k = p->k,
        .a = matrix_from(p->a, rows.begin, 0),
        .b = matrix_from(p->b, 0, columns.begin),
        .c = matrix_from(p->c, rows.begin, columns.begin),
        .bias = matrix_from(p->bias, 0, columns.begin),
        .addend = matrix_from(p->addend, rows.begin, columns.begin),
    };
}

/* The group of rows from `first` on. */
static struct product rows_from(const struct product *p, int64_t first)
{
    return part_of(p, (struct range){first, MIN(first + GROUP_ROWS, p->m)},
                   (struct range){0, p->n});
}

/* `next` is the block after p, and may be empty. */
static void multiply_block(const struct product *p, const struct product *next,
                           struct buffers *buffers)
{
    ISA(pack_panels)(p->b, p->k, p->n, buffers->b);
    for (int64_t first = 0; first < p->m; first += GROUP_ROWS) {
        struct product group = rows_from(p, first);
        struct product later =
            first + GROUP_ROWS < p->m ? rows_from(p, first + GROUP_ROWS) : rows_from(next, 0);
        int64_t tiles = ceil_div(group.m, TILE_ROWS) * ceil_div(group.n, TILE_COLUMNS);

        multiply_group(&group, group_of(group.a, group.m, group.k, buffers->a), buffers->b,
                       lookahead_of(later.a, later.m, later.k, tiles));
    }
}

/* A product is cut into slabs of equal depth, and each of those into `across` blocks. */
struct blocking {
    int64_t depth, across;
};

/* Empty past the last. */
static struct product block_of(const struct product *p, struct blocking blocking, int64_t index)
{
    int64_t k = index / blocking.across * blocking.depth;

    if (k >= p->k)
        return (struct product){0};

    struct product block =
        part_of(p, (struct range){0, p->m},
                piece_in_tiles(p->n, TILE_COLUMNS, blocking.across, index % blocking.across));
    block.k = MIN(blocking.depth, p->k - k);
    block.a = matrix_from(block.a, 0, k);
    block.b = matrix_from(block.b, k, 0);
    if (k > 0) {
        block.addend = block.c;
        block.bias.data = NULL;
    }
    return block;
}

/* c, bias and addend are fp32, and k is not 0. */
static void multiply_floats(const struct product *p, int64_t block_columns, struct buffers *buffers)
{
    int64_t depth = round_up(ceil_div(p->k, ceil_div(p->k, BLOCK_DEPTH)), MOST_LANES);
    int64_t panels = block_columns * BLOCK_DEPTH / (depth * TILE_COLUMNS);
    struct blocking blocking = {.depth = depth,
                                .across = ceil_div(ceil_div(p->n, TILE_COLUMNS), panels)};
    struct product block = block_of(p, blocking, 0);

    for (int64_t index = 1; block.k > 0; index++) {
        struct product next = block_of(p, blocking, index);

        multiply_block(&block, &next, buffers);
        block = next;
    }
}

static bool is_float_or_absent(const struct matrix *m)
{
    return !m->data || m->dtype == DTYPE_F32;
}

static bool writes_c_in_place(const struct product *p)
{
    return p->k > 0 && p->c.dtype == DTYPE_F32 && is_float_or_absent(&p->bias) &&
           is_float_or_absent(&p->addend);
}

/* Sums in fp32, and rounds once. */
static void multiply_and_round(const struct product *p, int64_t block_columns,
                               struct buffers *buffers)
{
    struct product wide = {.m = p->m,
                           .n = p->n,
                           .k = p->k,
                           .a = p->a,
                           .b = p->b,
                           .c = {.data = buffers->sums, .dtype = DTYPE_F32, .stride = p->n}};
    float bias[SUMS_SIDE], addend[SUMS_SIDE];

    if (p->k > 0)
        multiply_floats(&wide, block_columns, buffers);
    else
        zero_floats(buffers->sums, p->m * p->n);
    if (p->bias.data)
        ISA(widen)(p->bias.data, p->bias.dtype, p->n, bias);
    for (int64_t i = 0; i < p->m; i++) {
        float *row = buffers->sums + i * p->n;

        if (p->bias.data)
            add_floats(row, bias, p->n);
        if (p->addend.data) {
            ISA(widen)(matrix_from(p->addend, i, 0).data, p->addend.dtype, p->n, addend);
            add_floats(row, addend, p->n);
        }
        ISA(narrow)(row, p->n, p->c.dtype, matrix_from(p->c, i, 0).data);
    }
}

/* As when tokens are generated: packing b would take longer than the product. */
static bool has_few_rows(const struct product *p)
{
    return p->m <= FEW_ROWS && p->b.transposed && reads_a_in_place(p) && writes_c_in_place(p) &&
           TILE_VECTORS * p->k <= (int64_t)(sizeof(struct buffers) / sizeof(float));
}

static void multiply_rectangle(const struct product *p, int64_t block_columns,
                               struct buffers *buffers)
{
    bool direct = writes_c_in_place(p);
    int64_t row_parts = direct ? 1 : ceil_div(p->m, SUMS_SIDE);
    int64_t column_parts = direct ? 1 : ceil_div(p->n, SUMS_SIDE);

    for (int64_t i = 0; i < row_parts; i++)
        for (int64_t j = 0; j < column_parts; j++) {
            struct product part = part_of(p, piece_in_tiles(p->m, TILE_ROWS, row_parts, i),
                                          piece_in_tiles(p->n, TILE_COLUMNS, column_parts, j));

            (direct ? multiply_floats : multiply_and_round)(&part, block_columns, buffers);
        }
}

void ISA(gemm_part)(const struct cpu_state *state, const struct product *p,
                    struct rectangle rectangle, float *workspace)
{
    struct product part = part_of(p, rectangle.rows, rectangle.columns);

    if (part.m == 0 || part.n == 0)
        return;
    if (has_few_rows(p))
        ISA(gemm_few_rows)(&part, workspace);
    else
        multiply_rectangle(&part, ISA(gemm_block_columns)(state), (struct buffers *)workspace);
}
