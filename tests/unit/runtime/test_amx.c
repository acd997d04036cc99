/* test_amx.c: products of bf16 pieces must be as good as fp32's. These need AVX-512. */
#include <float.h>

#include "backend/cpu/cpu.h"
#include "backend/product.h"
#include "support/amx_emulator.h"
#include "unit/unit.h"

static const struct op *const PRODUCTS[] = {&op_linear, &op_linear_input_grad,
                                            &op_linear_weight_grad};

struct sizes {
    int64_t m, n, k;
};

static struct tensor drawn(struct fixture *f, int64_t rows, int64_t columns, enum dtype dtype)
{
    struct shape *shape = NEW(&f->arena, struct shape);
    struct tensor t = {.data = arena_alloc(&f->arena, rows * columns, (size_t)dtype_size(dtype)),
                       .dtype = dtype,
                       .shape = shape,
                       .pitch = columns};

    *shape = MATRIX(rows, columns);
    t.box = box_whole(2, shape->dim);
    for (int64_t i = 0; i < rows * columns; i++) /* a third has every bit */
        element_set(t.data, dtype, i, ldexpf(draw_real(f) / 3, draw_int(f, -2, 2)));
    return t;
}

static struct call draw_call(struct fixture *f, const struct op *op, struct sizes s, enum dtype a,
                             enum dtype b)
{
    struct node *node = NEW(&f->arena, struct node);
    struct call c = {.node = node};

    amx_is_emulated = true;
    if (!cpu_has_amx(cpu_best_isa()))
        skip();
    node->op = op;
    c.in[0] = op == &op_linear_weight_grad ? drawn(f, s.k, s.m, a) : drawn(f, s.m, s.k, a);
    c.in[1] = op == &op_linear ? drawn(f, s.n, s.k, b) : drawn(f, s.k, s.n, b);
    c.out[0] = drawn(f, s.m, s.n, DTYPE_F32);
    return c;
}

static const float *multiplied(struct fixture *f, struct call c, bool amx, int threads)
{
    struct backend backend =
        backend_cpu(&f->arena, &(struct graph){0},
                    (struct cpu_options){.threads = threads, .isa = cpu_best_isa(), .amx = amx});

    c.out[0].data = arena_copy(&f->arena, c.out[0].data, tensor_count(&c.out[0]), sizeof(float));
    c.thread_pitch = kernel_workspace(cpu_planned_kernel(c.node->op), &c).per_thread;
    c.thread_workspaces = aligned_alloc(WORKSPACE_ALIGNMENT, (size_t)(threads * c.thread_pitch));
    memset(c.thread_workspaces, 0xff, (size_t)(threads * c.thread_pitch)); /* NaN */
    assert_int_equal(strstr(backend.description, "with AMX") != NULL, amx);
    backend_run(&backend, &c);
    free(c.thread_workspaces);
    backend.close(&backend);
    return c.out[0].data;
}

static double get(struct matrix m, int64_t row, int64_t column)
{
    return m.data ? element_get(matrix_at(m, row, column), m.dtype, 0) : 0;
}

static void set(struct matrix m, int64_t row, int64_t column, float value)
{
    element_set(matrix_at(m, row, column), m.dtype, 0, value);
}

/* Each element's is a share of the sum of its terms' magnitudes. */
struct errors {
    double mean, rms, largest;
};

static struct errors errors_of(const struct call *c, const float *got)
{
    const struct product p = product_of(c);
    double count = (double)(p.m * p.n);
    struct errors all = {0};

    for (int64_t at = 0; at < p.m * p.n; at++) {
        int64_t i = at / p.n, j = at % p.n;
        double sum = get(p.bias, 0, j) + get(p.addend, i, j);
        double magnitude = fabs(get(p.bias, 0, j)) + fabs(get(p.addend, i, j));

        for (int64_t k = 0; k < p.k; k++) {
            double term = get(p.a, i, k) * get(p.b, k, j);

            sum += term;
            magnitude += fabs(term);
        }

        double error = (got[at] - sum) / magnitude;
        assert_true(isfinite(error));
        all.mean += error / count;
        all.rms += error * error / count;
        all.largest = MAX(all.largest, fabs(error));
    }
    all.rms = sqrt(all.rms);
    return all;
}

/* One panel, edges on all sides, and several blocks both ways. */
static const struct sizes SIZES[] = {{32, 32, 32}, {81, 47, 33}, {33, 481, 401}, {34, 35, 1100}};

TEST(amx_is_as_near_the_true_product_as_fmas_are)
{
    for (int i = 0; i < COUNT(PRODUCTS) * COUNT(SIZES); i++) {
        struct call c = draw_call(f, PRODUCTS[i % COUNT(PRODUCTS)], SIZES[i / COUNT(PRODUCTS)],
                                  DTYPE_F32, DTYPE_F32);
        const float *by_amx = multiplied(f, c, true, 1), *by_fmas = multiplied(f, c, false, 1);
        struct errors amx = errors_of(&c, by_amx), fmas = errors_of(&c, by_fmas);

        assert_memory_not_equal(by_amx, by_fmas, (size_t)tensor_bytes(&c.out[0]));
        assert_near(amx.rms, 0, fmas.rms);
        assert_near(amx.largest, 0, 2 * FLT_EPSILON);
    }
}

