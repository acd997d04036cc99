/* losses.cu: the kernels of cross_entropy and mse. Rows of logits may be padded. */
#include "backend/cuda/kernels/reductions.cuh"
#include "backend/loss.h"
#include "ops/reductions/mse.h"

CUDA_KERNEL(logit_max)
{
    matrix logits = matrix_of(&c->in[0]);
    float *maxima = (float *)c->out[0].data;

    for_rows(state_of(backend)->stream, tensor_rows(&c->in[0]), tensor_width(&c->in[0]),
             [=] __device__(team t) {
                 float largest = row_max(t, logits);

                 if (t.leads)
                     maxima[t.row] = largest;
             });
}

/* The first three inputs of the kernels that read logits and targets. */
struct scored {
    matrix logits;
    const float *maxima;
    const int32_t *targets;
    int64_t first_column;
    loss_weights weights;
};

static scored scored_of(const call *c)
{
    return {matrix_of(&c->in[0]), (const float *)c->in[1].data, (const int32_t *)c->in[2].data,
            tensor_first_column(&c->in[0]), loss_weights_of(c)};
}

DEVICE floats exponentials(const scored &s, chunk k)
{
    floats z = load(s.logits, k);
    float largest = s.maxima[k.row];

    EACH_LANE (i)
        z.at[i] = expf(z.at[i] - largest);
    return z;
}

CUDA_KERNEL(softmax_sums)
{
    scored s = scored_of(c);
    float *sums = (float *)c->out[0].data;

    for_rows(state_of(backend)->stream, tensor_rows(&c->in[0]), tensor_width(&c->in[0]),
             [=] __device__(team t) {
                 row_scores own = {};

                 t.each([&](chunk k) { own.sum += sum_of(exponentials(s, k), k); });
                 own.sum = t.sum(own.sum);
                 if (s.weights.on_each > 0) {
                     t.each([&](chunk k) { own.total += sum_of(load(s.logits, k), k); });
                     own.total = t.sum(own.total);
                     own.count = (float)t.width;
                 }
                 if (!t.leads)
                     return;

                 int64_t target = s.targets[t.row] - s.first_column;
                 own.is_held = target >= 0 && target < t.width;
                 own.picked = own.is_held > 0 ? get(s.logits, t.row, target) : 0;
                 sums[2 * t.row] = own.sum;
                 sums[2 * t.row + 1] = target_mean(s.weights, own, s.maxima[t.row]);
             });
}

CUDA_KERNEL(softmax_sums_grad)
{
    scored s = scored_of(c);
    const float *dsums = (const float *)c->in[3].data;
    matrix dlogits = matrix_of(&c->out[0]);

    for_chunks(state_of(backend)->stream, tensor_rows(&c->in[0]), tensor_width(&c->in[0]),
               [=] __device__(chunk k) {
                   row_gradient g =
                       row_gradient_from(s.weights, s.maxima[k.row], dsums[2 * k.row],
                                         dsums[2 * k.row + 1], s.targets[k.row] - s.first_column);
                   floats d = exponentials(s, k) * g.dsum;

                   EACH_LANE (i)
                       d.at[i] += g.each + (k.column + i == g.target ? g.picked : 0);
                   store(dlogits, k, d);
               });
}

/* The call's one output = weight * the sum of term(i). One block is enough for a value per token.
 */
template <typename Term>
static void sum_to_scalar(const backend *backend, const call *c, int64_t count, double weight,
                          Term term)
{
    matrix out = repeated_row(&c->out[0]);

    for_rows(state_of(backend)->stream, 1, count, [=] __device__(team t) {
        double own = 0;

        for (int64_t i = t.member; i < t.width; i += t.size)
            own += term(i);

        float sum = t.sum((float)(own * weight));
        if (t.leads)
            set(out, 0, 0, sum);
    });
}

/* A target's share of the mean. */
static double target_weight(const call *c)
{
    return 1 / (double)MAX(c->batch->targets[log_loss_targets(c->node)], 1);
}

