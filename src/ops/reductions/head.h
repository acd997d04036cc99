/*
 * head.h: a linear layer and the cross_entropy of its logits, fused so that the logits never exist.
 *
 * Kernels take the rows that have a target, a chunk at a time, and hold one chunk's logits.
 *
 *     op           gives                                       products
 *     head_scores  what the loss needs of each row's logits    1
 *     head_sums    from those and the ranks' maximum, the sums and misses of cross_entropy.c
 *     head_grad    the gradients, from the sums' gradient      3, as it makes the logits again
 *     head_sweep   the gradients and the sums                  3, and training needs no head_scores
 */
#ifndef APT_OPS_REDUCTIONS_HEAD_H
#define APT_OPS_REDUCTIONS_HEAD_H

#include "ops/reductions/cross_entropy.h"

/* The inputs. The bias may be absent. The last two are head_grad's; head_sweep has dloss. */
enum { HEAD_X, HEAD_WEIGHT, HEAD_BIAS, HEAD_TARGETS, HEAD_MAX, HEAD_DSUMS, HEAD_DLOSS = HEAD_MAX };

/* Of one row, over this rank's logits. A row without a target has a sum of 1, and else zeros. */
struct row_scores {
    float max, sum; /* of exp(logit - max) */
    float picked;   /* the target's logit, if it is held here */
    float is_held;
    float is_tied;      /* a logit before the target's is the max */
    float total, count; /* of the logits; both are 0 without smoothing */
};

enum { SCORES_WIDTH = sizeof(struct row_scores) / sizeof(float), NOT_WANTED = -1 };

/* Of all four ops. */
struct head_settings {
    struct cross_entropy_settings loss;
    double softcap; /* of the logits, between the two; 0 for none */
    /* Which output each is, or NOT_WANTED. The weight's gradient is first, so it may accumulate. */
    int dweight, dx, dbias, sums, max;
};

extern const struct op op_head_scores, op_head_sums, op_head_grad, op_head_sweep;

/* The fuse hook of softmax_sums. */
void head_fuse(const struct fusion *fusion, struct node *sums);

#endif
