/* norms.c: layer and RMS norms, and the sums over rows that give their and biases' gradients. */
#include "backend/cpu/isa/functions.h"
#include "ops/linear.h"
#include "ops/norm.h"

struct moments {
    float mean, scale; /* normalised = (x - mean) * scale */
};

INLINE struct moments moments_of(const struct norm_settings *s, const float *x)
{
    int64_t size = s->size;
    float sum = 0, squares = 0;

    if (s->centered) {
#pragma omp simd reduction(+ : sum)
        for (int64_t n = 0; n < size; n++)
            sum += x[n];
    }

    float mean = sum / (float)size;
#pragma omp simd reduction(+ : squares)
    for (int64_t n = 0; n < size; n++)
        squares += (x[n] - mean) * (x[n] - mean);
    return (struct moments){mean, 1 / sqrtf(squares / (float)size + (float)s->eps)};
}

static void norm(const struct backend *backend, const struct call *c)
{
    int64_t size = SETTINGS(c->node, norm)->size, total = tensor_count(&c->in[0]);

#pragma omp parallel num_threads(threads_for(backend, total))
    {
        float *spare = own_workspace(c), *bias = spare + size;
        const float *weight = read_floats(&c->in[1], 0, size, spare);
        struct range rows = own_share(total / size);

        if (c->node->in[NORM_BIAS])
            ISA(widen)(c->in[NORM_BIAS].data, c->in[NORM_BIAS].dtype, size, bias);
        else
            zero_floats(bias, size);
        for (int64_t at = rows.begin * size; at < rows.end * size; at += size) {
            const float *x = read_floats(&c->in[0], at, size, spare + 2 * size);
            float *y = begin_write(&c->out[0], at, spare + 3 * size);
            struct moments m = moments_of(SETTINGS(c->node, norm), x);

#pragma omp simd
            for (int64_t n = 0; n < size; n++)
                y[n] = (x[n] - m.mean) * m.scale * weight[n] + bias[n];
            end_write(&c->out[0], at, size, y);
        }
    }
}

/* With g = dy * weight and u normalised: dx = scale * (g - mean(g) - u * mean(g u)). */
INLINE struct moments input_grad_row(const struct norm_settings *s, const float *x,
                                     const float *weight, const float *dy, float *dx)
{
    struct moments m = moments_of(s, x);
    int64_t size = s->size;
    float sum_g = 0, sum_gx = 0;

#pragma omp simd reduction(+ : sum_g, sum_gx)
    for (int64_t n = 0; n < size; n++) {
        sum_g += dy[n] * weight[n];
        sum_gx += dy[n] * weight[n] * (x[n] - m.mean);
    }

    float mean_g = s->centered ? sum_g / (float)size : 0;
    float slope = sum_gx / (float)size * m.scale * m.scale;
#pragma omp simd
    for (int64_t n = 0; n < size; n++)
        dx[n] = m.scale * (dy[n] * weight[n] - mean_g - (x[n] - m.mean) * slope);
    return m;
}

static void norm_input_grad(const struct backend *backend, const struct call *c)
{
    int64_t size = SETTINGS(c->node, norm)->size, total = tensor_count(&c->in[0]);

#pragma omp parallel num_threads(threads_for(backend, total))
    {
        float *spare = own_workspace(c);
        const float *weight = read_floats(&c->in[1], 0, size, spare);
        struct range rows = own_share(total / size);

        for (int64_t at = rows.begin * size; at < rows.end * size; at += size) {
            float *dx = begin_write(&c->out[0], at, spare + 3 * size);

            input_grad_row(SETTINGS(c->node, norm), read_floats(&c->in[0], at, size, spare + size),
                           weight, read_floats(&c->in[2], at, size, spare + 2 * size), dx);
            if (c->node->in[NORM_ADDEND])
                add_floats(dx, read_floats(&c->in[NORM_ADDEND], at, size, spare + size), size);
            end_write(&c->out[0], at, size, dx);
        }
    }
}

/* Each thread sums its rows, and the threads' sums are added in order. */
static void norm_grad(const struct backend *backend, const struct call *c)
{
    int64_t size = SETTINGS(c->node, norm)->size, total = tensor_count(&c->in[0]);
    int threads = 1;

#pragma omp parallel num_threads(threads_for(backend, total))
    {
        float *dweight = own_workspace(c), *dbias = dweight + size, *spare = dbias + size;
        const float *weight = read_floats(&c->in[1], 0, size, spare);
        struct range rows = own_share(total / size);

        if (omp_get_thread_num() == 0)
            threads = omp_get_num_threads();
        zero_floats(dweight, 2 * size);
        for (int64_t at = rows.begin * size; at < rows.end * size; at += size) {
            const float *x = read_floats(&c->in[0], at, size, spare + size);
            const float *dy = read_floats(&c->in[2], at, size, spare + 2 * size);
            float *dx = begin_write(&c->out[0], at, spare + 3 * size);
            struct moments m = input_grad_row(SETTINGS(c->node, norm), x, weight, dy, dx);

#pragma omp simd
            for (int64_t n = 0; n < size; n++) {
                dweight[n] += (x[n] - m.mean) * m.scale * dy[n];
                dbias[n] += dy[n];
            }
            if (c->node->in[NORM_ADDEND])
                add_floats(dx, read_floats(&c->in[NORM_ADDEND], at, size, spare + size), size);
            end_write(&c->out[0], at, size, dx);
        }
    }
    for (int o = 1; o < c->node->noutputs; o++) {
        zero_floats(c->out[o].data, size);
        for (int thread = 0; thread < threads; thread++)
            add_floats(c->out[o].data, workspace_of(c, thread) + (o - 1) * size, size);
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
        float *sums = own_workspace(c);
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
        add_floats(c->out[0].data, workspace_of(c, thread), width);
}

static void add_weight_grad_row(const struct call *c, int64_t at, int64_t width, float *sums,
                                float *spare)
{
    const float *x = read_floats(&c->in[0], at, width, spare);
    const float *dy = read_floats(&c->in[1], at, width, spare + width);
    struct moments m = moments_of(SETTINGS(c->node, norm), x);

#pragma omp simd
    for (int64_t n = 0; n < width; n++)
        sums[n] += (x[n] - m.mean) * m.scale * dy[n];
}

static void add_plain_row(const struct call *c, int64_t at, int64_t width, float *sums,
                          float *spare)
{
    add_floats(sums, read_floats(&c->in[0], tensor_offset(&c->in[0], at), width, spare), width);
}

static void norm_weight_grad(const struct backend *backend, const struct call *c)
{
    sum_rows(backend, c, add_weight_grad_row);
}

static void bias_grad(const struct backend *backend, const struct call *c)
{
    sum_rows(backend, c, add_plain_row);
}

static struct workspace_size six_rows(const struct call *c)
{
    return floats_per_thread(6 * shape_width(c->in[0].shape));
}

const struct kernel ISA(norms)[] = {
    {.op = &op_norm, .run = norm, .workspace = six_rows},
    {.op = &op_norm_input_grad, .run = norm_input_grad, .workspace = six_rows},
    {.op = &op_norm_weight_grad, .run = norm_weight_grad, .workspace = six_rows},
    {.op = &op_norm_grad, .run = norm_grad, .workspace = six_rows},
    {.op = &op_bias_grad, .run = bias_grad, .workspace = six_rows},
    {.op = &op_norm_bias_grad, .run = bias_grad, .workspace = six_rows},
    {0},
};
