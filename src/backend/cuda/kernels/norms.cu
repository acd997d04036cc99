/* norms.cu: norms, and the gradients of biases. A row here is one normalised group; a team
 * reads it several times, but only the first read goes past the cache. */
#include "backend/cuda/kernels/reductions.cuh"
#include "ops/linear.h"
#include "ops/norm.h"

struct moments {
    float mean, scale; /* normalised = (x - mean) * scale */
};

/* A norm's input, with its settings. */
struct groups {
    matrix x;
    int64_t count, size;
    float eps;
    bool centered;
};

static matrix by_group(const tensor *t, int64_t size)
{
    return {t->data, t->dtype, size, false};
}

static groups groups_of(const call *c)
{
    const norm_settings *a = SETTINGS(c->node, norm);

    return {by_group(&c->in[0], a->size), tensor_count(&c->in[0]) / a->size, a->size, (float)a->eps,
            a->centered};
}

DEVICE floats normalised(const groups &r, chunk k, moments m)
{
    floats x = load(r.x, k);

    EACH_LANE (i)
        x.at[i] = (x.at[i] - m.mean) * m.scale;
    return x;
}

DEVICE moments moments_of(const groups &r, const team &t)
{
    float sum = 0, squares = 0, mean = 0;

    if (r.centered) {
        t.each([&](chunk k) { sum += sum_of(load(r.x, k), k); });
        mean = t.sum(sum) / (float)r.size;
    }
    t.each([&](chunk k) {
        floats u = normalised(r, k, {mean, 1});

        squares += sum_of(u * u, k);
    });
    return {mean, 1 / sqrtf(t.sum(squares) / (float)r.size + r.eps)};
}

CUDA_KERNEL(norm)
{
    groups r = groups_of(c);
    matrix weight = repeated_row(&c->in[1]), y = by_group(&c->out[0], r.size);
    matrix bias = c->node->in[NORM_BIAS] ? repeated_row(&c->in[NORM_BIAS]) : matrix{};

    for_rows(state_of(backend)->stream, r.count, r.size, [=] __device__(team t) {
        moments m = moments_of(r, t);

        t.each(
            [&](chunk k) { store(y, k, normalised(r, k, m) * load(weight, k) + load(bias, k)); });
    });
}

/* With g = dy * weight and u normalised: dx = scale * (g - mean(g) - u * mean(g u)). */
CUDA_KERNEL(norm_input_grad)
{
    groups r = groups_of(c);
    moments *by_row = (moments *)c->workspace; /* only norm_grad has one */
    matrix weight = repeated_row(&c->in[1]), addend = by_group(&c->in[NORM_ADDEND], r.size);
    matrix dy = by_group(&c->in[2], r.size), dx = by_group(&c->out[0], r.size);

    for_rows(state_of(backend)->stream, r.count, r.size, [=] __device__(team t) {
        moments m = moments_of(r, t);
        float sum_g = 0, sum_gu = 0;

        t.each([&](chunk k) {
            floats g = load(dy, k) * load(weight, k);

            sum_g += sum_of(g, k);
            sum_gu += sum_of(g * normalised(r, k, m), k);
        });

        float mean_g = r.centered ? t.sum(sum_g) / (float)r.size : 0;
        float mean_gu = t.sum(sum_gu) / (float)r.size;
        t.each([&](chunk k) {
            floats g = load(dy, k) * load(weight, k), u = normalised(r, k, m);

            EACH_LANE (i)
                g.at[i] = m.scale * (g.at[i] - mean_g - u.at[i] * mean_gu);
            store(dx, k, g + load(addend, k));
        });
        if (by_row && t.leads)
            by_row[t.row] = m;
    });
}

struct weight_term {
    groups r;
    matrix dy;
    const moments *by_row;

    __device__ floats operator()(chunk k) const
    {
        return normalised(r, k, by_row[k.row]) * load(dy, k);
    }
};

CUDA_KERNEL(norm_weight_grad)
{
    const cuda_state *state = state_of(backend);
    moments *by_row = (moments *)c->workspace;
    groups r = groups_of(c);

    static_assert(sizeof(moments) == 2 * sizeof(float), "as workspaces.c counts it");
    for_rows(state->stream, r.count, r.size, [=] __device__(team t) {
        moments m = moments_of(r, t);

        if (t.leads)
            by_row[t.row] = m;
    });
    sum_columns(state->stream, state->scratch, c, r.count,
                weight_term{r, by_group(&c->in[1], r.size), by_row});
}

CUDA_KERNEL(norm_grad)
{
    const cuda_state *state = state_of(backend);
    groups r = groups_of(c);
    matrix dy = by_group(&c->in[2], r.size);
    call sums = *c;

    norm_input_grad(backend, c);
    sums.out[0] = c->out[1];
    sum_columns(state->stream, state->scratch, &sums, r.count,
                weight_term{r, dy, (const moments *)c->workspace});
    sums.out[0] = c->out[2];
    if (c->node->noutputs > 2)
        sum_columns(state->stream, state->scratch, &sums, r.count, matrix_term{dy});
}

CUDA_KERNEL(bias_grad)
{
    const cuda_state *state = state_of(backend);
    int64_t width = tensor_count(&c->out[0]);

    sum_columns(state->stream, state->scratch, c, tensor_count(&c->in[0]) / MAX(width, 1),
                matrix_term{c->node->op == &op_bias_grad ? matrix_of(&c->in[0])
                                                         : by_group(&c->in[0], width)});
}

const struct kernel cuda_norms[] = {
    {.op = &op_norm, .run = norm},
    {.op = &op_norm_input_grad, .run = norm_input_grad},
    {.op = &op_norm_weight_grad, .run = norm_weight_grad},
    {.op = &op_norm_grad, .run = norm_grad},
    {.op = &op_bias_grad, .run = bias_grad},
    {.op = &op_norm_bias_grad, .run = bias_grad},
    {},
};
