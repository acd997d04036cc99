/* linear.h: a linear layer's three products, and its bias. */
#ifndef APT_OPS_LINEAR_H
#define APT_OPS_LINEAR_H

#include "graph/op.h"

/* Inputs that a product has only where fusion gives them, and that it adds as it writes. */
enum { PRODUCT_BIAS = 2, PRODUCT_ADDEND };

extern const struct op op_linear, op_linear_input_grad, op_linear_weight_grad;
extern const struct op op_bias, op_bias_grad;

double linear_flops(const struct node *node, const struct box *operands); /* of any of the three */

#endif
