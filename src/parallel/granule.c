/* granule.c: least common multiples, spread until nothing changes. */
#include "parallel/granule.h"

#include "graph/rules.h"

static int64_t lcm(int64_t a, int64_t b)
{
    assert(a > 0 && b > 0);
    return a / gcd(a, b) * b;
}

/* Raises one dimension's needs to include these. True if that changed them. */
static bool require(struct granules *own, int dim, int64_t granule, bool shared)
{
    struct granules before = *own;

    own->of_dim[dim] = lcm(own->of_dim[dim], granule);
    own->shared[dim] |= shared;
    return own->of_dim[dim] != before.of_dim[dim] || own->shared[dim] != before.shared[dim];
}

int64_t granule_group(const struct node *node)
{
    int64_t group = 1;

    EACH_OPERAND (i, node)
        if (node->leaves && node->op->grained && operand_dim(node, i, node->op->grained) >= 0)
            group = MAX(group, operand_grain(node, i, node->op->grained).share);
    return group;
}

static bool spread_to(const struct node *node, int operand, int dim, struct granules *granules)
{
    const struct value *value = node_operand(node, operand);
    char label = operand_label(node, operand, dim);
    struct grain grain = operand_grain(node, operand, label);
    bool is_grained = label_is_grained(node, label), changed = false;
    int64_t units = is_grained ? MAX(granule_group(node) / grain.share, 1) : 1;

    /* A norm over the whole width cannot follow any split, so it asks for nothing. */
    if (grain.size < value->shape.dim[dim] || grain.share > 1)
        changed = require(&granules[value->id], dim, grain.size * units, grain.share > 1);
    EACH_OPERAND (i, node) {
        const struct granules *other = &granules[node_operand(node, i)->id];
        int other_dim = operand_dim(node, i, label);

        if (other_dim >= 0 && operand_grain(node, i, label).share == grain.share)
            changed |= require(&granules[value->id], dim, is_grained ? 1 : other->of_dim[other_dim],
                               other->shared[other_dim]);
    }
    return changed;
}

static bool has_needs(const struct node *node, const struct granules *granules)
{
    EACH_OPERAND (i, node) {
        const struct value *value = node_operand(node, i);

        for (int dim = 0; dim < value->shape.ndims; dim++)
            if (granules[value->id].of_dim[dim] > 1 || granules[value->id].shared[dim])
                return true;
    }
    return node->op->grained || node->op->is_view;
}

static bool spread(const struct node *node, struct granules *granules)
{
    bool changed = false;

    if (!has_needs(node, granules))
        return false;
    EACH_OPERAND (i, node)
        for (int dim = 0; dim < node_operand(node, i)->shape.ndims; dim++)
            changed |= spread_to(node, i, dim, granules);
    return changed;
}

struct granules *granules_of_one(const struct graph *graph)
{
    struct granules *granules = NEW_ARRAY(graph->arena, struct granules, graph->values.count);

    for (int id = 0; id < graph->values.count; id++)
        for (int dim = 0; dim < MAX_DIMS; dim++)
            granules[id].of_dim[dim] = 1;
    return granules;
}

const struct granules *granules_find(const struct graph *graph)
{
    struct granules *granules = granules_of_one(graph);

    for (bool changed = true, forward = true; changed; forward = !forward) {
        changed = false;
        for (int n = 0, last = graph->nodes.count - 1; n <= last; n++)
            changed |= spread(graph->nodes.at[forward ? n : last - n], granules);
    }
    return granules;
}
