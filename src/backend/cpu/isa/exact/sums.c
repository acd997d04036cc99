/* sums.c: the kernels on whole exact values, and the gradient's exact norm. */
#include "backend/cpu/isa/exact/sums.h"

#include "base/math/wide_sum.h"
#include "ops/plumbing.h"

void ISA(add_exact_tensors)(const struct backend *backend, const struct tensor *out,
                            const struct tensor *a, const struct tensor *b)
{
    const int64_t *first = a->data, *second = b ? b->data : NULL;
    int64_t *sums = out->data, count = tensor_count(out);

#pragma omp parallel for simd num_threads(threads_for(backend, count)) schedule(static)
    for (int64_t i = 0; i < count; i++)
        sums[i] = first[i] + (second ? second[i] : 0);
}

static void round_tensor(const struct backend *backend, const struct call *c)
{
    double step = exact_step(c->batch, sum_kind_of(c->node->in[0]));
    int64_t total = tensor_count(&c->out[0]);

#pragma omp parallel for num_threads(threads_for(backend, total)) schedule(static)
    for (int64_t at = 0; at < total; at += CHUNK) {
        int64_t count = MIN(CHUNK, total - at);
        float spare[CHUNK], *y = begin_write(&c->out[0], at, spare);

        round_exact((const int64_t *)c->in[0].data + at, count, step, y);
        end_write(&c->out[0], at, count, y);
    }
}

enum { PART_BITS = 2 * WIDE_DIGIT_BITS };

/* Takes the nearest multiple of `unit` from *x, and gives it in units. */
INLINE int64_t take_multiple(double *x, double unit)
{
    double rounder = ROUNDER * unit, shifted = *x + rounder;

    *x -= shifted - rounder;
    return double_bits(shifted) - double_bits(rounder);
}

/* A double holds a float's square, which in steps has at most 124 bits: three parts. */
static void add_squares(const float *x, int64_t count, double step, double *digits)
{
    const double unit = step * step, part = (double)((int64_t)1 << PART_BITS);
    int64_t high = 0, middle = 0, low = 0;

    for (int64_t i = 0; i < count; i++) {
        double square = (double)x[i] * x[i];

        high += take_multiple(&square, unit * part * part);
        middle += take_multiple(&square, unit * part);
        low += take_multiple(&square, unit);
    }
    wide_sum_add(digits, high, 2 * PART_BITS);
    wide_sum_add(digits, middle, PART_BITS);
    wide_sum_add(digits, low, 0);
}

void ISA(add_exact_squares)(const struct backend *backend, const float *x, int64_t count,
                            double step, double *digits)
{
#pragma omp parallel for num_threads(threads_for(backend, count)) schedule(static) \
    reduction(+ : digits[:WIDE_DIGITS])
    for (int64_t at = 0; at < count; at += CHUNK)
        add_squares(x + at, MIN(CHUNK, count - at), step, digits);
}

const struct kernel ISA(rounding)[] = {{.op = &op_round, .run = round_tensor}, {0}};
