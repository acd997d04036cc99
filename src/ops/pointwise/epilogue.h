/* epilogue.h: a linear layer's products with a second node's work, which is done on each block
 * while that is at hand. They are made by that node's late hook, and have its settings. A GPU takes
 * only the bias gradient so: cuBLASLt has no gates, and of the activations only one form of GELU.
 */
#ifndef APT_OPS_POINTWISE_EPILOGUE_H
#define APT_OPS_POINTWISE_EPILOGUE_H

#include "ops/linear.h"

/* Inputs after the product's own. Without `up`, the activation is a plain one of `gate`. */
enum { EPILOGUE_UP = PRODUCT_ADDEND + 1, EPILOGUE_GATE };

extern const struct op op_linear_activation, op_linear_activation_grad, op_linear_parameter_grads;

void epilogue_fuse_activation(const struct fusion *fusion, struct node *node);
void epilogue_fuse_activation_grad(const struct fusion *fusion, struct node *node);
void epilogue_fuse_bias_grad(const struct fusion *fusion, struct node *node);

#endif
