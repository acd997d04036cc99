/* experts.cu: the experts' products, over all of a rank's rows at once. cuBLAS takes the sizes of
 * the groups from the host, so the forward kernel waits for its sort. The others read rows that an
 * earlier one wrote, and go by that one's sizes. */
#include "backend/cuda/kernels/activations.cuh"
#include "backend/cuda/kernels/dropout.cuh"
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

/* An empty piece may lie where another micro-batch's does. */
static rows_place place_of(const value *v, const tensor *rows)
{
    return v && v->is_local && tensor_count(rows) > 0 ? rows_place{v, rows->data} : rows_place{};
}

static experts_work start_work(const backend *backend, const call *c)
{
    const tensor *x = &c->in[EXPERTS_TOKENS];
    const cuda_state *state = state_of(backend);
    sorted_picks sorted = sort_picks(state->stream, c);
    matrix tokens = {sorted.room.wide, x->dtype, tensor_width(x), false};
    int rows = c->in[EXPERTS_GATE].shape ? (int)EXPERTS_GATE_ROWS : (int)EXPERTS_ROWS;

    spread_tokens(state->stream, sorted, x, tokens);

    row_groups groups = grouped_fetch(backend, sorted.room.counts, sorted.held,
                                      place_of(c->node->in[rows], &c->in[rows]));
    for (int o = 0; o < c->node->noutputs; o++)
        grouped_note(backend, &groups, place_of(c->node->out[o], &c->out[o]));
    return {c, state, sorted, groups, tokens};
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

/* The rows under the stack's dropout. They lie in `room`, which may be where they were. */
static matrix dropped(const experts_work &w, int stack, matrix rows, void *room)
{
    const adapter_masks masks = adapter_masks_of(w.c, stack);
    const tensor *picks = &w.c->in[EXPERTS_PICKS];
    const int32_t *sources = w.sorted.room.sources, *experts = w.sorted.groups.picks;
    const int32_t *origins = (const int32_t *)w.c->in[EXPERTS_ORIGINS].data;
    box whole = box_whole(picks->box.ndims, picks->shape->dim);
    row_map first_picks = map_rows(&picks->box, &whole);
    matrix to = {room, rows.dtype, rows.stride, false};
    int64_t top = w.sorted.groups.top;
    mask m = mask_of(w.c, masks.p);

    if (masks.p == 0)
        return rows;
    first_picks.origin += w.c->first_sample * shape_count(picks->shape);
    for_chunks(w.state->stream, w.groups.rows, rows.stride, [=] __device__(chunk k) {
        int64_t own = quotient(sources[k.row], top);
        int64_t token = origins ? origins[own] : quotient(row_start(first_picks, own), top);
        int64_t first = first_mask_index(&masks, token, experts[sources[k.row]]);

        store(to, k, load(rows, k) * mask_factors(m, first + k.column));
    });
    return to;
}

/* The rows times the adapter's factor, and their experts' A; or on the way back, B. */
static matrix narrowed(const experts_work &w, int stack, matrix rows, bool is_forward)
{
    matrix narrow = narrow_rows(w.c, stack, w.sorted.room.adapters);
    float factor = (float)adapter_factor(w.c, stack);

    by_experts(w, rows, is_forward ? experts_a(stack) : experts_b(stack), is_forward, narrow);
    for_chunks(w.state->stream, factor == 1 ? 0 : w.groups.rows, narrow.stride,
               [=] __device__(chunk k) { store(narrow, k, load(narrow, k) * factor); });
    return narrow;
}

/* Gives the addend, plus what any adapter of the stack makes of the rows; that is in `result`. */
static matrix adapted(const experts_work &w, int stack, matrix rows, bool is_forward, matrix result,
                      matrix addend = {})
{
    if (!has_adapter(w.c, stack))
        return addend;
    by_experts(w, narrowed(w, stack, rows, is_forward),
               is_forward ? experts_b(stack) : experts_a(stack), is_forward, result, addend);
    return result;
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
    matrix kept = dropped(w, EXPERTS_GATE, w.tokens, w.sorted.room.adapters.dropped);

    by_experts(w, w.tokens, EXPERTS_GATE, true, gated, adapted(w, EXPERTS_GATE, kept, true, gated));
    by_experts(w, w.tokens, EXPERTS_UP, true, upped, adapted(w, EXPERTS_UP, kept, true, upped));
    for_chunks(w.state->stream, w.groups.rows, hidden.stride, {gated, upped, hidden},
               [=] __device__(chunk k) {
                   floats gate = load(gated, k), up = load(upped, k);

                   store(hidden, k,
                         evaluate<ACTIVATION_SILU>(gate).y * up * weights[sources[k.row]]);
               });
    kept = dropped(w, EXPERTS_DOWN, hidden, w.sorted.room.adapters.dropped);
    by_experts(w, hidden, EXPERTS_DOWN, true, results,
               adapted(w, EXPERTS_DOWN, kept, true, results));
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
    matrix dhidden = matrix_of(&c->out[EXPERTS_HIDDEN]);
    matrix sum = adapted(w, EXPERTS_DOWN, w.tokens, false, dhidden);

    by_experts(w, w.tokens, EXPERTS_DOWN, false, dhidden, dropped(w, EXPERTS_DOWN, sum, sum.data));
    differentiate_hidden(w);
    if (!dx->shape)
        return;

    matrix dgated = matrix_of(&c->out[EXPERTS_DGATED]), dupped = matrix_of(&c->out[EXPERTS_DUPPED]);
    matrix results = result_rows(w, dx);
    sum = adapted(w, EXPERTS_GATE, dgated, false, results);
    sum = adapted(w, EXPERTS_UP, dupped, false, results, sum);
    by_experts(w, dgated, EXPERTS_GATE, false, results, dropped(w, EXPERTS_GATE, sum, sum.data));
    by_experts(w, dupped, EXPERTS_UP, false, results, results);
    sum_by_token(w.state->stream, w.sorted, results, dx);
}

/* Of each expert's matrix, from both sides of its product. */
static void find_gradient(const experts_work &w, const tensor *out, matrix dresult, matrix input)
{
    product p = {};

    p.m = tensor_dim(out, 1);
    p.n = tensor_dim(out, 2);
    p.a = matrix_transposed(dresult);
    p.b = input;
    p.c = matrix_of(out);
    p.addend = w.c->accumulate ? p.c : matrix{};
    grouped_multiply(w.state, &w.groups, p);
}

CUDA_KERNEL(experts_weight_grad)
{
    const experts_work w = start_work(backend, c);
    matrix rows = matrix_of(&c->in[EXPERTS_ROWS]);
    bool is_down = c->node->op == &op_experts_down_grad;

    find_gradient(w, &c->out[0], is_down ? w.tokens : rows, is_down ? rows : w.tokens);
}

CUDA_KERNEL(experts_adapter_grad)
{
    const experts_work w = start_work(backend, c);
    int stack = adapted_stack(c);
    matrix rows = matrix_of(&c->in[EXPERTS_ROWS]);
    matrix dresult = stack == EXPERTS_DOWN ? w.tokens : rows;
    matrix input =
        dropped(w, stack, stack == EXPERTS_DOWN ? rows : w.tokens, w.sorted.room.adapters.dropped);

    find_gradient(w, &c->out[EXPERTS_DB], dresult, narrowed(w, stack, input, true));
    find_gradient(w, &c->out[EXPERTS_DA], narrowed(w, stack, dresult, false), input);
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
    {.op = &op_experts_adapter_grad, .run = experts_adapter_grad, .prepare = prepare_groups},
    {.op = &op_experts_down_adapter_grad, .run = experts_adapter_grad, .prepare = prepare_groups},
    {},
};
