/* delta_rule.h: the settings and ops of the gated delta rule. */
#ifndef APT_OPS_RECURRENT_DELTA_RULE_H
#define APT_OPS_RECURRENT_DELTA_RULE_H

#include "graph/op.h"

enum { MOST_KEY_SIZE = 256 }; /* a GPU's kernel keeps that many rows of a state in registers */

#define DELTA_EPS 1e-6 /* is added to the square of a query's or key's length */

struct delta_rule_settings {
    int64_t key_size, value_size; /* of a head */
    int64_t group_size;           /* value heads for each head of q and k */
};

/* The inputs; only the gradient has the last. Its outputs go by the first six. */
enum {
    DELTA_Q,
    DELTA_K,
    DELTA_V,
    DELTA_A,
    DELTA_B,
    DELTA_A_LOG,
    DELTA_DT_BIAS,
    DELTA_POSITIONS,
    DELTA_DY,
};

extern const struct op op_delta_rule, op_delta_rule_grad;

#endif
