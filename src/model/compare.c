/* compare.c: whether two texts of a model come to the same computation. */
#include "model/model.h"

static bool same_settings(struct op_settings a, struct op_settings b)
{
    return a.bytes == b.bytes && (a.bytes == 0 || memcmp(a.data, b.data, (size_t)a.bytes) == 0);
}

static const struct value *before_pins(const struct value *value)
{
    while (value->producer && value->producer->pin)
        value = value->producer->in[0];
    return value;
}

static bool same_node(const struct node *a, const struct node *b)
{
    if (a->op != b->op || a->noutputs != b->noutputs || !same_settings(a->settings, b->settings))
        return false;
    if (!a->signature != !b->signature || (a->signature && !same_text(a->signature, b->signature)))
        return false;
    for (int i = 0; i < MAX_INPUTS; i++)
        if (!a->in[i] != !b->in[i])
            return false;
    EACH_OPERAND (i, a) {
        const struct value *x = before_pins(node_operand(a, i));
        const struct value *y = before_pins(node_operand(b, i));

        if (!same_text(x->name, y->name) || !shape_equal(&x->shape, &y->shape))
            return false;
    }
    return true;
}

/* NULL after the last. */
static const struct node *next_node(const struct graph *graph, int *index)
{
    while (*index < graph->nodes.count && graph->nodes.at[*index]->pin)
        ++*index;
    return *index < graph->nodes.count ? graph->nodes.at[(*index)++] : NULL;
}

const char *model_difference(const struct graph *a, const struct graph *b)
{
    for (int i = 0, j = 0;;) {
        const struct node *x = next_node(a, &i), *y = next_node(b, &j);

        if (!x && !y)
            return NULL;
        if (!x || !y || !same_node(x, y))
            return (x ? x : y)->layer->path;
    }
}
