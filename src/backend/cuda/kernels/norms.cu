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

    for_rows(state_of(backend)->stream, r.count, r.size, {r.x, y}, [=] __device__(team t) {
        t.each([&](chunk k) { prefetch(r.x, k); });

        moments m = moments_of(r, t);
        t.each([&](chunk k) {
            chunk any = of_any_type(k);

            store(y, k, normalised(r, k, m) * load(weight, any) + load(bias, any));
        });
    });
}

struct gradient_operands {
    matrix weight, dy, addend, dx;
};

static gradient_operands gradient_operands_of(const call *c, int64_t size)
{
    return {repeated_row(&c->in[1]), by_group(&c->in[2], size), by_group(&c->in[NORM_ADDEND], size),
            by_group(&c->out[norm_dx_output(c->node)], size)};
}

/* With g = dy * weight and u normalised: dx = scale * (g - mean(g) - u * mean(g u)). */
DEVICE floats input_gradient(floats g, const floats &u, float scale, float mean_g, float mean_gu)
{
    EACH_LANE (i)
        g.at[i] = scale * (g.at[i] - mean_g - u.at[i] * mean_gu);
    return g;
}

CUDA_KERNEL(norm_input_grad)
{
    groups r = groups_of(c);
    gradient_operands o = gradient_operands_of(c, r.size);
    moments *by_row = (moments *)c->workspace; /* only norm_grad has one */

    for_rows(state_of(backend)->stream, r.count, r.size, {r.x, o.dy, o.addend, o.dx},
             [=] __device__(team t) {
                 t.each(
                     [&](chunk k) { prefetch(r.x, k), prefetch(o.dy, k), prefetch(o.addend, k); });

                 moments m = moments_of(r, t);
                 values<2> sums = {}; /* of g, and of g u */
                 t.each([&](chunk k) {
                     floats g = load(o.dy, k) * load(o.weight, of_any_type(k));

                     sums.at[0] += sum_of(g, k);
                     sums.at[1] += sum_of(g * normalised(r, k, m), k);
                 });
                 sums = t.sums(sums);

                 float mean_g = r.centered ? sums.at[0] / (float)r.size : 0;
                 float mean_gu = sums.at[1] / (float)r.size;
                 t.each([&](chunk k) {
                     floats g = load(o.dy, k) * load(o.weight, of_any_type(k));

                     store(o.dx, k,
                           input_gradient(g, normalised(r, k, m), m.scale, mean_g, mean_gu) +
                               load(o.addend, k));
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
    matrix dy = by_group(&c->in[1], r.size);

    static_assert(sizeof(moments) == 2 * sizeof(float), "as workspaces.c counts it");
    for_rows(state->stream, r.count, r.size, [=] __device__(team t) {
        moments m = moments_of(r, t);

        if (t.leads)
            by_row[t.row] = m;
    });
    sum_columns(state, &c->out[0], c->accumulate, r.count, {r.x, dy}, weight_term{r, dy, by_row});
}

/* One pass over memory. A thread keeps to one chunk of every `teams`-th row, and so can hold its
 * part of the parameters' gradients, which it leaves in that team's row of their matrices. */
template <bool PLAIN>
static void sweep_norm(cudaStream_t stream, groups r, gradient_operands o, int64_t teams,
                       matrix dweights, matrix dbiases)
{
    float share = 1 / (float)r.size;
    int rounds = (int)ceil_div(r.count, MAX(teams, 1));

    for_teams<PLAIN>(stream, teams, r.size, (int)team_to_cover(r.size), [=] __device__(team t) {
        chunk own = chunk_at(t.row, t.member * LANES, t.width);
        floats dweight = {}, dbias = {};

        int64_t row = t.row;
        for (int round = 0; round < rounds; round++, row += teams) {
            chunk k = {row, own.column, row < r.count ? own.count : 0, t.is_plain};
            chunk next = {row + teams, k.column, row + teams < r.count ? k.count : 0, t.is_plain};
            floats u = load(r.x, k), dy = load(o.dy, k);
            prefetch(r.x, next), prefetch(o.dy, next), prefetch(o.addend, k);

            floats g = dy * load(o.weight, own);
            values<2> means = {}; /* of x, and of g */
            if (r.centered)
                means = t.sums<2>({sum_of(u) * share, sum_of(g) * share});
            EACH_LANE (i)
                u.at[i] = i < k.count ? u.at[i] - means.at[0] : 0;

            values<2> seconds = t.sums<2>({sum_of(u * u) * share, sum_of(g * u) * share});
            float scale = 1 / sqrtf(seconds.at[0] + r.eps);
            u = u * scale;
            store(o.dx, k,
                  input_gradient(g, u, scale, means.at[1], seconds.at[1] * scale) +
                      load(o.addend, k));
            dweight = dweight + dy * u;
            dbias = dbias + dy;
        }
        store(dweights, own, dweight);
        if (dbiases.data)
            store(dbiases, own, dbias);
    });
}

CUDA_KERNEL(norm_grad)
{
    const cuda_state *state = state_of(backend);
    groups r = groups_of(c);
    gradient_operands o = gradient_operands_of(c, r.size);
    const tensor *dweight = &c->out[norm_dweight_output(c->node)];
    const tensor *dbias = c->node->noutputs > 2 ? dweight + 1 : nullptr;
    int64_t team_size = team_to_cover(r.size), pitch = team_size * LANES;

    bool is_plain = are_plain({r.x, o.dy, o.addend, o.dx});
    int most = is_plain ? LARGEST_TEAM<true> : LARGEST_TEAM<false>;

    if (team_size > most) {
        norm_input_grad(backend, c);
        sum_columns(state, dweight, c->accumulate, r.count, {r.x, o.dy},
                    weight_term{r, o.dy, (const moments *)c->workspace});
        if (dbias)
            sum_columns(state, dbias, c->accumulate, r.count, o.dy);
        return;
    }

    /* As many as the card runs at once. */
    int64_t teams = MIN(r.count, state->processors * (most / team_size));
    room scratch = state->scratch;
    matrix dweights = {room_take(&scratch, teams * pitch * 4), DTYPE_F32, pitch}, dbiases = {};

    if (dbias)
        dbiases = {room_take(&scratch, teams * pitch * 4), DTYPE_F32, pitch};
    (is_plain ? sweep_norm<true> : sweep_norm<false>)(state->stream, r, o, teams, dweights,
                                                      dbiases);
    add_rows(state->stream, teams, r.size, c->accumulate, {dweights, repeated_row(dweight)},
             dbias ? row_sum{dbiases, repeated_row(dbias)} : row_sum{});
}

CUDA_KERNEL(bias_grad)
{
    int64_t width = tensor_count(&c->out[0]);

    sum_columns(state_of(backend), &c->out[0], c->accumulate,
                tensor_count(&c->in[0]) / MAX(width, 1),
                c->node->op == &op_bias_grad ? matrix_of(&c->in[0]) : by_group(&c->in[0], width));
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
