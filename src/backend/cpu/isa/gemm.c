/* gemm.c: one thread's part of a blocked matrix product in fp32, for operands of any floating type.
 *
 * A block of b is packed to stay in the second-level cache, while strips of a pass through the
 * first. A row-major fp32 a is read where it lies. */
#include "backend/cpu/isa/gemm.h"

enum {
    MOST_DEPTH = 512,
    MOST_COLUMNS = 256,
    BLOCK_DEPTH = LANES == 16 ? MOST_DEPTH : 384, /* AVX-512 has 1 MiB of that cache, or more */
    BLOCK_COLUMNS = LANES == 16 ? MOST_COLUMNS : 192,
    ROWS_AHEAD = TILE_VECTORS / 2, /* of the next strip, that a tile has the spare loads to fetch */
    BLOCK_ROWS = 768,              /* of a, when it must be packed */
    FEW_ROWS = 24,
    SUMS_COLUMNS = 768, /* of the fp32 sums behind a 16-bit c */
};

struct buffers {
    float b[BLOCK_DEPTH * BLOCK_COLUMNS];
    float a[BLOCK_DEPTH * BLOCK_ROWS];
    float sums[BLOCK_ROWS * SUMS_COLUMNS];
};

struct workspace_size ISA(gemm_workspace)(const struct call *call)
{
    (void)call;
    return floats_per_thread(MOST_DEPTH * (MOST_COLUMNS + BLOCK_ROWS) + BLOCK_ROWS * SUMS_COLUMNS);
}

/* Rows of a in floats: (i, k) of strip s is at s * strip + i * row + k * step. */
struct strips {
    const float *data;
    int64_t strip, row, step;
};

static struct strips pack_rows(struct matrix a, int64_t rows, int64_t depth, float *out)
{
    for (int64_t i = 0; i < rows; i++)
        ISA(widen)(matrix_from(a, i, 0).data, a.dtype, depth, out + i * depth);
    zero_floats(out + rows * depth, (round_up(rows, TILE_ROWS) - rows) * depth);
    return (struct strips){.data = out, .strip = TILE_ROWS * depth, .row = depth, .step = 1};
}

static struct strips pack_columns(struct matrix a, int64_t rows, int64_t depth, float *out)
{
    enum { GROUP = 8 }; /* rows of memory read together, so that whole cache lines are written */
    struct tensor as_tensor = {.data = a.data, .dtype = a.dtype};
    int64_t whole = rows / TILE_ROWS * TILE_ROWS;
    float spare[GROUP][BLOCK_ROWS];

    for (int64_t first = 0; first < depth; first += GROUP) {
        int64_t count = MIN(GROUP, depth - first);
        const float *from[GROUP];

        for (int64_t k = 0; k < count; k++)
            from[k] = read_floats(&as_tensor, (first + k) * a.stride, rows, spare[k]);
        for (int64_t i = 0; i < whole; i += TILE_ROWS)
            for (int64_t k = 0; k < count; k++) {
                __builtin_prefetch(from[k] + GROUP * a.stride + i);
                memcpy(out + i * depth + (first + k) * TILE_ROWS, from[k] + i,
                       TILE_ROWS * sizeof *out);
            }
        for (int64_t k = 0; whole < rows && k < count; k++)
            for (int64_t i = 0; i < TILE_ROWS; i++)
                out[whole * depth + (first + k) * TILE_ROWS + i] =
                    whole + i < rows ? from[k][whole + i] : 0;
    }
    return (struct strips){.data = out, .strip = TILE_ROWS * depth, .row = 1, .step = TILE_ROWS};
}

/* The two common layouts of a get their own copies of the loop, with constant strides. */
static void multiply_whole_tile(struct tile t)
{
    t.b_step = TILE_COLUMNS;
    if (t.a_step == 1) {
        t.a_step = 1;
        multiply_tile_ahead(&t, TILE_VECTORS, ROWS_AHEAD);
    } else {
        t.a_row = 1;
        t.a_step = TILE_ROWS;
        multiply_tile_ahead(&t, TILE_VECTORS, ROWS_AHEAD);
    }
}

static void multiply_edge_tile(const struct tile *t, int64_t rows, int64_t columns)
{
    float sums[TILE_ROWS][TILE_COLUMNS];

    multiply_whole_tile((struct tile){.depth = t->depth,
                                      .a = t->a,
                                      .a_row = t->a_row,
                                      .a_step = t->a_step,
                                      .b = t->b,
                                      .b_step = t->b_step,
                                      .c = sums[0],
                                      .c_row = TILE_COLUMNS,
                                      .ahead = t->ahead,
                                      .ahead_row = t->ahead_row});
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++)
            t->c[i * t->c_row + j] = sums[i][j] + (t->bias ? t->bias[j] : 0) +
                                     (t->start ? t->start[i * t->start_row + j] : 0);
}

