/* products.c: brings any product into a form that cuBLASLt takes, and takes fast. */
#include "backend/cuda/products.h"

#include <math.h>

#include "backend/epilogue.h"
#include "backend/siblings.h"

enum {
    FAST_MULTIPLE = 8,  /* of 16-bit elements: tensor-core kernels load 16 bytes at a time */
    WORTH_CUTTING = 512 /* the least size whose odd end gets a product of its own */
};

static const struct matrix ABSENT;

/* The product of a[rows, depth] and b[depth, columns], added to what the whole adds, if `opens`,
 * and else to c. */
static struct product part_of(const struct product *p, struct range rows, struct range columns,
                              struct range depth, bool opens)
{
    return (struct product){
        .m = range_size(rows),
        .n = range_size(columns),
        .k = range_size(depth),
        .a = matrix_from(p->a, rows.begin, depth.begin),
        .b = matrix_from(p->b, depth.begin, columns.begin),
        .c = matrix_from(p->c, rows.begin, columns.begin),
        .bias = opens ? matrix_from(p->bias, 0, columns.begin) : ABSENT,
        .addend = matrix_from(opens ? p->addend : p->c, rows.begin, columns.begin),
    };
}

static struct matrix widened(cudaStream_t stream, struct matrix m, int64_t rows, int64_t columns,
                             struct matrix tile)
{
    cuda_add_matrices(stream, m.transposed ? columns : rows, m.transposed ? rows : columns, tile, m,
                      ABSENT, ABSENT);
    tile.transposed = m.transposed;
    return tile;
}

/* The way for mixed types: tiles of fp32 copies, and the bias and addend in a kernel of ours. */
static void multiply_widened(const struct cuda_state *state, const struct product *p)
{
    enum { A, B, SUMS, TILES };
    struct room room = state->for_widening;
    int64_t side = (int64_t)sqrt((double)room.bytes / (TILES * sizeof(float))) / 64 * 64;
    struct matrix tiles[TILES];

    for (int i = 0; i < TILES; i++)
        tiles[i] = (struct matrix){.data = room_take(&room, side * side * (int64_t)sizeof(float)),
                                   .dtype = DTYPE_F32,
                                   .stride = side};
    for (int64_t i = 0; i < p->m; i += side)
        for (int64_t j = 0; j < p->n; j += side) {
            struct range rows = {i, MIN(i + side, p->m)}, columns = {j, MIN(j + side, p->n)};

            for (int64_t k = 0; k < p->k; k += side) {
                struct product t =
                    part_of(p, rows, columns, (struct range){k, MIN(k + side, p->k)}, false);

                t.a = widened(state->stream, t.a, t.m, t.k, tiles[A]);
                t.b = widened(state->stream, t.b, t.k, t.n, tiles[B]);
                t.c = tiles[SUMS];
                t.addend = k > 0 ? t.c : ABSENT;
                if (!blas_multiply(state, &(struct products){.first = t, .count = 1}))
                    cuda_abort("cuBLASLt has no kernel for a plain fp32 product");
            }

            struct product end = part_of(p, rows, columns, (struct range){0}, true);
            cuda_add_matrices(state->stream, end.m, end.n, end.c, p->k ? tiles[SUMS] : ABSENT,
                              end.addend, end.bias);
        }
}

static bool has_library_types(const struct product *p)
{
    return p->a.dtype == p->b.dtype && (p->c.dtype == p->a.dtype || p->c.dtype == DTYPE_F32) &&
           (!p->addend.data || p->addend.dtype == p->c.dtype || p->c.dtype == DTYPE_F32);
}

static bool multiply_directly(const struct cuda_state *state, struct products all)
{
    struct product *p = &all.first;

    if (p->k == 0 || !has_library_types(p))
        return false;
    if (p->addend.data && p->addend.dtype != p->c.dtype) { /* as where O1 sums two gradients */
        assert(all.count == 1);
        cuda_add_matrices(state->stream, p->m, p->n, p->c, p->addend, ABSENT, ABSENT);
        p->addend = p->c;
    }
    if (p->bias.data && p->bias.dtype != p->c.dtype) {
        struct room room = state->for_widening;
        struct matrix cast = {.data = room_take(&room, p->n * dtype_size(p->c.dtype)),
                              .dtype = p->c.dtype};

        cuda_add_matrices(state->stream, 1, p->n, cast, p->bias, ABSENT, ABSENT);
        p->bias = cast;
    }
    if (blas_multiply(state, &all))
        return true;
    blas_warn_of_decline(state, p);
    return false;
}