static void drop_signs(const struct tensor *t)
{
    for (int64_t i = 0; i < tensor_count(t); i++)
        element_set(t->data, t->dtype, i, fabsf(element_get(t->data, t->dtype, i)));
}

/* With one sign, errors that lean one way would add up. */
TEST(amx_has_no_bias)
{
    struct call c = draw_call(f, &op_linear, (struct sizes){96, 96, 64}, DTYPE_F32, DTYPE_F32);

    drop_signs(&c.in[0]);
    drop_signs(&c.in[1]);
    assert_near(errors_of(&c, multiplied(f, c, true, 1)).mean, 0, FLT_EPSILON / 16);
}

TEST(amx_takes_every_type_with_a_bias_and_an_addend)
{
    static const enum dtype types[] = {DTYPE_F32, DTYPE_BF16, DTYPE_F16};

    for (int op = 0; op < COUNT(PRODUCTS); op++)
        for (int i = 0; i < COUNT(types) * COUNT(types); i++) {
            const struct sizes s = SIZES[i % 2 ? 1 : 3];
            struct call c =
                draw_call(f, PRODUCTS[op], s, types[i / COUNT(types)], types[i % COUNT(types)]);

            c.in[PRODUCT_BIAS] = drawn(f, 1, s.n, DTYPE_F32);
            c.accumulate = true;
            assert_near(errors_of(&c, multiplied(f, c, true, 1)).largest, 0, 2 * FLT_EPSILON);
        }
}

/* A product with the identity gives its other operand back. The first two hard ones round to
 * infinity in bf16. */
TEST(amx_loses_no_bit_of_a_number)
{
    enum { SIDE = 40 };
    static const float hard[] = {0x1.ffcp127F, -0x1.ffcp127F, 0x1.fffffep-100F, 0x1.01fffep0F,
                                 0x1.0101p0F};

    for (int i = 0; i < 2 * COUNT(PRODUCTS); i++) {
        struct call c =
            draw_call(f, PRODUCTS[i / 2], (struct sizes){SIDE, SIDE, SIDE}, DTYPE_F32, DTYPE_F32);
        const struct product p = product_of(&c);
        struct matrix identity = i % 2 ? p.a : p.b, other = i % 2 ? p.b : p.a;

        for (int at = 0; at < SIDE * SIDE; at++)
            set(identity, at / SIDE, at % SIDE, at / SIDE == at % SIDE ? 1 : 0);
        for (int k = 0; k < COUNT(hard); k++)
            set(other, k, k, hard[k]);

        const float *got = multiplied(f, c, true, 1);
        for (int at = 0; at < SIDE * SIDE; at++)
            assert_near(got[at], get(other, at / SIDE, at % SIDE), 0);
    }
}

/* The rounding of the second piece carries out of this NaN's bits. */
TEST(amx_keeps_what_is_not_finite_to_its_row_and_column)
{
    const float values[] = {INFINITY, -INFINITY, NAN, bits_float(0x7fffffff),
                            bits_float(0x7f800001)};

    for (int i = 0; i < COUNT(values) * COUNT(PRODUCTS); i++) {
        struct call c = draw_call(f, PRODUCTS[i % COUNT(PRODUCTS)], SIZES[1], DTYPE_F32, DTYPE_F32);
        const struct product p = product_of(&c);

        set(p.a, 1, 0, values[i / COUNT(PRODUCTS)]);
        set(p.b, 0, 2, values[i / COUNT(PRODUCTS)]);

        const float *got = multiplied(f, c, true, 1);
        for (int64_t at = 0; at < p.m * p.n; at++)
            assert_int_equal(!isfinite(got[at]), at / p.n == 1 || at % p.n == 2);
    }
}

/* So model.storage changes no result. */
TEST(amx_gives_the_same_bits_on_any_threads_and_from_narrower_weights)
{
    for (int op = 0; op < COUNT(PRODUCTS); op++) {
        struct call narrow =
            draw_call(f, PRODUCTS[op], (struct sizes){530, 270, 400}, DTYPE_F32, DTYPE_BF16);
        struct call wide = narrow;

        wide.in[1] = drawn(f, tensor_rows(&narrow.in[1]), narrow.in[1].pitch, DTYPE_F32);
        for (int64_t i = 0; i < tensor_count(&wide.in[1]); i++)
            element_set(wide.in[1].data, DTYPE_F32, i,
                        element_get(narrow.in[1].data, DTYPE_BF16, i));

        const float *expected = multiplied(f, narrow, true, 1);
        for (int threads = 1; threads <= 4; threads++)
            assert_memory_equal(multiplied(f, wide, true, threads), expected,
                                (size_t)tensor_bytes(&wide.out[0]));
    }
}

SUITE(amx, CASE(amx_is_as_near_the_true_product_as_fmas_are), CASE(amx_has_no_bias),
      CASE(amx_takes_every_type_with_a_bias_and_an_addend), CASE(amx_loses_no_bit_of_a_number),
      CASE(amx_keeps_what_is_not_finite_to_its_row_and_column),
      CASE(amx_gives_the_same_bits_on_any_threads_and_from_narrower_weights));
