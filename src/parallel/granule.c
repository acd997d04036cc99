/* granule.c: least common multiples, spread until nothing changes. */
#include "parallel/granule.h"

#include "graph/rules.h"

static int64_t lcm(int64_t a, int64_t b)
{
    int64_t gcd = a;

    for (int64_t rest = b; rest;) {
        int64_t next = gcd % rest;

        gcd = rest;
        rest = next;
    }
    return a / gcd * b;
}

static int64_t needed_by(const struct node *node, int operand, char label,
                         const struct granules *granules)
{
    int64_t granule = 1;

    if (label == node->op->grained) {
        int64_t size = operand_grain(node, operand, label).size;
        const struct value *value = node_operand(node, operand);

        /* A norm over the whole width cannot follow any split, so it asks for nothing. */
        return size < value->shape.dim[operand_dim(node, operand, label)] ? size : 1;
    }
    for (int i = 0; i < node_operand_count(node); i++) {
        int dim = operand_dim(node, i, label);

        if (dim >= 0)
            granule = lcm(granule, granules[node_operand(node, i)->id].of_dim[dim]);
    }
    return granule;
}

static bool spread(const struct node *node, struct granules *granules)
{
    bool changed = false;

    for (int i = 0; i < node_operand_count(node); i++) {
        const struct value *value = node_operand(node, i);

        for (int dim = 0; dim < value->shape.ndims; dim++) {
            int64_t *own = &granules[value->id].of_dim[dim];
            int64_t needed = lcm(*own, needed_by(node, i, operand_label(node, i, dim), granules));

            changed |= needed != *own;
            *own = needed;
        }
    }
    return changed;
}

const struct granules *granules_find(const struct graph *graph)
{
    struct granules *granules = NEW_ARRAY(graph->arena, struct granules, graph->values.count);

    for (int id = 0; id < graph->values.count; id++)
        for (int dim = 0; dim < MAX_DIMS; dim++)
            granules[id].of_dim[dim] = 1;
    for (bool changed = true; changed;) {
        changed = false;
        EACH (node, graph->nodes)
            changed |= spread(node, granules);
        for (int n = graph->nodes.count - 1; n >= 0; n--)
            changed |= spread(graph->nodes.at[n], granules);
    }
    return granules;
}
