/* labels.c: takes signatures apart, and puts them together. */
#include "ops/general/labels.h"

#include "graph/rules.h"

struct entry entry_in_order(int ndims)
{
    struct entry entry = {0};

    for (int dim = 0; dim < MIN(ndims, MAX_DIMS); dim++)
        entry.labels[dim] = (char)('0' + dim);
    return entry;
}

struct entry entry_of(const struct node *node, int operand)
{
    struct entry entry = {0};

    for (int dim = 0; dim < node_operand(node, operand)->shape.ndims; dim++)
        entry.labels[dim] = operand_label(node, operand, dim);
    return entry;
}

struct labelled labelled_in_order(struct value *value)
{
    return (struct labelled){value, entry_in_order(value->shape.ndims)};
}

struct labelled labelled_input(const struct node *node, int input)
{
    return (struct labelled){node->in[input], entry_of(node, input)};
}

struct labelled labelled_dy(const struct backward *backward)
{
    return (struct labelled){backward->dy[0], entry_of(backward->node, backward->node->ninputs)};
}

void node_label(struct arena *arena, struct node *node, const struct labelled *in, struct entry out)
{
    name_list entries = {0};

    for (node->ninputs = 0; node->ninputs < MAX_INPUTS && in[node->ninputs].value;
         node->ninputs++) {
        node->in[node->ninputs] = in[node->ninputs].value;
        PUSH(arena, entries, in[node->ninputs].entry.labels);
    }
    node->signature = arena_printf(arena, "%s>%s", join_texts(arena, entries, ","), out.labels);
}

struct value *apply_labelled(struct layer_builder *b, const struct op *op,
                             const struct labelled *in, struct shape shape, struct entry out)
{
    struct value *result = APPLY(b, op, shape, NULL);

    node_label(b->graph->arena, result->producer, in, out);
    return result;
}

struct node *backward_labelled(struct backward *backward, const struct op *op,
                               const struct labelled *in, struct entry out)
{
    struct node *node = BACKWARD_NODE(backward, op, NULL);

    node_label(backward->graph->arena, node, in, out);
    return node;
}

struct node *gradient_labelled(struct backward *backward, int input, const struct op *op,
                               const struct labelled *in)
{
    if (!backward->wanted[input])
        return NULL;

    struct node *node = backward_labelled(backward, op, in, entry_of(backward->node, input));
    backward_yield(backward, node, input);
    return node;
}
