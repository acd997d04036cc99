/* siblings.c: takes a joined node apart, and widens the first sibling's call where it can. */
#include "backend/siblings.h"

#include "ops/ops.h"
#include "ops/pointwise/epilogue.h"

/* One sibling's call. Its node must outlive it. */
static struct call sibling_call(const struct call *all, int index, struct node *node)
{
    const struct op *op = all->node->op;
    const struct tensor *shared = &all->in[SIBLINGS_SHARED];
    int count = sibling_count(all->node);
    struct call c = *all;

    memset(c.in, 0, sizeof c.in);
    memset(c.out, 0, sizeof c.out);
    *node = (struct node){.layer = all->node->layer};
    c.node = node;
    if (op == &op_linears) {
        node->op = &op_linear;
        c.in[0] = *shared;
        c.in[1] = all->in[index];
        c.in[PRODUCT_BIAS] = all->in[SIBLINGS_SECOND + index];
        c.out[0] = all->out[index];
    } else if (op == &op_linears_input_grad) {
        node->op = &op_linear_input_grad;
        c.in[0] = all->in[index];
        c.in[1] = all->in[SIBLINGS_SECOND + index];
        c.in[PRODUCT_ADDEND] = index == 0 ? *shared : all->out[0];
        c.out[0] = all->out[0];
    } else {
        node->op =
            all->node->noutputs > count ? &op_linear_parameter_grads : &op_linear_weight_grad;
        c.in[0] = all->in[index];
        c.in[1] = *shared;
        c.out[0] = all->out[index];
        c.out[1] = all->out[count + index];
    }
    return c;
}

/* Grows `wide` by the next sibling's tensor, if that lies where it ends: after it if it is a
 * weight, and else beside it. */
static bool append(struct tensor *wide, const struct tensor *next)
{
    if (!wide->shape)
        return true;

    bool is_weight = !shape_has_samples(wide->shape);
    int dim = is_weight ? 0 : wide->box.ndims - 1;
    int64_t elements = is_weight ? tensor_count(wide) : tensor_width(wide);
    if (!wide->data || next->data != (char *)wide->data + elements * dtype_size(wide->dtype) ||
        next->dtype != wide->dtype ||
        (!is_weight && (next->pitch != wide->pitch || elements + tensor_width(next) > wide->pitch)))
        return false;
    wide->box.at[dim].end += tensor_dim(next, dim);
    wide->pitch = MAX(wide->pitch, tensor_width(wide));
    return true;
}

static bool widen(struct call *wide, const struct call *next)
{
    const struct op *op = wide->node->op;

    if (op == &op_linear)
        return append(&wide->in[1], &next->in[1]) && append(&wide->out[0], &next->out[0]) &&
               append(&wide->in[PRODUCT_BIAS], &next->in[PRODUCT_BIAS]);
    if (op == &op_linear_input_grad)
        return append(&wide->in[0], &next->in[0]) && append(&wide->in[1], &next->in[1]);
    return append(&wide->in[0], &next->in[0]) && append(&wide->out[0], &next->out[0]) &&
           append(&wide->out[1], &next->out[1]);
}

static bool is_one_product(const struct call *call, struct node *node, struct call *wide)
{
    *wide = sibling_call(call, 0, node);
    for (int i = 1; i < sibling_count(call->node); i++) {
        struct call next = sibling_call(call, i, node);

        if (!widen(wide, &next))
            return false;
    }
    return true;
}

struct workspace_size siblings_weights_workspace(const struct call *call)
{
    struct workspace_size size = {0};

    for (int i = 0; i < sibling_count(call->node); i++)
        size.bytes += tensor_bytes(&call->in[SIBLINGS_SECOND + i]);
    return size;
}

/* The input gradient is a sum over the siblings, which one product rounds otherwise than several.
 * Whether weights lie in a run depends on ZeRO and recomputation, which must move no rounding. */
static bool is_one_after_copying(const struct backend *backend, const struct call *call,
                                 struct node *node, struct call *wide)
{
    struct call moved = *call;
    char *room = call->workspace;
    int end = SIBLINGS_SECOND + sibling_count(call->node);

    for (int i = SIBLINGS_SECOND; i < end; i++) {
        moved.in[i].data = room;
        room += tensor_bytes(&moved.in[i]);
    }
    if (!is_one_product(&moved, node, wide))
        return false;
    for (int i = SIBLINGS_SECOND; i < end; i++) {
        struct node cast = as_cast((struct node){.layer = node->layer}, call->node->in[i]);

        backend_run(backend, &(struct call){.node = &cast,
                                            .in = {call->in[i]},
                                            .out = {moved.in[i]},
                                            .batch = call->batch});
    }
    return true;
}

void siblings_run(const struct backend *backend, const struct call *call)
{
    struct node node;
    struct call wide;

    if (is_one_product(call, &node, &wide) || (call->node->op == &op_linears_input_grad &&
                                               is_one_after_copying(backend, call, &node, &wide))) {
        backend_run(backend, &wide);
        return;
    }
    for (int i = 0; i < sibling_count(call->node); i++) {
        struct call one = sibling_call(call, i, &node);

        backend_run(backend, &one);
    }
}
