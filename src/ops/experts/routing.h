/* routing.h: from a router's scores to each token's experts, and how evenly those are used. All
 * reals here are fp32. */
#ifndef APT_OPS_EXPERTS_ROUTING_H
#define APT_OPS_EXPERTS_ROUTING_H

#include "graph/op.h"

struct layer_builder;

struct top_k_settings {
    bool renormalizes; /* a token's weights add up to 1 */
};

struct balance_settings {
    double weight;
};

/* The inputs of op_balance and its gradient. op_count_picks has only the first two. */
enum { BALANCE_PICKS, BALANCE_LENGTHS, BALANCE_PROBABILITIES, BALANCE_DLOSS };

extern const struct op op_top_k, op_top_k_grad, op_balance, op_balance_grad, op_count_picks;

/* Reads the keys top, renormalize and balance. Both results are [samples, ..., top]. It leaves the
 * builder without settings. */
int routing_build(struct layer_builder *b, struct value *scores, struct value **picks,
                  struct value **weights);

#endif
