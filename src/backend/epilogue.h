/* epilogue.h: a fused product as the two calls that it stands for. */
#ifndef APT_BACKEND_EPILOGUE_H
#define APT_BACKEND_EPILOGUE_H

#include "backend/backend.h"
#include "ops/pointwise/activation.h"
#include "ops/pointwise/epilogue.h"

/* The calls point at the nodes, so it may not be moved. */
struct unfused {
    struct node product_node, follower_node;
    struct call product, follower;
};

/* An activation's gradient works in place: the product leaves its dy in the first output. */
static inline void unfuse(const struct call *c, struct unfused *u)
{
    bool is_gated = c->node->in[EPILOGUE_UP] != NULL;

    u->product_node = u->follower_node = *c->node;
    u->product = u->follower = *c;
    u->product.node = &u->product_node;
    u->follower.node = &u->follower_node;
    if (c->node->op == &op_linear_parameter_grads) {
        u->product_node.op = &op_linear_weight_grad;
        u->follower_node.op = &op_bias_grad;
        u->follower.out[0] = c->out[1];
    } else if (c->node->op == &op_linear_activation) {
        u->product_node.op = &op_linear;
        u->follower_node.op = is_gated ? &op_gated : &op_activation;
        u->follower.in[0] = c->out[0];
        u->follower.in[1] = c->in[EPILOGUE_UP];
        u->follower.out[0] = c->out[1];
    } else {
        u->product_node.op = &op_linear_input_grad;
        u->follower_node.op = is_gated ? &op_gated_grad : &op_activation_grad;
        u->follower.in[0] = c->in[EPILOGUE_GATE];
        u->follower.in[1] = c->in[EPILOGUE_UP];
        u->follower.in[is_gated ? 2 : 1] = c->out[0];
    }
}

static inline void run_unfused(const struct backend *backend, const struct call *c)
{
    struct unfused u;

    unfuse(c, &u);
    backend_run(backend, &u.product);
    backend_run(backend, &u.follower);
}

#endif
