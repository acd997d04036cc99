/* experts.cu: the experts' products, over all of a rank's rows at once. cuBLAS takes the sizes of
 * the groups from the host, so each of these kernels waits for the sort. */
#include "backend/cuda/kernels/activations.cuh"
#include "backend/cuda/kernels/experts/rows.cuh"

extern "C" {
#include "backend/cuda/experts/grouped.h"
}

struct experts_work {
    const call *c;
    const cuda_state *state;
    sorted_picks sorted;
    row_groups groups;
    matrix tokens; /* in the rows' order */
};

static experts_work start_work(const backend *backend, const call *c)
{
    const tensor *x = &c->in[EXPERTS_TOKENS];
    const cuda_state *state = state_of(backend);
    sorted_picks sorted = sort_picks(state->stream, c);
    matrix tokens = {sorted.room.wide, x->dtype, tensor_width(x), false};

    spread_tokens(state->stream, sorted, x, tokens);
    return {c, state, sorted, grouped_fetch(backend, sorted.room.counts, sorted.held), tokens};
}

/* result = rows times each one's expert's matrix + addend. */
static void by_experts(const experts_work &w, matrix rows, int stack, bool transposed,
                       matrix result, matrix addend = {})
{
    const tensor *weights = &w.c->in[stack];
    product p = {};

    p.n = tensor_dim(weights, transposed ? 1 : 2);
    p.k = tensor_dim(weights, transposed ? 2 : 1);
    p.a = rows;
    p.b = transposed ? matrix_transposed(matrix_of(weights)) : matrix_of(weights);
    p.c = result;
    p.addend = addend;
    grouped_multiply(w.state, &w.groups, p);
}

/* They take the place of the gathered tokens. */
static matrix result_rows(const experts_work &w, const tensor *result)
{
    return {w.sorted.room.wide, result->dtype, tensor_width(result), false};
}

CUDA_KERNEL(experts_forward)
{
    const experts_work w = start_work(backend, c);
    const float *weights = (const float *)c->in[EXPERTS_WEIGHTS].data;
    const int32_t *sources = w.sorted.room.sources;
    matrix gated = matrix_of(&c->out[EXPERTS_GATED]), upped = matrix_of(&c->out[EXPERTS_UPPED]);
    matrix hidden = w.sorted.room.hidden, results = result_rows(w, &c->out[EXPERTS_Y]);

    by_experts(w, w.tokens, EXPERTS_GATE, true, gated);
    by_experts(w, w.tokens, EXPERTS_UP, true, upped);
    for_chunks(w.state->stream, w.groups.rows, hidden.stride, {gated, upped, hidden},
               [=] __device__(chunk k) {
                   floats gate = load(gated, k), up = load(upped, k);

                   store(hidden, k,
                         evaluate<ACTIVATION_SILU>(gate).y * up * weights[sources[k.row]]);
               });
    by_experts(w, hidden, EXPERTS_DOWN, true, results);
    sum_by_token(w.state->stream, w.sorted, results, &c->out[EXPERTS_Y]);
}

/* The hidden rows first hold their own gradient. */
static void differentiate_hidden(const experts_work &w)
{
    const tensor *in = w.c->in, *out = w.c->out;
    const float *weights = (const float *)in[EXPERTS_WEIGHTS].data;
    const int32_t *sources = w.sorted.room.sources;
    float *dweights = (float *)out[EXPERTS_DWEIGHTS].data;
    matrix gated = matrix_of(&in[EXPERTS_GATE_ROWS]), upped = matrix_of(&in[EXPERTS_UP_ROWS]);
    matrix hidden = matrix_of(&out[EXPERTS_HIDDEN]);
    matrix dgated = matrix_of(&out[EXPERTS_DGATED]), dupped = matrix_of(&out[EXPERTS_DUPPED]);

    for_each(w.state->stream, tensor_count(&out[EXPERTS_DWEIGHTS]),
             [=] __device__(int64_t i) { dweights[i] = 0; });
    for_rows(w.state->stream, hidden.stride ? w.groups.rows : 0, hidden.stride,
             [=] __device__(team t) {
                 float dweight = 0;

                 t.each([&](chunk k) {
                     floats gate = load(gated, k), up = load(upped, k), d = load(hidden, k);
                     points active = evaluate<ACTIVATION_SILU>(gate);
                     float weight = weights[sources[k.row]];

                     dweight += sum_of(d * active.y * up, k);
                     store(hidden, k, active.y * up * weight);
                     store(dgated, k, d * up * active.slope * weight);
                     store(dupped, k, d * active.y * weight);
                 });
                 dweight = t.sum(dweight);
                 if (t.leads)
                     dweights[sources[t.row]] = dweight;
             });
}

CUDA_KERNEL(experts_input_grad)
{
    const experts_work w = start_work(backend, c);
    const tensor *dx = &c->out[EXPERTS_DX];

    by_experts(w, w.tokens, EXPERTS_DOWN, false, matrix_of(&c->out[EXPERTS_HIDDEN]));
    differentiate_hidden(w);
    if (!dx->shape)
        return;

    matrix results = result_rows(w, dx);
    by_experts(w, matrix_of(&c->out[EXPERTS_DGATED]), EXPERTS_GATE, false, results);
    by_experts(w, matrix_of(&c->out[EXPERTS_DUPPED]), EXPERTS_UP, false, results, results);
    sum_by_token(w.state->stream, w.sorted, results, dx);
}

CUDA_KERNEL(experts_weight_grad)
{
    const experts_work w = start_work(backend, c);
    matrix rows = matrix_of(&c->in[EXPERTS_ROWS]);
    bool is_down = c->node->op == &op_experts_down_grad;
    product p = {};

    p.m = tensor_dim(&c->out[0], 1);
    p.n = tensor_dim(&c->out[0], 2);
    p.a = matrix_transposed(is_down ? w.tokens : rows);
    p.b = is_down ? rows : w.tokens;
    p.c = matrix_of(&c->out[0]);
    p.addend = c->accumulate ? p.c : matrix{};
    grouped_multiply(w.state, &w.groups, p);
}

static const char *prepare_groups(const backend *backend, const call *c)
{
    return grouped_prepare(state_of(backend), backend, range_size(pick_groups_of(c).held));
}

const struct kernel cuda_experts[] = {
    {.op = &op_experts, .run = experts_forward, .prepare = prepare_groups},
    {.op = &op_experts_input_grad, .run = experts_input_grad, .prepare = prepare_groups},
    {.op = &op_experts_weight_grad, .run = experts_weight_grad, .prepare = prepare_groups},
    {.op = &op_experts_down_grad, .run = experts_weight_grad, .prepare = prepare_groups},
    {},
};