CUDA_KERNEL(log_loss)
{
    const float *sums = (const float *)c->in[0].data;
    const int32_t *targets = (const int32_t *)c->in[1].data;
    const float *maxima = (const float *)c->in[LOG_LOSS_MAX].data;
    float z_loss = loss_weights_of(c).z_loss;

    sum_to_scalar(backend, c, tensor_count(&c->in[1]), target_weight(c),
                  [=] __device__(int64_t row) {
                      float log_sum = logf(sums[2 * row]), z = maxima ? maxima[row] + log_sum : 0;

                      return targets[row] < 0 ? 0 : log_sum - sums[2 * row + 1] + z_loss * z * z;
                  });
}

CUDA_KERNEL(log_loss_grad)
{
    const float *sums = (const float *)c->in[0].data;
    const int32_t *targets = (const int32_t *)c->in[1].data;
    matrix dloss = repeated_row(&c->in[2]);
    float *dsums = (float *)c->out[0].data, weight = (float)target_weight(c);
    const float *maxima = (const float *)c->in[LOG_LOSS_GRAD_MAX].data;
    loss_weights weights = loss_weights_of(c);

    for_each(state_of(backend)->stream, tensor_count(&c->in[1]), [=] __device__(int64_t row) {
        float share = get(dloss, 0, 0) * (targets[row] < 0 ? 0 : weight);
        float sum = sums[2 * row];

        dsums[2 * row] = share * loss_slope(weights, maxima ? maxima[row] : 0, sum) / sum;
        dsums[2 * row + 1] = -share;
    });
}

CUDA_KERNEL(argmax_misses)
{
    scored s = scored_of(c);
    float *misses = (float *)c->out[0].data;

    for_rows(state_of(backend)->stream, tensor_rows(&c->in[0]), tensor_width(&c->in[0]),
             [=] __device__(team t) {
                 int64_t target = t.width ? s.targets[t.row] - s.first_column : 0;
                 float largest = t.width ? s.maxima[t.row] : 0, miss = 0;

                 t.each([&](chunk k) {
                     floats z = load(s.logits, k);

                     EACH_LANE (i)
                         if (i < k.count && k.column + i <= target &&
                             (z.at[i] == largest) != (k.column + i == target))
                             miss = 1;
                 });
                 miss = t.max(miss);
                 if (t.leads)
                     misses[t.row] = miss;
             });
}

CUDA_KERNEL(count_hits)
{
    const float *misses = (const float *)c->in[0].data;
    const int32_t *targets = (const int32_t *)c->in[1].data;

    sum_to_scalar(backend, c, tensor_count(&c->in[1]), 1, [=] __device__(int64_t row) {
        return targets[row] >= 0 && misses[row] == 0 ? 1.0F : 0.0F;
    });
}

CUDA_KERNEL(mse)
{
    matrix a = repeated_row(&c->in[0]), b = repeated_row(&c->in[1]);

    sum_to_scalar(backend, c, tensor_count(&c->in[0]), mse_weight(c->node, c->batch->samples),
                  [=] __device__(int64_t i) {
                      float difference = get(a, 0, i) - get(b, 0, i);

                      return difference * difference;
                  });
}

CUDA_KERNEL(mse_grad)
{
    matrix a = repeated_row(&c->in[0]), b = repeated_row(&c->in[1]);
    matrix dloss = repeated_row(&c->in[2]), out = repeated_row(&c->out[0]);
    float weight = (float)(2 * mse_weight(c->node, c->batch->samples));

    for_chunks(state_of(backend)->stream, 1, tensor_count(&c->out[0]), [=] __device__(chunk k) {
        store(out, k, (load(a, k) + load(b, k) * -1) * (get(dloss, 0, 0) * weight));
    });
}

const struct kernel cuda_losses[] = {
    {.op = &op_logit_max, .run = logit_max},
    {.op = &op_softmax_sums, .run = softmax_sums},
    {.op = &op_softmax_sums_grad, .run = softmax_sums_grad},
    {.op = &op_log_loss, .run = log_loss},
    {.op = &op_log_loss_grad, .run = log_loss_grad},
    {.op = &op_argmax_misses, .run = argmax_misses},
    {.op = &op_count_hits, .run = count_hits},
    {.op = &op_mse, .run = mse},
    {.op = &op_mse_grad, .run = mse_grad},
    {},
};