INLINE void prefetch_result(const struct tile *t)
{
    for (int i = 0; i < TILE_ROWS; i++) {
        prefetch(t->c, DTYPE_F32, i * t->c_row, TILE_COLUMNS);
        if (t->start && t->start != t->c)
            prefetch(t->start, DTYPE_F32, i * t->start_row, TILE_COLUMNS);
    }
}

/* One block: all of p is fp32, and its b is packed in `panels`. */
static void multiply_block(const struct product *p, struct strips a, const float *panels)
{
    float last_strip[TILE_ROWS * BLOCK_DEPTH];

    for (int64_t i = 0; i < p->m; i += TILE_ROWS) {
        int64_t rows = MIN(TILE_ROWS, p->m - i);
        struct tile t = {.depth = p->k,
                         .a = a.data + i / TILE_ROWS * a.strip,
                         .a_row = a.row,
                         .a_step = a.step,
                         .c_row = p->c.stride,
                         .start_row = p->addend.stride,
                         .ahead_row = a.step == 1 ? a.row : p->k};
        const float *next_strip = t.a + a.strip;

        if (rows < TILE_ROWS && a.step == 1) { /* do not read past the last row */
            t.a = pack_rows(
                      (struct matrix){.data = (float *)t.a, .dtype = DTYPE_F32, .stride = a.row},
                      rows, p->k, last_strip)
                      .data;
            t.a_row = p->k;
        }
        for (int64_t j = 0; j < p->n; j += TILE_COLUMNS) {
            t.b = panels + j * p->k;
            t.c = (float *)p->c.data + i * t.c_row + j;
            t.start = p->addend.data ? (const float *)p->addend.data + i * t.start_row + j : NULL;
            t.bias = p->bias.data ? (const float *)p->bias.data + j : NULL;
            t.ahead = next_strip + j / TILE_COLUMNS * ROWS_AHEAD % TILE_ROWS * t.ahead_row;
            prefetch_result(&t);
            if (rows == TILE_ROWS && j + TILE_COLUMNS <= p->n)
                multiply_whole_tile(t);
            else
                multiply_edge_tile(&t, rows, MIN(TILE_COLUMNS, p->n - j));
        }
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

/* c, bias and addend are fp32, and k is not 0. If a must be packed, it fits its buffer. */
static void multiply_floats(const struct product *p, struct buffers *buffers)
{
    int64_t depth = ceil_div(p->k, ceil_div(p->k, BLOCK_DEPTH)); /* equal blocks */

    for (int64_t k = 0; k < p->k; k += depth) {
        struct product slab = *p;

        slab.k = MIN(depth, p->k - k);
        slab.a = matrix_from(p->a, 0, k);
        slab.b = matrix_from(p->b, k, 0);
        if (k > 0) {
            slab.addend = p->c;
            slab.bias.data = NULL;
        }

        struct strips a = {
            .data = slab.a.data, .strip = TILE_ROWS * p->a.stride, .row = p->a.stride, .step = 1};
        if (!reads_a_in_place(p))
            a = (p->a.transposed ? pack_columns : pack_rows)(slab.a, p->m, slab.k, buffers->a);
        for (int64_t j = 0; j < p->n; j += BLOCK_COLUMNS) {
            struct product block = part_of(&slab, (struct range){0, p->m},
                                           (struct range){j, MIN(j + BLOCK_COLUMNS, p->n)});

            ISA(pack_panels)(block.b, block.k, block.n, buffers->b);
            multiply_block(&block, a, buffers->b);
        }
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
static void multiply_and_round(const struct product *p, struct buffers *buffers)
{
    struct product wide = {.m = p->m,
                           .n = p->n,
                           .k = p->k,
                           .a = p->a,
                           .b = p->b,
                           .c = {.data = buffers->sums, .dtype = DTYPE_F32, .stride = p->n}};
    float bias[SUMS_COLUMNS], addend[SUMS_COLUMNS];

    if (p->k > 0)
        multiply_floats(&wide, buffers);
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

static void multiply_rectangle(const struct product *p, struct buffers *buffers)
{
    bool direct = writes_c_in_place(p);
    int64_t row_parts = direct && reads_a_in_place(p) ? 1 : ceil_div(p->m, BLOCK_ROWS);
    int64_t column_parts = direct ? 1 : ceil_div(p->n, SUMS_COLUMNS);

    for (int64_t i = 0; i < row_parts; i++)
        for (int64_t j = 0; j < column_parts; j++) {
            struct product part = part_of(p, piece_in_tiles(p->m, TILE_ROWS, row_parts, i),
                                          piece_in_tiles(p->n, TILE_COLUMNS, column_parts, j));

            (direct ? multiply_floats : multiply_and_round)(&part, buffers);
        }
}

void ISA(gemm_part)(const struct product *p, struct rectangle rectangle, float *workspace)
{
    struct product part = part_of(p, rectangle.rows, rectangle.columns);

    if (part.m == 0 || part.n == 0)
        return;
    if (has_few_rows(p))
        ISA(gemm_few_rows)(&part, workspace);
    else
        multiply_rectangle(&part, (struct buffers *)workspace);
}
