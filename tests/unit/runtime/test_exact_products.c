/* test_exact_products.c: train.exact's products against backend/exact.h's definition, to the bit.
 */
#include "backend/cpu/cpu.h"
#include "backend/exact.h"
#include "backend/product.h"
#include "unit/unit.h"

struct sample_product {
    int64_t m, n, k, leaf;
    enum dtype c, addend;
    float outlier; /* in place of one element of a */
};

static struct tensor drawn(struct fixture *f, int64_t rows, int64_t columns, enum dtype dtype)
{
    struct shape *shape = NEW(&f->arena, struct shape);
    struct tensor t = {.data =
                           arena_alloc(&f->arena, rows * columns + 1, (size_t)dtype_size(dtype)),
                       .dtype = dtype,
                       .shape = shape,
                       .pitch = columns};

    *shape = MATRIX(rows, columns);
    t.box = box_whole(2, shape->dim);
    for (int64_t i = 0; i < rows * columns; i++)
        if (dtype == DTYPE_EXACT)
            ((int64_t *)t.data)[i] = (int64_t)(draw_real(f) * 0x1p40) + i;
        else /* some rows are so small that their leaves are a few steps */
            element_set(t.data, dtype, i, ldexpf(draw_real(f), -(int)(i / columns % 3) * 9));
    return t;
}

static int64_t steps_at(const struct call *c, const struct adder *adder, int64_t i, int64_t j)
{
    const struct tensor *addend = &c->in[PRODUCT_ADDEND];
    int64_t depth = tensor_width(&c->in[0]), size = c->node->leaves->sizes[0];
    const float *a = (const float *)c->in[0].data + i * depth;
    const float *b = (const float *)c->in[1].data + j * depth;
    int64_t steps =
        addend->dtype == DTYPE_EXACT ? ((const int64_t *)addend->data)[i * addend->pitch + j] : 0;

    for (int64_t first = 0; first < depth; first += size) {
        float leaf = 0;

        for (int64_t k = first; k < MIN(first + size, depth); k++)
            leaf = fmaf(a[k], b[k], leaf);
        steps += exact_leaf(adder, leaf);
    }
    return steps;
}

static struct tensor by_definition(struct fixture *f, const struct call *c, struct sample_product t)
{
    const struct adder adder = exact_adder(c, SUM_ACTIVATION, (double)ceil_div(t.k, t.leaf));
    struct tensor expected = drawn(f, t.m, t.n, t.c);

    for (int64_t at = 0; at < t.m * t.n; at++) {
        int64_t steps = steps_at(c, &adder, at / t.n, at % t.n);
        float sum = (float)((double)steps * adder.step);

        if (t.c == DTYPE_EXACT) {
            ((int64_t *)expected.data)[at] = steps;
            continue;
        }
        sum += ((const float *)c->in[PRODUCT_BIAS].data)[at % t.n];
        if (t.addend != DTYPE_EXACT)
            sum += element_get(c->in[PRODUCT_ADDEND].data, t.addend, at);
        element_set(expected.data, t.c, at, sum);
    }
    return expected;
}

/* Gives whether a leaf was out of range. */
static bool check(struct fixture *f, struct sample_product t)
{
    const struct graph graph = {.is_exact = true};
    const struct leaves leaves = {.most = MOST_LEAF, .labels = {'k'}, .sizes = {t.leaf}};
    const struct node node = {
        .op = &op_linear, .layer = &(struct layer){0}, .phase = PHASE_FORWARD, .leaves = &leaves};
    bool failed[1][2] = {{false}};
    struct call c = {.node = &node, .batch = &(struct batch_context){.failed_sums = failed}};

    c.in[0] = drawn(f, t.m, t.k, DTYPE_F32);
    c.in[1] = drawn(f, t.n, t.k, DTYPE_F32);
    if (t.c != DTYPE_EXACT)
        c.in[PRODUCT_BIAS] = drawn(f, 1, t.n, DTYPE_F32);
    c.in[PRODUCT_ADDEND] = drawn(f, t.m, t.n, t.addend);
    ((float *)c.in[0].data)[t.m / 2 * t.k + t.k / 3] = t.outlier;
    c.thread_pitch = kernel_workspace(cpu_planned_kernel(&op_linear), &c).per_thread;
    c.thread_workspaces = aligned_alloc(WORKSPACE_ALIGNMENT, 2 * (size_t)c.thread_pitch);

    struct tensor expected = by_definition(f, &c, t);
    bool is_out_of_range = failed[0][0];
    for (enum isa isa = ISA_BASELINE + 1; isa <= cpu_best_isa(); isa++)
        for (int threads = 1; threads <= 2; threads++) {
            struct backend backend = backend_cpu(
                &f->arena, &graph, (struct cpu_options){.threads = threads, .isa = isa});

            c.out[0] = drawn(f, t.m, t.n, t.c);
            failed[0][0] = false;
            backend_run(&backend, &c);
            assert_memory_equal(c.out[0].data, expected.data, (size_t)tensor_bytes(&expected));
            assert_int_equal(failed[0][0], is_out_of_range);
            backend.close(&backend);
        }
    free(c.thread_workspaces);
    return is_out_of_range;
}

/* Each size, with each way of writing c. */
static void check_sizes(struct fixture *f, float outlier, bool is_out_of_range)
{
    static const struct sample_product sizes[] = {
        {.m = 13, .n = 70, .k = 100, .leaf = 256}, /* one leaf */
        {.m = 53, .n = 65, .k = 29, .leaf = 3},    /* two groups; leaves shorter than a run */
        {.m = 7, .n = 530, .k = 800, .leaf = 200}, /* two parts, and sums that wait */
    };
    static const enum dtype types[][2] = {{DTYPE_F32, DTYPE_F32},
                                          {DTYPE_F32, DTYPE_EXACT},
                                          {DTYPE_BF16, DTYPE_BF16},
                                          {DTYPE_EXACT, DTYPE_EXACT}};

    for (int i = 0; i < COUNT(sizes) * COUNT(types); i++) {
        struct sample_product t = sizes[i / COUNT(types)];

        t.c = types[i % COUNT(types)][0];
        t.addend = types[i % COUNT(types)][1];
        t.outlier = outlier;
        assert_int_equal(check(f, t), is_out_of_range);
    }
}

TEST(exact_products_follow_their_definition)
{
    check_sizes(f, 1, false);
    assert_false(check(f, (struct sample_product){.m = 7, .n = 70, .leaf = 1, .c = DTYPE_F32}));
}

/* 2^20 is 2^56 steps, which a double does not hold whole. */
TEST(exact_products_take_large_leaves_and_report_larger)
{
    check_sizes(f, 0x1p20F, false);
    check_sizes(f, 0x1p30F, true);
    check_sizes(f, NAN, true);
}

SUITE(exact_products, CASE(exact_products_follow_their_definition),
      CASE(exact_products_take_large_leaves_and_report_larger));
