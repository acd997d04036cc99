/* dpo.cu: DPO's loss. The thread of a pair's first token walks the pair, so its sum has one order
 * wherever the pair lies. That is a few operations for each token, beside the head's products. */
#include "backend/cuda/kernels/reductions.cuh"
#include "ops/reductions/dpo.h"

/* The operands that the loss and its gradient share, by token of the micro-batch. */
struct packed_pairs {
    const float *sums, *reference, *margins;
    const int32_t *targets, *sides;
    int64_t tokens, width;
    float beta;
};

static packed_pairs pairs_of(const call *c, const tensor *margins)
{
    return {(const float *)c->in[DPO_SUMS].data,
            (const float *)c->in[DPO_REFERENCE].data,
            (const float *)margins->data,
            (const int32_t *)c->in[DPO_TARGETS].data,
            (const int32_t *)c->in[DPO_SIDES].data,
            tensor_count(margins),
            tensor_width(margins),
            (float)SETTINGS(c->node, dpo)->beta};
}

/* Runs body(token, its sign in the margin) for each target of the pair that starts at `first`. */
template <typename Body> DEVICE void each_target(const packed_pairs &p, int64_t first, Body body)
{
    int64_t row_end = (quotient(first, p.width) + 1) * p.width;

    for (int64_t t = first; t < row_end && (t == first || p.sides[t] > SIDE_FIRST); t++)
        if (p.targets[t] >= 0)
            body(t, p.sides[t] == SIDE_REJECTED ? -1.0F : 1.0F);
}

DEVICE float reward_of(const packed_pairs &p, int64_t first)
{
    return p.beta * (p.margins[first] - p.reference[first]);
}

static void write_margins(cudaStream_t stream, packed_pairs p, float *margins)
{
    for_each(stream, p.tokens, [=] __device__(int64_t token) {
        double margin = 0;

        if (p.sides[token] == SIDE_FIRST)
            each_target(p, token, [&](int64_t t, float sign) {
                margin += sign * (p.sums[2 * t + 1] - logf(p.sums[2 * t]));
            });
        margins[token] = (float)margin;
    });
}

CUDA_KERNEL(dpo)
{
    cudaStream_t stream = state_of(backend)->stream;
    packed_pairs p = pairs_of(c, &c->out[DPO_MARGINS]);
    float *loss = (float *)c->out[DPO_LOSS].data, *mean_reward = (float *)c->out[DPO_REWARD].data;
    float *wins = (float *)c->out[DPO_WINS].data, weight = 1 / (float)c->batch->samples;

    write_margins(stream, p, (float *)c->out[DPO_MARGINS].data);
    for_rows(stream, 1, p.tokens, [=] __device__(team t) {
        float losses = 0, rewards = 0, won = 0;

        for (int64_t first = t.member; first < t.width; first += t.size)
            if (p.sides[first] == SIDE_FIRST) {
                float reward = reward_of(p, first);

                losses += fmaxf(-reward, 0) + log1pf(expf(-fabsf(reward)));
                rewards += reward;
                won += reward > 0 ? 1.0F : 0.0F;
            }
        losses = t.sum(losses);
        rewards = t.sum(rewards);
        won = t.sum(won);
        if (t.leads) {
            *loss = losses * weight;
            *mean_reward = rewards * weight;
            *wins = won;
        }
    });
}

CUDA_KERNEL(dpo_grad)
{
    cudaStream_t stream = state_of(backend)->stream;
    packed_pairs p = pairs_of(c, &c->in[DPO_KEPT_MARGINS]);
    const float *dloss = (const float *)c->in[DPO_DLOSS].data;
    float *dsums = (float *)c->out[0].data, weight = p.beta / (float)c->batch->samples;

    for_each(stream, 2 * p.tokens, [=] __device__(int64_t i) { dsums[i] = 0; });
    for_each(stream, p.tokens, [=] __device__(int64_t token) {
        if (p.sides[token] != SIDE_FIRST)
            return;

        float dmargin = -*dloss * weight / (1 + expf(reward_of(p, token)));
        each_target(p, token, [&](int64_t t, float sign) {
            dsums[2 * t] = -dmargin * sign / p.sums[2 * t];
            dsums[2 * t + 1] = dmargin * sign;
        });
    });
}

const struct kernel cuda_dpo[] = {
    {.op = &op_dpo, .run = dpo},
    {.op = &op_dpo_grad, .run = dpo_grad},
    {},
};
