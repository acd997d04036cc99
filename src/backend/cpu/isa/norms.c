/* norms.c: layer and RMS norms, and the sums over rows that give their and biases' gradients. */
#include "backend/cpu/isa/exact/sums.h"
#include "backend/cpu/isa/functions.h"
#include "ops/linear.h"
#include "ops/norm.h"

struct moments {
    float mean, scale; /* normalised = (x - mean) * scale */
};

INLINE struct moments moments_of(const struct norm_settings *s, const float *x)
{
    int64_t size = s->size;
    float mean = s->centered ? sum_floats(x, size) / (float)size : 0, squares[MOST_LANES] = {0};

    IN_LANES(size, squares[lane] = fused(x[i] - mean, x[i] - mean, squares[lane]));
    return (struct moments){mean, 1 / sqrtf(lanes_total(squares) / (float)size + (float)s->eps)};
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
                y[n] = fused((x[n] - m.mean) * m.scale, weight[n], bias[n]);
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
    float sums_g[MOST_LANES] = {0}, sums_gx[MOST_LANES] = {0};

    IN_LANES(size, {
        float g = dy[i] * weight[i];

        sums_g[lane] += g;
        sums_gx[lane] = fused(g, x[i] - m.mean, sums_gx[lane]);
    });

    float mean_g = s->centered ? lanes_total(sums_g) / (float)size : 0;
    float slope = lanes_total(sums_gx) / (float)size * m.scale * m.scale;
#pragma omp simd
    for (int64_t n = 0; n < size; n++)
        dx[n] = m.scale * fused(m.mean - x[n], slope, fused(dy[n], weight[n], -mean_g));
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

/* Adds one row's part of dweight. `spare` has room for a row. */
INLINE void add_weight_terms(const struct adder *adder, void *sums, const float *x,
                             struct moments m, const float *dy, int64_t size, float *spare)
{
    float *plain = sums;

    if (adder_is_exact(adder)) {
#pragma omp simd
        for (int64_t n = 0; n < size; n++)
            spare[n] = (x[n] - m.mean) * m.scale * dy[n];
        add_leaves(adder, sums, spare, size);
        return;
    }
#pragma omp simd
    for (int64_t n = 0; n < size; n++)
        plain[n] = fused((x[n] - m.mean) * m.scale, dy[n], plain[n]);
}

/* Adds the threads' sums in order. They lie so far into their workspaces. */
static void add_threads(const struct call *c, int output, int threads, int64_t offset)
{
    const struct tensor *out = &c->out[output];

    if (!c->accumulate)
        zero_sums(out->dtype, out->data, tensor_count(out));
    for (int thread = 0; thread < threads; thread++)
        add_sums(out->dtype, out->data, workspace_of(c, thread) + offset, tensor_count(out));
}

static void norm_grad(const struct backend *backend, const struct call *c)
{
    enum { DWEIGHT = 1, DBIAS };
    int64_t size = SETTINGS(c->node, norm)->size, total = tensor_count(&c->in[0]);
    const struct adder for_weight = adder_by_element(c, 0, DWEIGHT);
    const struct adder for_bias = adder_by_element(c, 0, DBIAS);
    int threads = 1;

#pragma omp parallel num_threads(threads_for(backend, total))
    {
        float *dweight = own_workspace(c), *dbias = dweight + SUM_FLOATS * size;
        float *spare = dbias + SUM_FLOATS * size;
        const float *weight = read_floats(&c->in[1], 0, size, spare);
        struct range rows = own_share(total / size);

        if (omp_get_thread_num() == 0)
            threads = omp_get_num_threads();
        zero_floats(dweight, spare - dweight);
        for (int64_t at = rows.begin * size; at < rows.end * size; at += size) {
            const float *x = read_floats(&c->in[0], at, size, spare + size);
            const float *dy = read_floats(&c->in[2], at, size, spare + 2 * size);
            float *dx = begin_write(&c->out[0], at, spare + 3 * size);
            struct moments m = input_grad_row(SETTINGS(c->node, norm), x, weight, dy, dx);

            add_weight_terms(&for_weight, dweight, x, m, dy, size, spare + 4 * size);
            if (c->node->noutputs > DBIAS)
                add_terms(&for_bias, dbias, dy, size);
            if (c->node->in[NORM_ADDEND])
                add_floats(dx, read_floats(&c->in[NORM_ADDEND], at, size, spare + size), size);
            end_write(&c->out[0], at, size, dx);
        }
    }
    for (int o = DWEIGHT; o < c->node->noutputs; o++)
        add_threads(c, o, threads, (o - DWEIGHT) * (SUM_FLOATS * size));
}

/* Adds what the row at `at` contributes to `sums`. `spare` has room for three rows. */
typedef void row_fn(const struct call *c, const struct adder *adder, int64_t at, int64_t width,
                    void *sums, float *spare);

static void sum_rows(const struct backend *backend, const struct call *c, row_fn *add_row)
{
    int64_t width = tensor_count(&c->out[0]), total = tensor_count(&c->in[0]);
    const struct adder adder = adder_by_element(c, 0, 0);
    int threads = 1;

    if (width == 0)
        return;
#pragma omp parallel num_threads(threads_for(backend, total))
    {
        float *sums = own_workspace(c);
        struct range rows = own_share(total / width);

        if (omp_get_thread_num() == 0)
            threads = omp_get_num_threads();
        zero_sums(c->out[0].dtype, sums, width);
        for (int64_t row = rows.begin; row < rows.end; row++)
            add_row(c, &adder, row * width, width, sums, sums + SUM_FLOATS * width);
    }
    add_threads(c, 0, threads, 0);
}

static void add_weight_grad_row(const struct call *c, const struct adder *adder, int64_t at,
                                int64_t width, void *sums, float *spare)
{
    const float *x = read_floats(&c->in[0], at, width, spare);
    const float *dy = read_floats(&c->in[1], at, width, spare + width);

    add_weight_terms(adder, sums, x, moments_of(SETTINGS(c->node, norm), x), dy, width,
                     spare + 2 * width);
}

static void add_plain_row(const struct call *c, const struct adder *adder, int64_t at,
                          int64_t width, void *sums, float *spare)
{
    add_terms(adder, sums, read_floats(&c->in[0], tensor_offset(&c->in[0], at), width, spare),
              width);
}

static void norm_weight_grad(const struct backend *backend, const struct call *c)
{
    sum_rows(backend, c, add_weight_grad_row);
}

static void bias_grad(const struct backend *backend, const struct call *c)
{
    sum_rows(backend, c, add_plain_row);
}

/* For norm_grad, which needs the most: two rows of sums, and five of floats. */
static struct workspace_size few_rows(const struct call *c)
{
    return floats_per_thread((2 * SUM_FLOATS + 5) * shape_width(c->in[0].shape));
}

const struct kernel ISA(norms)[] = {
    {.op = &op_norm, .run = norm, .workspace = few_rows},
    {.op = &op_norm_input_grad, .run = norm_input_grad, .workspace = few_rows},
    {.op = &op_norm_weight_grad, .run = norm_weight_grad, .workspace = few_rows},
    {.op = &op_norm_grad, .run = norm_grad, .workspace = few_rows},
    {.op = &op_bias_grad, .run = bias_grad, .workspace = few_rows},
    {.op = &op_norm_bias_grad, .run = bias_grad, .workspace = few_rows},
    {0},
};
