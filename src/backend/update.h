/* update.h: an optimizer's numbers for one step, as every back end's kernels need them. */
#ifndef APT_BACKEND_UPDATE_H
#define APT_BACKEND_UPDATE_H

#include <math.h>

#include "backend/backend.h"
#include "ops/optimizers/adamw.h"
#include "ops/optimizers/sgd.h"

/* g = scale gradient; m += mean_rate (g - m); v += square_rate (g g - v);
 * w -= shrink w + rate m / (sqrt(v) unbias + eps). */
struct adamw_step {
    float scale, mean_rate, square_rate, shrink, rate, unbias, eps;
};

/* 1 - beta^t, at the parameter's update t. */
static inline double bias_correction(const struct call *call, double beta)
{
    return 1 - pow(beta, (double)call->batch->updates[call->node->in[0]->parameter->index]);
}

static inline struct adamw_step adamw_step_of(const struct call *call)
{
    const struct adamw_settings *s = SETTINGS(call->node, adamw);
    double lr = call->batch->lr * s->lr_scale;
    struct adamw_step step;

    step.scale = (float)call->batch->gradient_scale;
    step.mean_rate = (float)(1 - s->betas[0]);
    step.square_rate = (float)(1 - s->betas[1]);
    step.shrink = (float)(lr * s->weight_decay);
    step.rate = (float)(lr / bias_correction(call, s->betas[0]));
    step.unbias = (float)(1 / sqrt(bias_correction(call, s->betas[1])));
    step.eps = (float)s->eps;
    return step;
}

/* step = scale gradient + decay w + momentum velocity; w -= lr step. */
struct sgd_step {
    float scale, decay, momentum, lr;
};

static inline struct sgd_step sgd_step_of(const struct call *call)
{
    const struct sgd_settings *s = SETTINGS(call->node, sgd);
    struct sgd_step step;

    step.scale = (float)call->batch->gradient_scale;
    step.decay = (float)s->weight_decay;
    step.momentum = (float)s->momentum;
    step.lr = (float)(call->batch->lr * s->lr_scale);
    return step;
}

#endif
