/* updates.c: the optimizers. An output may be the very memory of its input. */
#include "backend/ref/element.h"
#include "backend/update.h"

static void adamw(const struct backend *backend, const struct call *c)
{
    const struct adamw_settings *s = SETTINGS(c->node, adamw);
    double lr = c->batch->lr * s->lr_scale;

    (void)backend;
    for (int64_t i = 0; i < tensor_count(&c->out[0]); i++) {
        double g = get(&c->in[ADAMW_GRADIENT], i) * c->batch->gradient_scale;
        double m = s->betas[0] * get(&c->in[ADAMW_MEAN], i) + (1 - s->betas[0]) * g;
        double v = s->betas[1] * get(&c->in[ADAMW_SQUARE], i) + (1 - s->betas[1]) * g * g;
        double step = m / bias_correction(c, s->betas[0]) /
                      (sqrt(v / bias_correction(c, s->betas[1])) + s->eps);

        set(&c->out[ADAMW_MEAN], i, m);
        set(&c->out[ADAMW_SQUARE], i, v);
        set(&c->out[ADAMW_WEIGHT], i,
            get(&c->in[ADAMW_WEIGHT], i) * (1 - lr * s->weight_decay) - lr * step);
    }
}

static void sgd(const struct backend *backend, const struct call *c)
{
    const struct sgd_settings *s = SETTINGS(c->node, sgd);

    (void)backend;
    for (int64_t i = 0; i < tensor_count(&c->out[0]); i++) {
        double w = get(&c->in[SGD_WEIGHT], i);
        double step = get(&c->in[SGD_GRADIENT], i) * c->batch->gradient_scale + s->weight_decay * w;

        if (s->momentum > 0) {
            step += s->momentum * get(&c->in[SGD_VELOCITY], i);
            set(&c->out[SGD_VELOCITY], i, step);
        }
        set(&c->out[SGD_WEIGHT], i, w - c->batch->lr * s->lr_scale * step);
    }
}

const struct kernel ref_updates[] = {
    {.op = &op_adamw, .run = adamw},
    {.op = &op_sgd, .run = sgd},
    {0},
};
