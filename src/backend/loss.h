/* loss.h: cross_entropy's formulas for one row, which the CPU's and the GPU's kernels share. */
#ifndef APT_BACKEND_LOSS_H
#define APT_BACKEND_LOSS_H

#include <math.h>

#include "backend/backend.h"
#include "ops/reductions/head.h"

/* The settings, in the type that kernels compute in. A GPU's kernel takes it by value. */
struct loss_weights {
    float on_target, on_each, z_loss;
    float softcap; /* that a fused head has put on the logits; 0 for none */
};

static inline struct loss_weights loss_weights_from(const struct cross_entropy_settings *s)
{
    const struct loss_weights w = {.on_target = (float)s->on_target,
                                   .on_each = (float)s->on_each,
                                   .z_loss = (float)s->z_loss,
                                   .softcap = 0};

    return w;
}

static inline struct loss_weights loss_weights_of(const struct call *call)
{
    return loss_weights_from(SETTINGS(call->node, cross_entropy));
}

/* This rank's part of sums[1], for the maximum over all ranks. */
ON_HOST_AND_GPU static inline float target_mean(struct loss_weights w, struct row_scores s,
                                                float max)
{
    float picked = s.is_held > 0 ? w.on_target * (s.picked - max) : 0;

    return w.on_each > 0 ? picked + w.on_each * (s.total - s.count * max) : picked;
}

/* Of the row's loss, by log sums[0]. */
ON_HOST_AND_GPU static inline float loss_slope(struct loss_weights w, float max, float sum)
{
    return w.z_loss > 0 ? 1 + 2 * w.z_loss * (max + logf(sum)) : 1;
}

/* A logit's gradient is exp(logit - max) dsum + each, and the target's has `picked` more. Under
 * a softcap, that is multiplied by softcap_slope. */
struct row_gradient {
    float max, dsum, each, picked, softcap;
    int64_t target; /* a column; outside the row if another rank holds that logit */
};

/* From the capped logit. */
ON_HOST_AND_GPU static inline float softcap_slope(float cap, float logit)
{
    return 1 - logit * logit * (1 / (cap * cap));
}

/* From the gradients of sums[0] and sums[1]. */
ON_HOST_AND_GPU static inline struct row_gradient
row_gradient_from(struct loss_weights w, float max, float dsum, float dmean, int64_t target)
{
    const struct row_gradient g = {.max = max,
                                   .dsum = dsum,
                                   .each = dmean * w.on_each,
                                   .picked = dmean * w.on_target,
                                   .softcap = w.softcap,
                                   .target = target};

    return g;
}

#endif
