/* conv2d.h: a convolution and its three gradients. All have window_settings. */
#ifndef APT_OPS_IMAGES_CONV2D_H
#define APT_OPS_IMAGES_CONV2D_H

#include "ops/images/window.h"

extern const struct op op_conv2d, op_conv2d_input_grad, op_conv2d_weight_grad, op_conv2d_bias_grad;

/* Which operands of one of the first three are x, the weight and y, or their gradients. */
struct conv2d_operands {
    int x, weight, y;
};

static inline struct conv2d_operands conv2d_operands_of(const struct node *node)
{
    struct conv2d_operands forward = {.x = 0, .weight = 1, .y = node->ninputs};
    struct conv2d_operands input_grad = {.x = 2, .weight = 1, .y = 0};
    struct conv2d_operands weight_grad = {.x = 1, .weight = 2, .y = 0};

    return node->op == &op_conv2d              ? forward
           : node->op == &op_conv2d_input_grad ? input_grad
                                               : weight_grad;
}

enum { CONV2D_BIAS = 2 }; /* the forward node's input, which may be absent */

#endif
