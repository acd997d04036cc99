/* updates.c: the optimizers. An output may be the very memory of its input. */
#include "backend/ref/element.h"
#include "backend/update.h"

REF_KERNEL(adamw)
{
    const struct adamw_settings *s = SETTINGS(c->node, adamw);
    double lr = c->batch->lr * s->lr_scale;

    EACH_ELEMENT (i) {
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

REF_KERNEL(sgd)
{
    const struct sgd_settings *s = SETTINGS(c->node, sgd);

    EACH_ELEMENT (i) {
        double w = get(&c->in[SGD_WEIGHT], i);
        double step = get(&c->in[SGD_GRADIENT], i) * c->batch->gradient_scale + s->weight_decay * w;

        if (s->momentum > 0) {
            step += s->momentum * get(&c->in[SGD_VELOCITY], i);
            set(&c->out[SGD_VELOCITY], i, step);
        }
        set(&c->out[SGD_WEIGHT], i, w - c->batch->lr * s->lr_scale * step);
    }
}

REF_KERNEL(muon_momentum)
{
    EACH_ELEMENT (i) {
        double g = get(&c->in[MUON_GRADIENT], i) * c->batch->gradient_scale;
        double m = MUON_MOMENTUM * get(&c->in[MUON_BUFFER], i) + (1 - MUON_MOMENTUM) * g;

        set(&c->out[MUON_BUFFER], i, m);
        set(&c->out[MUON_DIRECTION], i, MUON_MOMENTUM * m + (1 - MUON_MOMENTUM) * g);
    }
}

REF_KERNEL(normalize)
{
    double squares = 0;

    EACH_ELEMENT (i)
        squares += get(&c->in[0], i) * get(&c->in[0], i);
    EACH_ELEMENT (i)
        set(&c->out[0], i, get(&c->in[0], i) / fmax(sqrt(squares), MUON_LEAST_NORM));
}

static void multiply(struct product p)
{
    for (int64_t i = 0; i < p.m; i++)
        for (int64_t j = 0; j < p.n; j++) {
            double sum = 0;

            for (int64_t k = 0; k < p.k; k++)
                sum += matrix_get(p.a, i, k) * matrix_get(p.b, k, j);
            element_set(matrix_at(p.c, i, j), p.c.dtype, 0, (float)sum);
        }
}

REF_KERNEL(newton_schulz)
{
    struct newton_schulz step = newton_schulz_of(c);
    struct matrix s = step.gram.c;
    const float *square = step.square.c.data;

    multiply(step.gram);
    multiply(step.square);
    for (int64_t i = 0; i < step.side * step.side; i++)
        element_set(s.data, s.dtype, i,
                    (float)(NEWTON_SCHULZ_A * (i / step.side == i % step.side) +
                            NEWTON_SCHULZ_B * element_get(s.data, s.dtype, i) +
                            NEWTON_SCHULZ_C * square[i]));
    multiply(step.apply);
}

static void normalize_each(const struct backend *backend, const struct call *c)
{
    for_each_matrix(backend, c, normalize);
}

static void newton_schulz_each(const struct backend *backend, const struct call *c)
{
    for_each_matrix(backend, c, newton_schulz);
}

REF_KERNEL(muon)
{
    const struct muon_settings *s = SETTINGS(c->node, muon);
    double lr = c->batch->lr * s->lr_scale;

    EACH_ELEMENT (i)
        set(&c->out[MUON_WEIGHT], i,
            get(&c->in[MUON_WEIGHT], i) * (1 - lr * s->weight_decay) -
                lr * s->gain * get(&c->in[MUON_DIRECTION], i));
}

const struct kernel ref_updates[] = {
    {.op = &op_adamw, .run = adamw},
    {.op = &op_sgd, .run = sgd},
    {.op = &op_muon_momentum, .run = muon_momentum},
    {.op = &op_normalize, .run = normalize_each},
    {.op = &op_newton_schulz, .run = newton_schulz_each, .workspace = newton_schulz_workspace},
    {.op = &op_muon, .run = muon},
    {0},
};
