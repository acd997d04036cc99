/* update.h: an optimizer's numbers for one step, as every back end's kernels need them. */
#ifndef APT_BACKEND_UPDATE_H
#define APT_BACKEND_UPDATE_H

#include <math.h>

#include "backend/product.h"
#include "base/math/portable.h"
#include "ops/optimizers/adamw.h"
#include "ops/optimizers/muon.h"
#include "ops/optimizers/sgd.h"

/* g = scale gradient; m += mean_rate (g - m); v += square_rate (g g - v);
 * w -= shrink w + rate m / (sqrt(v) unbias + eps). */
struct adamw_step {
    float scale, mean_rate, square_rate, shrink, rate, unbias, eps;
};

/* 1 - beta^t, at the parameter's update t. */
static inline double bias_correction(const struct call *call, double beta)
{
    return 1 -
           portable_pow(beta, (double)call->batch->updates[call->node->in[0]->parameter->index]);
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

/* w -= shrink w + rate direction. */
struct muon_step {
    float shrink, rate;
};

static inline struct muon_step muon_step_of(const struct call *call)
{
    const struct muon_settings *s = SETTINGS(call->node, muon);
    double lr = call->batch->lr * s->lr_scale;
    struct muon_step step;

    step.shrink = (float)(lr * s->weight_decay);
    step.rate = (float)(lr * s->gain);
    return step;
}

/* Runs a kernel from one matrix to another, or on each of a stack. */
static inline void for_each_matrix(const struct backend *backend, const struct call *call,
                                   void (*run)(const struct backend *, const struct call *))
{
    bool is_stack = call->in[0].box.ndims > 2;
    struct call one = *call;

    if (is_stack)
        one.in[0].box.at[0].end = one.out[0].box.at[0].end = one.in[0].box.at[0].begin + 1;
    for (int64_t i = 0; i < (is_stack ? tensor_dim(&call->in[0], 0) : 1); i++) {
        run(backend, &one);
        one.in[0].data = matrix_from(matrix_of(&one.in[0]), tensor_rows(&one.in[0]), 0).data;
        one.out[0].data = matrix_from(matrix_of(&one.out[0]), tensor_rows(&one.out[0]), 0).data;
    }
}

/* A Newton-Schulz iteration is these products in order. Before the last, the kernel overwrites s,
 * which is gram.c, with a + b s + c square.c. Both are [side, side], in the workspace. */
struct newton_schulz {
    struct product gram, square, apply;
    int64_t side, workspace_bytes;
};

static inline struct newton_schulz newton_schulz_of(const struct call *call)
{
    struct matrix x = matrix_of(&call->in[0]), y = matrix_of(&call->out[0]);
    int64_t n = tensor_dim(&call->in[0], call->in[0].box.ndims - 2);
    int64_t k = tensor_width(&call->in[0]), side = MIN(n, k);
    int64_t s_bytes = round_up(side * side * dtype_size(x.dtype), WORKSPACE_ALIGNMENT);
    struct matrix s = {.data = call->workspace, .dtype = x.dtype, .stride = side};
    struct matrix square = {
        .data = s.data ? (char *)s.data + s_bytes : NULL, .dtype = DTYPE_F32, .stride = side};
    struct newton_schulz step;

    step.gram = n > k ? plain_product(k, k, n, matrix_transposed(x), x, s)
                      : plain_product(n, n, k, x, matrix_transposed(x), s);
    step.square = plain_product(side, side, side, s, s, square);
    step.apply = n > k ? plain_product(n, k, k, x, s, y) : plain_product(n, k, n, s, x, y);
    step.side = side;
    step.workspace_bytes = s_bytes + side * side * (int64_t)sizeof(float);
    return step;
}

static inline struct workspace_size newton_schulz_workspace(const struct call *call)
{
    struct workspace_size size = {.bytes = newton_schulz_of(call).workspace_bytes};

    return size;
}

#endif
