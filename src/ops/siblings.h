/*
 * siblings.h: linear layers of one group that read one value, as q, k and v do, in one node for
 * each of the three products. Parameters stay apart, and so do values; passes/stacking.h lays them
 * side by side in memory, where a kernel then finds one wide product.
 *
 *     op                   first inputs  second inputs  shared input  outputs
 *     linears              weights       biases         x             each y
 *     linears_input_grad   each dy       weights        an addend     dx
 *     linears_weight_grad  each dy                      x             each dweight, each dbias
 */
#ifndef APT_OPS_SIBLINGS_H
#define APT_OPS_SIBLINGS_H

#include "ops/linear.h"

enum { SIBLINGS_SECOND = MOST_STACKED, SIBLINGS_SHARED = 2 * MOST_STACKED };

extern const struct op op_linears, op_linears_input_grad, op_linears_weight_grad;

static inline int sibling_count(const struct node *node)
{
    return node->in[MOST_STACKED - 1] ? MOST_STACKED : MOST_STACKED - 1;
}

/* The late hooks of the three products. */
void siblings_fuse(const struct fusion *fusion, struct node *node);
void siblings_fuse_input_grads(const struct fusion *fusion, struct node *node);
void siblings_fuse_weight_grads(const struct fusion *fusion, struct node *node);

#endif
