/* routing.cu: each token's picks, the measures of their balance, and both sides of an all-to-all.
 */
#include "backend/cuda/kernels/experts/rows.cuh"

CUDA_KERNEL(top_k)
{
    const float *probabilities = (const float *)c->in[0].data;
    float *weights = (float *)c->out[0].data;
    int32_t *picks = (int32_t *)c->out[1].data;
    int experts = (int)tensor_width(&c->in[0]), top = (int)tensor_width(&c->out[0]);
    bool renormalizes = SETTINGS(c->node, top_k)->renormalizes;

    for_each(state_of(backend)->stream, tensor_rows(&c->in[0]), [=] __device__(int64_t t) {
        pick_top(probabilities + t * experts, experts, top, renormalizes, picks + t * top,
                 weights + t * top);
    });
}

CUDA_KERNEL(top_k_grad)
{
    const int32_t *picks = (const int32_t *)c->in[0].data;
    const float *probabilities = (const float *)c->in[1].data;
    const float *dweights = (const float *)c->in[2].data;
    float *out = (float *)c->out[0].data;
    int experts = (int)tensor_width(&c->in[1]), top = (int)tensor_width(&c->in[0]);
    bool renormalizes = SETTINGS(c->node, top_k)->renormalizes;

    for_each(state_of(backend)->stream, tensor_rows(&c->in[0]), [=] __device__(int64_t t) {
        pick_top_grad(probabilities + t * experts, experts, top, renormalizes, picks + t * top,
                      dweights + t * top, out + t * experts);
    });
}

/* A block to itself, so that a team may reduce as often as its own row needs. */
static int lone_team_for(int64_t work)
{
    return work < 8 * MOST_THREADS ? 2 * WARP : LARGEST_TEAM<false>;
}

CUDA_KERNEL(count_picks)
{
    const int32_t *picks = (const int32_t *)c->in[BALANCE_PICKS].data;
    const int32_t *lengths = (const int32_t *)c->in[BALANCE_LENGTHS].data;
    int64_t all = tensor_count(&c->in[BALANCE_PICKS]), top = tensor_width(&c->in[BALANCE_PICKS]);
    float *counts = (float *)c->out[0].data;

    for_teams<false>(state_of(backend)->stream, tensor_count(&c->out[0]), 1, lone_team_for(all),
                     [=] __device__(team t) {
                         float count = 0;

                         for (int64_t i = t.member; i < all; i += t.size)
                             count += picks[i] == t.row && (!lengths || lengths[quotient(i, top)]);
                         count = t.sum(count);
                         if (t.leads)
                             counts[t.row] = count;
                     });
}

/* A team has one expert in one sample. It writes its part of the term, or else its slopes. */
static void weigh_balance(cudaStream_t stream, const call *c, float *terms, float *slopes)
{
    const tensor *p = &c->in[BALANCE_PROBABILITIES];
    const float *probabilities = (const float *)p->data;
    const float *dloss = (const float *)c->in[BALANCE_DLOSS].data;
    const int32_t *picks = (const int32_t *)c->in[BALANCE_PICKS].data;
    const int32_t *lengths = (const int32_t *)c->in[BALANCE_LENGTHS].data;
    int64_t samples = tensor_dim(p, 0), experts = tensor_width(p);
    int64_t all = tensor_rows(p) / MAX(samples, 1), top = tensor_width(&c->in[BALANCE_PICKS]);
    float factor = (float)balance_factor(c);

    for_teams<false>(stream, samples * experts, 1, lone_team_for(all * top),
                     [=] __device__(team t) {
                         int64_t sample = t.row / experts, expert = t.row % experts, at = 0, length;
                         float term = 0;

                         for (; (length = example_length(lengths, sample, at, all)); at += length) {
                             int64_t first = sample * all + at, end = first + length;
                             float count = 0;

                             for (int64_t i = first * top + t.member; i < end * top; i += t.size)
                                 count += picks[i] == expert;

                             float slope = factor * t.sum(count) / ((float)length * (float)length);
                             for (int64_t token = first + t.member; token < end; token += t.size)
                                 if (slopes)
                                     slopes[token * experts + expert] = slope * *dloss;
                                 else
                                     term += slope * probabilities[token * experts + expert];
                         }
                         for (at += t.member; slopes && at < all; at += t.size)
                             slopes[(sample * all + at) * experts + expert] = 0;
                         term = t.sum(term);
                         if (t.leads && terms)
                             terms[t.row] = term;
                     });
}

CUDA_KERNEL(balance)
{
    const tensor *p = &c->in[BALANCE_PROBABILITIES];
    cudaStream_t stream = state_of(backend)->stream;
    float *terms = (float *)c->workspace, *out = (float *)c->out[0].data;
    int64_t count = tensor_dim(p, 0) * tensor_width(p);

    weigh_balance(stream, c, terms, nullptr);
    for_teams<false>(stream, 1, 1, lone_team_for(count), [=] __device__(team t) {
        float sum = 0;

        for (int64_t i = t.member; i < count; i += t.size)
            sum += terms[i];
        sum = t.sum(sum);
        if (t.leads)
            *out = sum;
    });
}

CUDA_KERNEL(balance_grad)
{
    weigh_balance(state_of(backend)->stream, c, nullptr, (float *)c->out[0].data);
}

CUDA_KERNEL(pack_tokens)
{
    cudaStream_t stream = state_of(backend)->stream;

    spread_tokens(stream, sort_picks(stream, c), &c->in[DISPATCH_DATA], matrix_of(&c->out[0]));
}

CUDA_KERNEL(sum_tokens)
{
    cudaStream_t stream = state_of(backend)->stream;

    sum_by_token(stream, sort_picks(stream, c), matrix_of(&c->in[DISPATCH_DATA]), &c->out[0]);
}

CUDA_KERNEL(count_tokens)
{
    const pick_groups groups = pick_groups_of(c);
    int64_t samples = tensor_dim(&c->in[DISPATCH_PICKS], 0), ranks = groups.count;
    int64_t each = groups.tokens / MAX(samples, 1), size = samples / ranks, extra = samples % ranks;
    int32_t *counts = (int32_t *)c->out[0].data;

    for_teams<false>(state_of(backend)->stream, ranks * ranks, 1,
                     lone_team_for(groups.tokens / ranks), [=] __device__(team t) {
                         int64_t from = t.row / ranks, first = from * size + MIN(from, extra);
                         int64_t end = (first + size + (from < extra)) * each;
                         float count = 0;

                         for (int64_t token = first * each + t.member; token < end; token += t.size)
                             count += pick_in_group(groups, token, t.row % ranks) >= 0;
                         count = t.sum(count);
                         if (t.leads)
                             counts[t.row] = (int32_t)count;
                     });
}

const struct kernel cuda_routing[] = {
    {.op = &op_top_k, .run = top_k},
    {.op = &op_top_k_grad, .run = top_k_grad},
    {.op = &op_count_picks, .run = count_picks},
    {.op = &op_balance, .run = balance},
    {.op = &op_balance_grad, .run = balance_grad},
    {.op = &op_pack_tokens, .run = pack_tokens},
    {.op = &op_sum_tokens, .run = sum_tokens},
    {.op = &op_count_tokens, .run = count_tokens},
    {},
};
