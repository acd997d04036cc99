/* siblings.c: the joined products, and the rewriting that puts them in a graph. */
#include "ops/siblings.h"

#include "ops/pointwise/epilogue.h"

/* Of the wide product, [rows, features] by [features, width]. */
struct sides {
    double rows, features, width;
};

static struct sides sides_of(const struct node *node, const struct box *operands)
{
    bool is_forward = node->op == &op_linears;
    const struct box *narrow =
        &operands[node->op == &op_linears_input_grad ? node->ninputs : SIBLINGS_SHARED];
    struct box rows = *narrow;
    struct sides sides = {.features = (double)range_size(rows.at[--rows.ndims])};

    sides.rows = (double)box_count(&rows);
    for (int i = 0; i < sibling_count(node); i++)
        sides.width += (double)range_size(operands[i].at[is_forward ? 0 : rows.ndims]);
    return sides;
}

static double flops(const struct node *node, const struct box *operands)
{
    struct sides s = sides_of(node, operands);

    return 2 * s.rows * s.features * s.width;
}

static double side(const struct node *node, const struct box *operands)
{
    struct sides s = sides_of(node, operands);

    return 3 / (1 / MAX(s.rows, 1) + 1 / MAX(s.features, 1) + 1 / MAX(s.width, 1));
}

static struct stack stack(const struct node *node, int index)
{
    int count = sibling_count(node);
    struct value *const *const lists[] = {node->in, node->in + SIBLINGS_SECOND, node->out,
                                          node->out + count};

    for (int list = 0; list < COUNT(lists); list++)
        if (lists[list][1] && index-- == 0) {
            struct stack found = {.count = count};

            memcpy(found.at, lists[list], (size_t)count * sizeof(struct value *));
            return found;
        }
    return (struct stack){0};
}

#define SIBLING_PRODUCTS \
    .splits = "*nk", .flops = flops, .side = side, .stack = stack, .is_pitched_on_cpu = true
enum { EACH_SIBLING = OPERAND(MOST_STACKED) - 1 };

const struct op op_linears = {
    .name = "linears",
    .signature = "nk,nk,nk,n,n,n,*k>*n,*n,*n",
    SIBLING_PRODUCTS,
    .pitched_inputs = OPERAND(SIBLINGS_SHARED),
    .pitched_outputs = EACH_SIBLING,
};

const struct op op_linears_input_grad = {
    .name = "linears_input_grad",
    .signature = "*n,*n,*n,nk,nk,nk,*k>*k",
    SIBLING_PRODUCTS,
    .addend_input = SIBLINGS_SHARED,
    .pitched_inputs = EACH_SIBLING,
    .pitched_outputs = OPERAND(0),
};

const struct op op_linears_weight_grad = {
    .name = "linears_weight_grad",
    .signature = "*n,*n,*n,,,,*k>nk,nk,nk,n,n,n",
    SIBLING_PRODUCTS,
    .accumulates = MAX_OUTPUTS,
    .pitched_inputs = EACH_SIBLING | OPERAND(SIBLINGS_SHARED),
};

struct siblings {
    struct node *at[MOST_STACKED];
    int count;
};

/* The value whose width is the layer's: y or dy. */
static struct value *wide_value(const struct node *node)
{
    return node->op == &op_linear ? node->out[0] : node->in[0];
}

static bool handles_by_pitch(const struct fusion *f, const struct node *node,
                             const struct value *value)
{
    EACH_OPERAND (i, node)
        if (node_operand(node, i) == value && node->op &&
            !goes_by_pitch(node, i, f->on_gpu[node->stage]))
            return false;
    return true;
}

static bool may_be_stacked(const struct fusion *f, const struct value *value)
{
    node_list readers = readers_of(f, value);

    EACH (reader, readers)
        if (!handles_by_pitch(f, reader, value))
            return false;
    return handles_by_pitch(f, value->producer, value);
}

/* Their paths differ in the last name alone. Adapters' layers go by the layers that they adapt. */
static bool are_in_one_group(const struct layer *a, const struct layer *b)
{
    if (a->adapts || b->adapts)
        return a->adapts && b->adapts && are_in_one_group(a->adapts, b->adapts);

    const char *dot = strrchr(a->path, '.');
    size_t length = dot ? (size_t)(dot + 1 - a->path) : 0;
    return strncmp(a->path, b->path, length) == 0 && !strchr(b->path + length, '.');
}

/* Under train.exact none are, as a sum that fails must name its own layer. */
static bool are_alike(const struct fusion *f, const struct node *a, const struct node *b)
{
    return !f->graph->is_exact && b->op == a->op && b->phase == a->phase && b->stage == a->stage &&
           are_in_one_group(a->layer, b->layer) && split_alike(a, b) &&
           b->operand_type == a->operand_type && b->weight_type == a->weight_type &&
           wide_value(b)->dtype == wide_value(a)->dtype && b->in[1]->dtype == a->in[1]->dtype &&
           may_be_stacked(f, wide_value(b));
}

/* Keeps them in the order of their layers, so that all three products ask for the same stacks. */
static void add_sibling(struct siblings *s, struct node *node)
{
    int at = s->count;

    for (int i = 0; i < s->count; i++)
        if (wide_value(s->at[i]) == wide_value(node))
            return;
    if (s->count == MOST_STACKED)
        return;
    for (s->count++; at > 0 && s->at[at - 1]->layer->index > node->layer->index; at--)
        s->at[at] = s->at[at - 1];
    s->at[at] = node;
}

