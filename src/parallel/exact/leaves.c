/* leaves.c: sizes leaves by the granules, and deals them out to ranks. */
#include "parallel/exact/leaves.h"

#include "graph/rules.h"
#include "parallel/granule.h"

static int64_t leaf_size(int64_t extent, int64_t granule, int64_t most)
{
    enum { VECTOR = 16 };

    for (int64_t size = MIN(granule, most); size > 1; size--)
        if (granule % size == 0 && (size == granule || size >= VECTOR))
            return size;
    return MIN(round_up(ceil_div(extent, ceil_div(extent, most)), VECTOR), most);
}

static const struct leaves *leaves_of(struct arena *arena, const struct node *node,
                                      const struct granules *granules)
{
    struct leaves *leaves = arena_copy(arena, node->leaves, 1, sizeof *leaves);

    for (int i = 0; node->op->leaf_labels[i]; i++) {
        char label = node->op->leaf_labels[i];
        int operand = operand_with_label(node, label), dim = operand_dim(node, operand, label);
        const struct value *value = node_operand(node, operand);

        assert(i < MOST_LEAF_LABELS);
        leaves->labels[i] = label;
        leaves->sizes[i] =
            leaf_size(value->shape.dim[dim], granules[value->id].of_dim[dim], leaves->most);
    }
    return leaves;
}

int leaves_assign(struct graph *graph, int64_t most, struct error *err)
{
    struct leaves *plain = NEW(graph->arena, struct leaves);

    plain->most = most;
    graph->is_exact = true;
    EACH (node, graph->nodes) {
        if (!node->op->is_exact)
            return FAIL(err, node->layer->loc,
                        "%s: %s cannot give the same bits under every layout; remove train.exact",
                        node->layer->path, node->layer->op_name);
        node->leaves = plain;
    }

    const struct granules *granules = granules_find(graph);
    EACH (node, graph->nodes)
        if (node->op->leaf_labels)
            node->leaves = leaves_of(graph->arena, node, granules);
    return 0;
}

/* Also where the label is the one along which its weight gradients sum the rows. */
static int64_t leaf_along(const struct node *node, char label)
{
    const struct shape *rows = &node->in[0]->shape;

    if (node->op->multiplies_rows && rows->ndims > 2 &&
        operand_label(node, 0, rows->ndims - 2) == label)
        return node->leaves->most;
    return node_leaf(node, label);
}

static bool is_split_already(const struct node *node, int axis, char label)
{
    for (int other = 0; other < MAX_AXES; other++)
        if (other != axis && node->rule[other].label == label)
            return true;
    return false;
}

static bool lie_between_leaves(const struct ranges *ranges, int64_t extent, int64_t leaf)
{
    for (int i = 0; i < ranges->count; i++)
        if (ranges->at[i].end % leaf != 0 && ranges->at[i].end != extent)
            return false;
    return true;
}

static struct ranges *deal_leaves(struct arena *arena, int64_t extent, int64_t leaf, int degree)
{
    struct ranges *ranges = ranges_new(arena, degree);

    for (int i = 0; i < degree; i++) {
        struct range own = even_piece(ceil_div(extent, leaf), degree, i);

        ranges->at[i] = (struct range){MIN(own.begin * leaf, extent), MIN(own.end * leaf, extent)};
    }
    return ranges;
}

bool rule_fit_leaves(struct arena *arena, const struct node *node, const struct axes *axes,
                     int axis, struct rule *rule)
{
    if (!node->leaves)
        return true;

    int operand = operand_with_label(node, rule->label);
    int dim = operand_dim(node, operand, rule->label);
    const struct shape *shape = &node_operand(node, operand)->shape;
    bool on_positions = shape->kind[dim] == EXTENT_POSITIONS;
    struct grain grain = operand_grain(node, operand, rule->label);
    int64_t leaf = leaf_along(node, rule->label);
    int64_t extent = shape->dim[dim] / grain.size * grain.share; /* in the rule's units */

    if (node->op->kept_whole && node->op->kept_whole(node) == rule->label)
        return false;
    if (leaf && is_split_already(node, axis, rule->label)) /* the inner axis cuts by elements */
        return false;
    if (label_is_grained(node, rule->label))
        leaf = granule_group(node) > 1 ? granule_group(node) : 0;
    else if (on_positions && axes->at[axis].role == SPLITS_POSITIONS)
        leaf = node->leaves->most; /* where the products cut, or each node would need a reshard */
    if (!leaf || (rule->ranges && rule->ranges->are_clipped == on_positions &&
                  lie_between_leaves(rule->ranges, extent, leaf)))
        return true;

    struct ranges *dealt = deal_leaves(arena, extent, leaf, axes->at[axis].degree);
    dealt->are_clipped = on_positions;
    rule->ranges = dealt;
    return true;
}
