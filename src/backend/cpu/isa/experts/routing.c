/* routing.c: each token's picks, and the measures of their balance. */
#include "backend/cpu/isa/isa.h"
#include "backend/exact.h"
#include "backend/experts.h"

static void top_k(const struct backend *backend, const struct call *c)
{
    int64_t tokens = tensor_rows(&c->in[0]), experts = tensor_width(&c->in[0]);
    int64_t top = tensor_width(&c->out[0]);

#pragma omp parallel for num_threads(threads_for(backend, tokens *experts)) schedule(static)
    for (int64_t t = 0; t < tokens; t++)
        pick_top((const float *)c->in[0].data + t * experts, (int)experts, (int)top,
                 SETTINGS(c->node, top_k)->renormalizes, (int32_t *)c->out[1].data + t * top,
                 (float *)c->out[0].data + t * top);
}

static void top_k_grad(const struct backend *backend, const struct call *c)
{
    int64_t tokens = tensor_rows(&c->in[1]), experts = tensor_width(&c->in[1]);
    int64_t top = tensor_width(&c->in[0]);

#pragma omp parallel for num_threads(threads_for(backend, tokens *experts)) schedule(static)
    for (int64_t t = 0; t < tokens; t++)
        pick_top_grad((const float *)c->in[1].data + t * experts, (int)experts, (int)top,
                      SETTINGS(c->node, top_k)->renormalizes, (int32_t *)c->in[0].data + t * top,
                      (const float *)c->in[2].data + t * top,
                      (float *)c->out[0].data + t * experts);
}

/* Of those tokens, without any that `lengths`, if it is set, shows to be padding. */
static void tally(const struct tensor *picks, const int32_t *lengths, struct range tokens,
                  int64_t experts, float *counts)
{
    int64_t top = tensor_width(picks);

    zero_floats(counts, experts);
    for (int64_t t = tokens.begin; t < tokens.end; t++)
        for (int64_t j = 0; j < top && (!lengths || lengths[t]); j++)
            counts[((const int32_t *)picks->data)[t * top + j]]++;
}

static void count_picks(const struct backend *backend, const struct call *c)
{
    const struct tensor *picks = &c->in[BALANCE_PICKS];

    (void)backend;
    tally(picks, c->in[BALANCE_LENGTHS].data, (struct range){0, tensor_rows(picks)},
          tensor_count(&c->out[0]), c->out[0].data);
}

/* An expert's slope, and each sample's term. */
static struct workspace_size balance_workspace(const struct call *c)
{
    const struct tensor *p = &c->in[BALANCE_PROBABILITIES];

    return (struct workspace_size){.bytes = tensor_dim(p, 0) * (int64_t)sizeof(double),
                                   .per_thread = floats_per_thread(tensor_width(p)).per_thread};
}

/* The term is linear in the probabilities. Gives one sample's; or if `gradient` is set, writes the
 * slopes there, times `factor`. */
static double balance_of_sample(const struct call *c, int64_t sample, double factor,
                                float *gradient)
{
    const struct tensor *p = &c->in[BALANCE_PROBABILITIES];
    int64_t experts = tensor_width(p), all = tensor_rows(p) / tensor_dim(p, 0), t = 0, length;
    float *slopes = own_workspace(c);
    double sum = 0;

    for (; (length = example_length(c->in[BALANCE_LENGTHS].data, sample, t, all)); t += length) {
        struct range tokens = {sample * all + t, sample * all + t + length};

        tally(&c->in[BALANCE_PICKS], NULL, tokens, experts, slopes);
        for (int64_t e = 0; e < experts; e++)
            slopes[e] = (float)(slopes[e] * factor / (double)(length * length));
        for (int64_t token = tokens.begin; token < tokens.end; token++)
            if (gradient)
                memcpy(gradient + token * experts, slopes, (size_t)experts * sizeof *slopes);
            else
                for (int64_t e = 0; e < experts; e++)
                    sum += slopes[e] * ((const float *)p->data)[token * experts + e];
    }
    if (gradient)
        zero_floats(gradient + (sample * all + t) * experts, (all - t) * experts);
    return sum;
}

static void balance(const struct backend *backend, const struct call *c)
{
    const struct tensor *p = &c->in[BALANCE_PROBABILITIES];
    struct loss_sum sum = {.adder = adder_for(c, 0, (double)c->batch->samples)};
    double *terms = c->workspace;

#pragma omp parallel for num_threads(threads_for(backend, tensor_count(p))) schedule(static)
    for (int64_t sample = 0; sample < tensor_dim(p, 0); sample++)
        terms[sample] = balance_of_sample(c, sample, balance_factor(c), NULL);
    for (int64_t sample = 0; sample < tensor_dim(p, 0); sample++)
        loss_add(&sum, terms[sample]);
    loss_set(&c->out[0], &sum);
}

static void balance_grad(const struct backend *backend, const struct call *c)
{
    double factor = balance_factor(c) * *(const float *)c->in[BALANCE_DLOSS].data;

#pragma omp parallel for num_threads(threads_for(backend, tensor_count(&c->out[0]))) \
    schedule(static)
    for (int64_t sample = 0; sample < tensor_dim(&c->out[0], 0); sample++)
        balance_of_sample(c, sample, factor, c->out[0].data);
}

const struct kernel ISA(routing)[] = {
    {.op = &op_top_k, .run = top_k},
    {.op = &op_top_k_grad, .run = top_k_grad},
    {.op = &op_count_picks, .run = count_picks},
    {.op = &op_balance, .run = balance, .workspace = balance_workspace},
    {.op = &op_balance_grad, .run = balance_grad, .workspace = balance_workspace},
    {0},
};
