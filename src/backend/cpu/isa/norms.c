/* norms.c: layer and RMS norms, and the sums over rows that give their and biases' gradients. */
#include "backend/cpu/isa/functions.h"

struct moments {
    float mean, scale; /* normalised = (x - mean) * scale */
};

INLINE struct moments moments_of(const struct attrs *attrs, const float *x)
{
    int64_t run = attrs->run;
    float sum = 0, squares = 0;

    if (attrs->centered) {
#pragma omp simd reduction(+ : sum)
        for (int64_t n = 0; n < run; n++)
            sum += x[n];
    }

    float mean = sum / (float)run;
#pragma omp simd reduction(+ : squares)
    for (int64_t n = 0; n < run; n++)
        squares += (x[n] - mean) * (x[n] - mean);
    return (struct moments){mean, 1 / sqrtf(squares / (float)run + (float)attrs->eps)};
}

static void norm(const struct backend *backend, const struct call *c)
{
    int64_t run = c->node->attrs.run, total = tensor_count(&c->in[0]);

#pragma omp parallel num_threads(threads_for(backend, total))
    {
        float *spare = own_workspace(backend), *bias = spare + run;
        const float *weight = read_floats(&c->in[1], 0, run, spare);
        struct range rows = own_share(total / run);

        if (c->node->ninputs > 2)
            ISA(widen)(c->in[2].data, c->in[2].dtype, run, bias);
        else
            zero_floats(bias, run);
        for (int64_t at = rows.begin * run; at < rows.end * run; at += run) {
            const float *x = read_floats(&c->in[0], at, run, spare + 2 * run);
            float *y = begin_write(&c->out[0], at, spare + 3 * run);
            struct moments m = moments_of(&c->node->attrs, x);

#pragma omp simd
            for (int64_t n = 0; n < run; n++)
                y[n] = (x[n] - m.mean) * m.scale * weight[n] + bias[n];
            end_write(&c->out[0], at, run, y);
        }
    }
}

/* With g = dy * weight and u normalised: dx = scale * (g - mean(g) - u * mean(g u)). */
INLINE void input_grad_row(const struct attrs *attrs, const float *x, const float *weight,
                           const float *dy, float *dx)
{
    struct moments m = moments_of(attrs, x);
    int64_t run = attrs->run;
    float sum_g = 0, sum_gx = 0;

#pragma omp simd reduction(+ : sum_g, sum_gx)
    for (int64_t n = 0; n < run; n++) {
        sum_g += dy[n] * weight[n];
        sum_gx += dy[n] * weight[n] * (x[n] - m.mean);
    }

    float mean_g = attrs->centered ? sum_g / (float)run : 0;
    float slope = sum_gx / (float)run * m.scale * m.scale;
#pragma omp simd
    for (int64_t n = 0; n < run; n++)
        dx[n] = m.scale * (dy[n] * weight[n] - mean_g - (x[n] - m.mean) * slope);
}

static void norm_input_grad(const struct backend *backend, const struct call *c)
{
    int64_t run = c->node->attrs.run, total = tensor_count(&c->in[0]);

#pragma omp parallel num_threads(threads_for(backend, total))
    {
        float *spare = own_workspace(backend);
        const float *weight = read_floats(&c->in[1], 0, run, spare);
        struct range rows = own_share(total / run);

        for (int64_t at = rows.begin * run; at < rows.end * run; at += run) {
            float *dx = begin_write(&c->out[0], at, spare + 3 * run);

            input_grad_row(&c->node->attrs, read_floats(&c->in[0], at, run, spare + run), weight,
                           read_floats(&c->in[2], at, run, spare + 2 * run), dx);
            end_write(&c->out[0], at, run, dx);
        }
    }
}

/* Adds what the row at `at` contributes to `sums`. `spare` has room for two rows. */
typedef void row_fn(const struct call *c, int64_t at, int64_t width, float *sums, float *spare);

/* Each thread sums its rows, and the threads' sums are added in order. */
static void sum_rows(const struct backend *backend, const struct call *c, row_fn *add_row)
{
    int64_t width = tensor_count(&c->out[0]), total = tensor_count(&c->in[0]);
    int threads = 1;

    if (width == 0)
        return;
#pragma omp parallel num_threads(threads_for(backend, total))
    {
        float *sums = own_workspace(backend);
        struct range rows = own_share(total / width);

        if (omp_get_thread_num() == 0)
            threads = omp_get_num_threads();
        zero_floats(sums, width);
        for (int64_t row = rows.begin; row < rows.end; row++)
            add_row(c, row * width, width, sums, sums + width);
    }
    if (!c->accumulate)
        zero_floats(c->out[0].data, width);
    for (int thread = 0; thread < threads; thread++)
        add_floats(c->out[0].data, workspace_of(backend->state, thread), width);
}

static void add_weight_grad_row(const struct call *c, int64_t at, int64_t width, float *sums,
                                float *spare)
{
    const float *x = read_floats(&c->in[0], at, width, spare);
    const float *dy = read_floats(&c->in[1], at, width, spare + width);
    struct moments m = moments_of(&c->node->attrs, x);

#pragma omp simd
    for (int64_t n = 0; n < width; n++)
        sums[n] += (x[n] - m.mean) * m.scale * dy[n];
}

static void add_plain_row(const struct call *c, int64_t at, int64_t width, float *sums,
                          float *spare)
{
    add_floats(sums, read_floats(&c->in[0], at, width, spare), width);
}

static void norm_weight_grad(const struct backend *backend, const struct call *c)
{
    sum_rows(backend, c, add_weight_grad_row);
}

static void bias_grad(const struct backend *backend, const struct call *c)
{
    sum_rows(backend, c, add_plain_row);
}

void ISA(install_norms)(struct backend *backend)
{
    backend->kernels[KERNEL_NORM] = norm;
    backend->kernels[KERNEL_NORM_INPUT_GRAD] = norm_input_grad;
    backend->kernels[KERNEL_NORM_WEIGHT_GRAD] = norm_weight_grad;
    backend->kernels[KERNEL_BIAS_GRAD] = bias_grad;
}
