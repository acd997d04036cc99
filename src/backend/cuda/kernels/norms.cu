/* norms.cu: norms, means, and the gradients of biases. A row here is one normalised run; a team
 * reads it several times, but only the first read goes past the cache. */
#include "backend/cuda/kernels/reductions.cuh"

struct moments {
    float mean, scale; /* normalised = (x - mean) * scale */
};

/* A norm's input, with its settings. */
struct runs {
    matrix x;
    int64_t count, run;
    float eps;
    bool centered;
};

static matrix by_run(const tensor *t, int64_t run)
{
    return {t->data, t->dtype, run, false};
}

static runs runs_of(const call *c)
{
    const attrs *a = &c->node->attrs;

    return {by_run(&c->in[0], a->run), tensor_count(&c->in[0]) / a->run, a->run, (float)a->eps,
            a->centered};
}

DEVICE floats normalised(const runs &r, chunk k, moments m)
{
    floats x = load(r.x, k);

    EACH_LANE (i)
        x.at[i] = (x.at[i] - m.mean) * m.scale;
    return x;
}

DEVICE moments moments_of(const runs &r, const team &t)
{
    float sum = 0, squares = 0, mean = 0;

    if (r.centered) {
        t.each([&](chunk k) { sum += sum_of(load(r.x, k), k); });
        mean = t.sum(sum) / (float)r.run;
    }
    t.each([&](chunk k) {
        floats u = normalised(r, k, {mean, 1});

        squares += sum_of(u * u, k);
    });
    return {mean, 1 / sqrtf(t.sum(squares) / (float)r.run + r.eps)};
}

CUDA_KERNEL(norm)
{
    runs r = runs_of(c);
    matrix weight = repeated_row(&c->in[1]), y = by_run(&c->out[0], r.run);
    matrix bias = c->node->ninputs > 2 ? repeated_row(&c->in[2]) : matrix{};

    for_rows(state_of(backend)->stream, r.count, r.run, [=] __device__(team t) {
        moments m = moments_of(r, t);

        t.each(
            [&](chunk k) { store(y, k, normalised(r, k, m) * load(weight, k) + load(bias, k)); });
    });
}

/* With g = dy * weight and u normalised: dx = scale * (g - mean(g) - u * mean(g u)). */
CUDA_KERNEL(norm_input_grad)
{
    runs r = runs_of(c);
    matrix weight = repeated_row(&c->in[1]);
    matrix dy = by_run(&c->in[2], r.run), dx = by_run(&c->out[0], r.run);

    for_rows(state_of(backend)->stream, r.count, r.run, [=] __device__(team t) {
        moments m = moments_of(r, t);
        float sum_g = 0, sum_gu = 0;

        t.each([&](chunk k) {
            floats g = load(dy, k) * load(weight, k);

            sum_g += sum_of(g, k);
            sum_gu += sum_of(g * normalised(r, k, m), k);
        });

        float mean_g = r.centered ? t.sum(sum_g) / (float)r.run : 0;
        float mean_gu = t.sum(sum_gu) / (float)r.run;
        t.each([&](chunk k) {
            floats g = load(dy, k) * load(weight, k), u = normalised(r, k, m);

            EACH_LANE (i)
                g.at[i] = m.scale * (g.at[i] - mean_g - u.at[i] * mean_gu);
            store(dx, k, g);
        });
    });
}

struct weight_term {
    runs r;
    matrix dy;
    const moments *by_row;

    __device__ floats operator()(chunk k) const
    {
        return normalised(r, k, by_row[k.row]) * load(dy, k);
    }
};

/* In as many rounds as it takes for the rows' moments to fit in half the scratch. */
CUDA_KERNEL(norm_weight_grad)
{
    const cuda_state *state = state_of(backend);
    room scratch = state->scratch;
    int64_t most = scratch.bytes / 2 / (int64_t)sizeof(moments), first = 0;
    moments *by_row = (moments *)room_take(&scratch, most * (int64_t)sizeof(moments));
    runs all = runs_of(c);
    call round = *c;

    do {
        runs r = all;

        r.x = matrix_from(all.x, first, 0);
        r.count = MIN(most, all.count - first);
        for_rows(state->stream, r.count, r.run, [=] __device__(team t) {
            moments m = moments_of(r, t);

            if (t.leads)
                by_row[t.row] = m;
        });
        sum_columns(state->stream, scratch, &round, r.count,
                    weight_term{r, matrix_from(by_run(&c->in[1], r.run), first, 0), by_row});
        round.accumulate = true;
    } while ((first += most) < all.count);
}

CUDA_KERNEL(bias_grad)
{
    const cuda_state *state = state_of(backend);
    int64_t width = tensor_count(&c->out[0]);

    sum_columns(state->stream, state->scratch, c, tensor_count(&c->in[0]) / MAX(width, 1),
                matrix_term{by_run(&c->in[0], width)});
}

CUDA_KERNEL(mean)
{
    matrix x = matrix_of(&c->in[0]), y = repeated_row(&c->out[0]);
    float factor = (float)c->node->attrs.factor;

    for_rows(state_of(backend)->stream, tensor_count(&c->out[0]), tensor_width(&c->in[0]),
             [=] __device__(team t) {
                 float sum = 0;

                 t.each([&](chunk k) { sum += sum_of(load(x, k), k); });
                 sum = t.sum(sum);
                 if (t.leads)
                     set(y, 0, t.row, sum * factor);
             });
}

CUDA_KERNEL(mean_grad)
{
    matrix dy = repeated_row(&c->in[0]), dx = matrix_of(&c->out[0]);
    float factor = (float)c->node->attrs.factor;

    for_chunks(state_of(backend)->stream, tensor_count(&c->in[0]), tensor_width(&c->out[0]),
               [=] __device__(chunk k) {
                   floats spread;

                   EACH_LANE (i)
                       spread.at[i] = get(dy, 0, k.row) * factor;
                   store(dx, k, spread);
               });
}

void cuda_install_norms(backend *backend)
{
    backend->kernels[KERNEL_NORM] = norm;
    backend->kernels[KERNEL_NORM_INPUT_GRAD] = norm_input_grad;
    backend->kernels[KERNEL_NORM_WEIGHT_GRAD] = norm_weight_grad;
    backend->kernels[KERNEL_BIAS_GRAD] = bias_grad;
    backend->kernels[KERNEL_MEAN] = mean;
    backend->kernels[KERNEL_MEAN_GRAD] = mean_grad;
}
