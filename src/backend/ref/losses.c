/* losses.c: reference kernels of cross_entropy and mse. */
#include <math.h>

#include "backend/ref/element.h"
#include "base/math/portable.h"
#include "ops/reductions/cross_entropy.h"
#include "ops/reductions/mse.h"

REF_KERNEL(logit_max)
{
    int64_t width = tensor_width(&c->in[0]);

    EACH_ELEMENT (row) {
        double max = -INFINITY;

        for (int64_t v = 0; v < width; v++)
            max = fmax(max, get(&c->in[0], row * width + v));
        put(c, row, max);
    }
}

static bool is_target(const struct call *c, int64_t row, int64_t column)
{
    return get_id(&c->in[2], row) == tensor_first_column(&c->in[0]) + column;
}

/* Its probability in the target's distribution. */
static double share_of(const struct call *c, int64_t row, int64_t column)
{
    const struct cross_entropy_settings *s = SETTINGS(c->node, cross_entropy);

    return s->on_each + (is_target(c, row, column) ? s->on_target : 0);
}

REF_KERNEL(softmax_sums)
{
    int64_t width = tensor_width(&c->in[0]);

    for (int64_t row = 0; row < tensor_rows(&c->in[0]); row++) {
        double sum = 0, picked = 0;

        for (int64_t v = 0; v < width; v++) {
            double z = get(&c->in[0], row * width + v) - get(&c->in[1], row);

            sum += exp(z);
            picked += share_of(c, row, v) > 0 ? share_of(c, row, v) * z : 0;
        }
        put(c, 2 * row, sum);
        put(c, 2 * row + 1, picked);
    }
}

REF_KERNEL(softmax_sums_grad)
{
    int64_t width = tensor_width(&c->in[0]);

    EACH_ELEMENT (i) {
        int64_t row = i / width;

        put(c, i,
            exp(get(&c->in[0], i) - get(&c->in[1], row)) * get(&c->in[3], 2 * row) +
                share_of(c, row, i % width) * get(&c->in[3], 2 * row + 1));
    }
}

/* A row's share of the mean. */
static double weight_of(const struct call *c, int64_t row)
{
    return get_id(&c->in[1], row) < 0 ? 0
                                      : 1 / (double)c->batch->targets[log_loss_targets(c->node)];
}

/* 0 without a z-loss, which alone needs it. */
static double logsumexp_of(const struct call *c, const struct tensor *maxima, int64_t row)
{
    return maxima->data ? get(maxima, row) + portable_log(get(&c->in[0], 2 * row)) : 0;
}

REF_KERNEL(log_loss)
{
    double z_loss = SETTINGS(c->node, cross_entropy)->z_loss;
    struct loss_sum sum = {
        .adder = adder_for(c, 0, (double)c->batch->targets[log_loss_targets(c->node)])};

    for (int64_t row = 0, rows = tensor_count(&c->in[1]); row < rows; row++) {
        if (weight_of(c, row) == 0)
            continue;

        double logsumexp = logsumexp_of(c, &c->in[LOG_LOSS_MAX], row);
        loss_add(&sum, (portable_log(get(&c->in[0], 2 * row)) - get(&c->in[0], 2 * row + 1) +
                        z_loss * logsumexp * logsumexp) *
                           weight_of(c, row));
    }
    loss_set(&c->out[0], &sum);
}

REF_KERNEL(log_loss_grad)
{
    double z_loss = SETTINGS(c->node, cross_entropy)->z_loss;

    for (int64_t row = 0, rows = tensor_count(&c->in[1]); row < rows; row++) {
        double dloss = get(&c->in[2], 0) * weight_of(c, row);
        double slope = 1 + 2 * z_loss * logsumexp_of(c, &c->in[LOG_LOSS_GRAD_MAX], row);

        put(c, 2 * row, dloss * slope / get(&c->in[0], 2 * row));
        put(c, 2 * row + 1, -dloss);
    }
}

REF_KERNEL(argmax_misses)
{
    int64_t width = tensor_width(&c->in[0]), first = tensor_first_column(&c->in[0]);

    EACH_ELEMENT (row) {
        bool misses = false;

        for (int64_t v = 0; v < width && first + v <= get_id(&c->in[2], row); v++) {
            bool is_max = get(&c->in[0], row * width + v) == get(&c->in[1], row);

            misses |= is_max != is_target(c, row, v);
        }
        put(c, row, misses);
    }
}

REF_KERNEL(count_hits)
{
    int64_t hits = 0;

    for (int64_t row = 0, rows = tensor_count(&c->in[1]); row < rows; row++)
        hits += get_id(&c->in[1], row) >= 0 && get(&c->in[0], row) == 0;
    put(c, 0, (double)hits);
}

REF_KERNEL(mse)
{
    struct loss_sum sum = {.adder = adder_by_element(c, 0, 0)};
    double weight = mse_weight(c->node, c->batch->samples);

    for (int64_t i = 0, count = tensor_count(&c->in[0]); i < count; i++) {
        double error = get(&c->in[0], i) - get(&c->in[1], i);

        loss_add(&sum, error * error * weight);
    }
    loss_set(&c->out[0], &sum);
}

REF_KERNEL(mse_grad)
{
    EACH_ELEMENT (i)
        put(c, i,
            2 * (get(&c->in[0], i) - get(&c->in[1], i)) * get(&c->in[2], 0) *
                mse_weight(c->node, c->batch->samples));
}

const struct kernel ref_losses[] = {
    {.op = &op_logit_max, .run = logit_max},
    {.op = &op_softmax_sums, .run = softmax_sums},
    {.op = &op_softmax_sums_grad, .run = softmax_sums_grad},
    {.op = &op_log_loss, .run = log_loss},
    {.op = &op_log_loss_grad, .run = log_loss_grad},
    {.op = &op_argmax_misses, .run = argmax_misses},
    {.op = &op_count_hits, .run = count_hits},
    {.op = &op_mse, .run = mse},
    {.op = &op_mse_grad, .run = mse_grad},
    {0},
};