void cuda_multiply(const struct cuda_state *state, struct products all)
{
    if (all.first.m == 0 || all.first.n == 0 || multiply_directly(state, all))
        return;
    for (int64_t i = 0; i < all.count; i++) {
        struct product p = all.first;
        struct matrix *matrices[] = {&p.a, &p.b, &p.c, &p.addend};
        const int64_t steps[] = {all.a_step, all.b_step, all.c_step, all.c_step};

        for (int m = 0; m < COUNT(matrices); m++)
            if (matrices[m]->data)
                matrices[m]->data =
                    (char *)matrices[m]->data + i * steps[m] * dtype_size(matrices[m]->dtype);
        multiply_widened(state, &p);
    }
}

/* Where to cut a size that runs along the rows of these matrices, so that the first part is fast.
 */
static int64_t fast_part(int64_t size, bool runs_along_rows, const struct product *p)
{
    bool rows_are_aligned = (p->a.stride | p->b.stride | p->c.stride) % FAST_MULTIPLE == 0;

    return runs_along_rows && rows_are_aligned && size >= WORTH_CUTTING
               ? size - size % FAST_MULTIPLE
               : size;
}

void cuda_multiply_any_size(const struct cuda_state *state, struct product p)
{
    int64_t m = fast_part(p.m, p.a.transposed, &p), n = fast_part(p.n, true, &p);
    int64_t k = fast_part(p.k, !p.a.transposed, &p);
    const struct range rows[] = {{0, m}, {m, p.m}}, columns[] = {{0, n}, {n, p.n}};

    for (int i = 0; i < COUNT(rows); i++)
        for (int j = 0; j < COUNT(columns); j++) {
            /* The small end goes first, as c is rounded after each part. */
            struct product end = part_of(&p, rows[i], columns[j], (struct range){k, p.k}, true);
            struct product bulk = part_of(&p, rows[i], columns[j], (struct range){0, k}, k == p.k);

            if (k < p.k)
                cuda_multiply(state, (struct products){.first = end, .count = 1});
            cuda_multiply(state, (struct products){.first = bulk, .count = 1});
        }
}

static void linear(const struct backend *backend, const struct call *c)
{
    cuda_multiply_any_size(state_of(backend), product_of(c));
}

/* The library overwrites the bias gradient, so one that accumulates goes by way of a spare row. */
static void parameter_grads(const struct backend *backend, const struct call *c)
{
    const struct cuda_state *state = state_of(backend);
    struct room room = state->for_widening;
    struct matrix dbias = matrix_of(&c->out[1]), sums = dbias;
    struct unfused u;

    unfuse(c, &u);

    struct product p = product_of(&u.product);
    bool suits = p.m > 0 && p.n > 0 && p.k > 1 && has_library_types(&p) &&
                 p.m % FAST_MULTIPLE == 0 && p.m * (int64_t)sizeof(float) <= room.bytes;
    if (suits && c->accumulate)
        sums.data = room_take(&room, p.m * (int64_t)sizeof(float));
    if (!suits ||
        !blas_multiply(state, &(struct products){.first = p, .count = 1, .row_sums = sums.data}))
        run_unfused(backend, c);
    else if (c->accumulate)
        cuda_add_matrices(state->stream, 1, p.m, dbias, dbias, sums, ABSENT);
}

const struct kernel cuda_products[] = {
    {.op = &op_linear, .run = linear},
    {.op = &op_linear_input_grad, .run = linear},
    {.op = &op_linear_weight_grad, .run = linear},
    {.op = &op_linear_parameter_grads, .run = parameter_grads},
    {.op = &op_linears, .run = siblings_run},
    {.op = &op_linears_input_grad, .run = siblings_run},
    {.op = &op_linears_weight_grad, .run = siblings_run},
    {0},
};