/* `survivor` becomes the joined node, with each sibling's first output and then each one's second.
 */
static void join(struct siblings s, struct node *survivor, const struct op *op,
                 struct value *const in[MAX_INPUTS])
{
    struct node joined = *survivor;

    node_become(&joined, op, in);
    joined.layer = s.at[0]->layer;
    for (int o = 0; o < survivor->noutputs; o++)
        for (int i = 0; i < s.count; i++)
            if (op != &op_linears_input_grad || s.at[i] == survivor)
                joined.out[joined.noutputs++] = s.at[i]->out[o];
    for (int i = 0; i < s.count; i++)
        s.at[i]->op = NULL;
    *survivor = joined;
    for (int o = 0; o < survivor->noutputs; o++)
        survivor->out[o]->producer = survivor;
}

void siblings_fuse(const struct fusion *fusion, struct node *node)
{
    node_list readers = readers_of(fusion, node->in[0]);
    struct value *in[MAX_INPUTS] = {[SIBLINGS_SHARED] = node->in[0]};
    struct siblings s = {0};

    EACH (other, readers)
        if (are_alike(fusion, node, other) && other->in[0] == node->in[0] &&
            other->ninputs == node->ninputs && !other->in[PRODUCT_ADDEND] &&
            fusion->segment[other->layer->index] == fusion->segment[node->layer->index])
            add_sibling(&s, other);
    if (fusion->generates || s.count < 2 || s.at[0] != node)
        return;
    for (int i = 0; i < s.count; i++) {
        in[i] = s.at[i]->in[1];
        in[SIBLINGS_SECOND + i] = s.at[i]->in[PRODUCT_BIAS];
    }
    join(s, node, &op_linears, in);
}

/* The input gradient that `node` adds to its own, if nothing else reads that; or NULL. */
static struct node *link_before(const struct fusion *f, const struct node *node)
{
    const struct value *addend = node->in[node->op->addend_input];
    struct node *before = addend ? addend->producer : NULL;

    return before && before->op == &op_linear_input_grad && readers_of(f, addend).count == 1
               ? before
               : NULL;
}

static bool is_among(struct siblings s, const struct node *node)
{
    for (int i = 0; i < s.count; i++)
        if (s.at[i] == node)
            return true;
    return false;
}

/* The gradients of one x form a chain, in which each product adds the one before: dx = dy_q W_q +
 * (dy_k W_k + (dy_v W_v + ...)). The last sibling becomes the joined node, and the others leave the
 * chain. */
static void join_links(const struct fusion *f, struct node *last)
{
    struct value *in[MAX_INPUTS] = {0};
    struct siblings s = {0};

    for (struct node *link = last; link; link = link_before(f, link))
        if (are_alike(f, last, link))
            add_sibling(&s, link);
    if (s.count < 2 || !is_among(s, last))
        return;
    for (struct node *kept = last, *link; (link = link_before(f, kept));)
        if (is_among(s, link)) {
            kept->in[PRODUCT_ADDEND] = link->in[PRODUCT_ADDEND];
            kept->ninputs = link->ninputs;
        } else {
            kept = link;
        }
    for (int i = 0; i < s.count; i++) {
        in[i] = s.at[i]->in[0];
        in[SIBLINGS_SECOND + i] = s.at[i]->in[1];
    }
    in[SIBLINGS_SHARED] = last->in[PRODUCT_ADDEND];
    join(s, last, &op_linears_input_grad, in);
}

void siblings_fuse_input_grads(const struct fusion *fusion, struct node *node)
{
    const struct node *reader = reader_with_op(fusion, node->out[0], &op_linear_input_grad);

    if (reader && link_before(fusion, reader) == node)
        return;
    for (struct node *link = node; link; link = link_before(fusion, link))
        join_links(fusion, link);
}

/* Siblings are alike only once each has its bias's gradient, whichever hook comes first. */
static void take_bias_grads(const struct fusion *fusion, node_list products)
{
    EACH (product, products) {
        struct node *bias = product->op == &op_linear_weight_grad
                                ? reader_with_op(fusion, product->in[0], &op_bias_grad)
                                : NULL;

        if (bias)
            epilogue_fuse_bias_grad(fusion, bias);
    }
}

void siblings_fuse_weight_grads(const struct fusion *fusion, struct node *node)
{
    node_list readers = readers_of(fusion, node->in[1]);
    struct value *in[MAX_INPUTS] = {[SIBLINGS_SHARED] = node->in[1]};
    struct siblings s = {0};

    take_bias_grads(fusion, readers);
    EACH (other, readers)
        if (are_alike(fusion, node, other) && other->in[1] == node->in[1] &&
            (node->gradient_of ? accumulates_alone(other) : !other->gradient_of))
            add_sibling(&s, other);
    /* The first layer's comes last, when all their dy have been made. */
    if (s.count < 2 || s.at[0] != node)
        return;
    for (int i = 0; i < s.count; i++)
        in[i] = s.at[i]->in[0];
    join(s, node, &op_linears_weight_grad, in);
}
