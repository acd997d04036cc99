/* dpo.c: reference kernels of DPO's loss. They take a few operations for each token, so the CPU
 * has no others. */
#include "ops/reductions/dpo.h"

#include <math.h>

#include "backend/ref/element.h"
#include "base/math/portable.h"

/* The tokens of the pair that starts at this one; none if no pair does. */
static struct range pair_at(const struct call *c, int64_t first)
{
    const struct tensor *sides = &c->in[DPO_SIDES];
    int64_t end = first + 1;

    if (get_id(sides, first) != SIDE_FIRST)
        return (struct range){0};
    while (end % tensor_width(sides) != 0 && get_id(sides, end) > SIDE_FIRST)
        end++;
    return (struct range){first, end};
}

/* Of the token's log-probability in its pair's margin. */
static double sign_of(const struct call *c, int64_t token)
{
    if (get_id(&c->in[DPO_TARGETS], token) < 0)
        return 0;
    return get_id(&c->in[DPO_SIDES], token) == SIDE_REJECTED ? -1 : 1;
}

static double margin_of(const struct call *c, struct range pair)
{
    const struct tensor *sums = &c->in[DPO_SUMS];
    double margin = 0;

    for (int64_t t = pair.begin; t < pair.end; t++)
        if (sign_of(c, t) != 0)
            margin += sign_of(c, t) * (get(sums, 2 * t + 1) - portable_log(get(sums, 2 * t)));
    return margin;
}

/* From the margin as it is stored, so that the reference's own weights give exactly 0. */
static double reward_of(const struct call *c, const struct tensor *margins, int64_t first)
{
    return SETTINGS(c->node, dpo)->beta * (get(margins, first) - get(&c->in[DPO_REFERENCE], first));
}

REF_KERNEL(dpo)
{
    const struct tensor *margins = &c->out[DPO_MARGINS];
    double pairs = (double)c->batch->samples, wins = 0;
    struct loss_sum loss = {.adder = adder_for(c, DPO_LOSS, pairs)};
    struct loss_sum rewards = {.adder = adder_for(c, DPO_REWARD, pairs)};

    for (int64_t first = 0, count = tensor_count(margins); first < count; first++) {
        struct range pair = pair_at(c, first);

        set(margins, first, margin_of(c, pair));
        if (range_size(pair) == 0)
            continue;

        double reward = reward_of(c, margins, first);
        loss_add(&loss, (fmax(-reward, 0) + portable_log1p(portable_exp(-fabs(reward)))) / pairs);
        loss_add(&rewards, reward / pairs);
        wins += reward > 0;
    }
    loss_set(&c->out[DPO_LOSS], &loss);
    loss_set(&c->out[DPO_REWARD], &rewards);
    set(&c->out[DPO_WINS], 0, wins);
}

REF_KERNEL(dpo_grad)
{
    double scale =
        get(&c->in[DPO_DLOSS], 0) * SETTINGS(c->node, dpo)->beta / (double)c->batch->samples;

    memset(c->out[0].data, 0, (size_t)tensor_bytes(&c->out[0]));
    for (int64_t first = 0, count = tensor_count(&c->in[DPO_SIDES]); first < count; first++) {
        struct range pair = pair_at(c, first);

        if (range_size(pair) == 0)
            continue;

        double dmargin = -scale / (1 + portable_exp(reward_of(c, &c->in[DPO_KEPT_MARGINS], first)));
        for (int64_t t = pair.begin; t < pair.end; t++) {
            put(c, 2 * t, -dmargin * sign_of(c, t) / get(&c->in[DPO_SUMS], 2 * t));
            put(c, 2 * t + 1, dmargin * sign_of(c, t));
        }
    }
}

const struct kernel ref_dpo[] = {
    {.op = &op_dpo, .run = dpo},
    {.op = &op_dpo_grad, .run = dpo_grad},
    {0},
};
