/*
 * exact.h: the arithmetic of train.exact's sums, which have no order.
 *
 * A sum is cut into leaves, in a way that no layout changes. Each leaf is worked out in floating
 * point and rounded to a whole number of steps. Those integers are added, by any threads and ranks
 * in any order, and are a value of DTYPE_EXACT until the total is rounded to fp32.
 *
 *     sum of                    step
 *     activations               2^-36
 *     a loss                    2^-42
 *     an activation's gradient  2^-42 times the loss scale, over the number of targets
 *     a weight's gradient       2^-46 times the loss scale; more if few tokens are targets
 *
 * Whether a partial total overflows would depend on the order. So each leaf is held to its share of
 * 2^62 steps. One that is larger, or is NaN, counts as 0 and marks its layer as failed.
 */
#ifndef APT_BACKEND_EXACT_H
#define APT_BACKEND_EXACT_H

#include <math.h>

#include "backend/backend.h"

enum sum_kind { SUM_ACTIVATION, SUM_LOSS, SUM_GRADIENT, SUM_WEIGHT_GRADIENT };

static const double ACTIVATION_STEP = 0x1p-36, LOSS_STEP = 0x1p-42;

static inline enum sum_kind sum_kind_of(const struct value *value)
{
    if (value->is_gradient)
        return shape_has_samples(&value->shape) ? SUM_GRADIENT : SUM_WEIGHT_GRADIENT;
    return value->shape.ndims > 0 ? SUM_ACTIVATION : SUM_LOSS;
}

/* A power of two. A token's share of the range falls with the number of tokens, and its gradient
 * only with the number of targets, so the last kind's step allows for a wide gap between them. */
static inline double exact_step(const struct batch_context *batch, enum sum_kind kind)
{
    enum { USUAL_TOKENS_PER_TARGET = 16 };
    int64_t targets = MAX(batch->fewest_targets, 1);
    int64_t gap = MAX(batch->tokens / targets / USUAL_TOKENS_PER_TARGET, 1);
    int scale = ilogb(fmax(batch->loss_scale, 1));

    switch (kind) {
    case SUM_ACTIVATION:
        return ACTIVATION_STEP;
    case SUM_LOSS:
        return LOSS_STEP;
    case SUM_GRADIENT:
        return ldexp(0x1p-42, scale - ilogb((double)targets));
    case SUM_WEIGHT_GRADIENT:
        break;
    }
    return ldexp(0x1p-46, scale + ilogb((double)gap));
}

/* How a kernel adds leaves up. All zero is the plain way, in floating point. */
struct adder {
    double step;
    float bound;  /* that a leaf's magnitude must stay below */
    bool *failed; /* NULL in the update, whose sums are bounded anyway */
};

static inline bool adder_is_exact(const struct adder *adder)
{
    return adder->step > 0;
}

/* `leaves` is the most that the node gives one sum, over all ranks and micro-batches. */
static inline struct adder exact_adder(const struct call *call, enum sum_kind kind, double leaves)
{
    const struct batch_context *batch = call->batch;
    double step = exact_step(batch, kind);
    bool *failed = batch->failed_sums ? batch->failed_sums[call->node->layer->index] : NULL;

    return (struct adder){
        .step = step,
        .bound = (float)(0x1p62 * step / fmax(leaves * (1 + call->node->fellow_addends), 1)),
        .failed = failed ? failed + (kind >= SUM_GRADIENT) : NULL,
    };
}

/* The one that the output's type asks for. */
static inline struct adder adder_for(const struct call *call, int output, double leaves)
{
    if (call->out[output].dtype != DTYPE_EXACT)
        return (struct adder){0};
    return exact_adder(call, sum_kind_of(call->node->out[output]), leaves);
}

/* In the whole batch, at the declared length. */
static inline double batch_elements(const struct call *call, const struct tensor *t)
{
    return (double)shape_count(t->shape) *
           (shape_has_samples(t->shape) ? (double)call->batch->samples : 1);
}

/* For an output that is a sum over the input, with a leaf for each element. */
static inline struct adder adder_by_element(const struct call *call, int input, int output)
{
    if (call->out[output].dtype != DTYPE_EXACT)
        return (struct adder){0};
    return adder_for(call, output,
                     batch_elements(call, &call->in[input]) /
                         batch_elements(call, &call->out[output]));
}

/* In steps, to the nearest even. */
static inline int64_t exact_leaf(const struct adder *adder, double leaf)
{
    if (fabs(leaf) < adder->bound)
        return llrint(leaf / adder->step);
    if (adder->failed)
        __atomic_store_n(adder->failed, true, __ATOMIC_RELAXED);
    return 0;
}

/* A loss, as it is added up leaf by leaf. */
struct loss_sum {
    struct adder adder;
    double plain;
    int64_t exact;
};

static inline void loss_add(struct loss_sum *sum, double leaf)
{
    if (adder_is_exact(&sum->adder))
        sum->exact += exact_leaf(&sum->adder, leaf);
    else
        sum->plain += leaf;
}

static inline void loss_set(const struct tensor *t, const struct loss_sum *sum)
{
    if (adder_is_exact(&sum->adder))
        *(int64_t *)t->data = sum->exact;
    else
        element_set(t->data, t->dtype, 0, (float)sum->plain);
}

/* As backend.combine. */
static inline void exact_combine(int64_t *out, const void *const *terms, int term_count,
                                 int64_t count)
{
    enum { RUN = 512 };

    for (int64_t at = 0; at < count; at += RUN) {
        int64_t totals[RUN], length = MIN(RUN, count - at);

        memcpy(totals, (const int64_t *)terms[0] + at, (size_t)length * sizeof *totals);
        for (int t = 1; t < term_count; t++)
            for (int64_t i = 0; i < length; i++)
                totals[i] += ((const int64_t *)terms[t])[at + i];
        memcpy(out + at, totals, (size_t)length * sizeof *totals);
    }
}

#endif
