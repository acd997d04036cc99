/* epilogue.c: the fused products, and the rewriting that puts them in a graph. */
#include "ops/pointwise/epilogue.h"

#include "ops/pointwise/activation.h"
#include "ops/siblings.h"

/* x, weight, bias, addend, up > gate, y. */
const struct op op_linear_activation = {
    .name = "linear_activation",
    .signature = "*k,nk,n,*n,*n>*n,*n",
    .splits = "*n",
    .flops = linear_flops,
    .addend_input = PRODUCT_ADDEND,
    .pitched_inputs = OPERAND(0),
    .is_pitched_on_cpu = true,
};

/* The next layer's dy and weight, no bias, an addend, up, gate > dgate, and with up also dup, y. */
const struct op op_linear_activation_grad = {
    .name = "linear_activation_grad",
    .signature = "*n,nk,k,*k,*k,*k>*k,*k,*k",
    .splits = "*k",
    .flops = linear_flops,
    .addend_input = PRODUCT_ADDEND,
};

/* dy, x > dweight, dbias. */
const struct op op_linear_parameter_grads = {
    .name = "linear_parameter_grads",
    .signature = "*n,*k>nk,n",
    .splits = "*n",
    .flops = linear_flops,
    .accumulates = 2,
    .fuse_late = siblings_fuse_weight_grads,
    .pitched_inputs = OPERAND(0) | OPERAND(1),
    .is_pitched_on_cpu = true,
};

/* The producer of `value`, if it has that op, and `node` alone reads the value in its phase. */
static struct node *product_before(const struct fusion *f, const struct node *node,
                                   const struct value *value, const struct op *op)
{
    struct node *product = value->producer;
    node_list readers = readers_of(f, value);
    int alongside = 0;

    EACH (reader, readers)
        alongside += reader->phase == node->phase;
    if (!activation_may_fuse(f->graph, node) || f->on_gpu[node->stage] || !product ||
        product->op != op || product->phase != node->phase || alongside != 1 ||
        (node->phase == PHASE_FORWARD &&
         f->segment[node->layer->index] != f->segment[product->layer->index]))
        return NULL;
    EACH_OPERAND (i, node)
        if (node_operand(node, i)->dtype != product->in[0]->dtype)
            return NULL;
    return value->dtype == product->in[0]->dtype ? product : NULL;
}

/* Makes `node` the product, with further inputs. It keeps its settings, and has no outputs. */
static void absorb(struct node *node, struct node *product, const struct op *op, struct value *up,
                   struct value *gate)
{
    struct node fused = *product;

    fused.id = node->id;
    fused.settings = node->settings;
    BECOME(&fused, op, product->in[0], product->in[1], product->in[PRODUCT_BIAS],
           product->in[PRODUCT_ADDEND], up, gate);
    *node = fused;
    product->op = NULL;
}

void epilogue_fuse_activation(const struct fusion *fusion, struct node *node)
{
    struct value *gate = node->in[0], *y = node->out[0];
    struct node *product = product_before(fusion, node, gate, &op_linear);

    if (!product)
        return;
    absorb(node, product, &op_linear_activation, node->in[1], NULL);
    node_produce(node, gate);
    node_produce(node, y);
}

void epilogue_fuse_activation_grad(const struct fusion *fusion, struct node *node)
{
    const struct node before = *node;
    const struct value *dy = node->in[node->ninputs - 1];
    struct node *product = product_before(fusion, node, dy, &op_linear_input_grad);

    if (!product || readers_of(fusion, dy).count != 1)
        return;
    absorb(node, product, &op_linear_activation_grad,
           before.op == &op_gated_grad ? before.in[1] : NULL, before.in[0]);
    for (int o = 0; o < before.noutputs; o++)
        node_produce(node, before.out[o]);
}

void epilogue_fuse_bias_grad(const struct fusion *fusion, struct node *node)
{
    struct node *product = reader_with_op(fusion, node->in[0], &op_linear_weight_grad);

    if (fusion->graph->is_exact || !product || product->in[0] != node->in[0] ||
        !accumulates_alone(node) || !accumulates_alone(product) || !split_alike(node, product))
        return;
    product->op = &op_linear_parameter_grads;
    node_produce(product, node->out[0]);
    node->op = NULL;
}
