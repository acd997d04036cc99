/* ref.c: the table, and the kernels that the optimizer and reshards use. */
#include "backend/ref/ref.h"

#include <math.h>

#include "backend/ref/element.h"

static void adamw(const struct backend *backend, const struct update *u)
{
    (void)backend;
    for (int64_t i = 0; i < u->count; i++) {
        double g = u->gradient[i] * u->gradient_scale;
        double m = u->betas[0] * u->moments[0][i] + (1 - u->betas[0]) * g;
        double v = u->betas[1] * u->moments[1][i] + (1 - u->betas[1]) * g * g;
        double step = m / u->corrections[0] / (sqrt(v / u->corrections[1]) + u->eps);

        u->moments[0][i] = (float)m;
        u->moments[1][i] = (float)v;
        u->weights[i] = (float)(u->weights[i] * (1 - u->lr * u->decay) - u->lr * step);
    }
}

static void sgd(const struct backend *backend, const struct update *u)
{
    (void)backend;
    for (int64_t i = 0; i < u->count; i++) {
        double step = u->gradient[i] * u->gradient_scale + u->decay * u->weights[i];

        if (u->moments[0]) {
            step += u->momentum * u->moments[0][i];
            u->moments[0][i] = (float)step;
        }
        u->weights[i] = (float)(u->weights[i] - u->lr * step);
    }
}

static double sum_squares(const struct backend *backend, const float *x, int64_t count)
{
    double sum = 0;

    (void)backend;
    for (int64_t i = 0; i < count; i++)
        sum += (double)x[i] * x[i];
    return sum;
}

static void combine(void *out, const void *const *terms, int term_count, int64_t count,
                    enum dtype dtype, enum pending reduction)
{
    for (int64_t i = 0; i < count; i++) {
        double total = element_get(terms[0], dtype, i);

        for (int t = 1; t < term_count; t++) {
            double term = element_get(terms[t], dtype, i);

            total = reduction == PENDING_MAX ? fmax(total, term) : total + term;
        }
        element_set(out, dtype, i, (float)total);
    }
}

struct kernel reference_kernel(const struct op *op)
{
    static const struct kernel *const tables[] = {ref_pointwise, ref_layers, ref_attention,
                                                  ref_losses, NULL};

    return kernel_find(tables, op);
}

static struct kernel find(const struct backend *backend, const struct op *op)
{
    (void)backend;
    return reference_kernel(op);
}

struct backend backend_reference(void)
{
    return (struct backend){
        .description = "reference kernels",
        .threads = 1,
        .kernel = find,
        .adamw = adamw,
        .sgd = sgd,
        .sum_squares = sum_squares,
        .combine = combine,
    };
}
