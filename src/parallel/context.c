/* context.c: tries the splits in turn. */
#include "parallel/context.h"

#include "graph/rules.h"
#include "parallel/exact/leaves.h"

struct attempt {
    struct arena *arena;
    const struct node *node;
    const struct axes *axes;
    int axis, degree;
};

static bool split_evenly(const struct attempt *a, int operand, int dim, struct rule *rule)
{
    return rule_following(a->arena, a->node, operand, split_along(dim, 1, NULL), a->degree, rule) &&
           rule_fit_leaves(a->arena, a->node, a->axes, a->axis, rule) &&
           rule_nests(a->node, a->axes, a->axis, rule);
}

/* -1 if it has none. */
static int positions_dim(const struct shape *shape)
{
    for (int dim = 1; dim < shape->ndims; dim++)
        if (shape->kind[dim] == EXTENT_POSITIONS)
            return dim;
    return -1;
}

/* The outputs' come first: of a product of queries and keys, those need no sum. */
static bool split_positions(const struct attempt *a, bool *has_positions, struct rule *rule)
{
    for (int i = node_operand_count(a->node) - 1; i >= 0; i--) {
        const struct value *value = node_operand(a->node, i);

        for (int dim = 1; value && dim < value->shape.ndims; dim++) {
            if (value->shape.kind[dim] != EXTENT_POSITIONS)
                continue;
            *has_positions = true;
            if (split_evenly(a, i, dim, rule))
                return true;
        }
    }
    return false;
}

/* Along the first output's last dimension. *is_even says whether all ranks get as much. */
static bool split_features(const struct attempt *a, bool *is_even, struct rule *rule)
{
    const struct node *node = a->node;
    const struct shape *shape = &node->out[0]->shape;
    int last = shape->ndims - 1;

    if (last < 1 || shape->kind[last] != EXTENT_FIXED ||
        !label_is_independent(node, operand_label(node, node->ninputs, last)) ||
        !split_evenly(a, node->ninputs, last, rule))
        return false;

    int64_t units = shape->dim[last] / operand_grain(node, node->ninputs, rule->label).size;
    *is_even = units % a->degree == 0;
    return true;
}

/* Kernels want lengths in multiples of 64. The last range is about 1 / (2 degree) of the length, so
 * a shorter step keeps its work within 3%. */
static int64_t cutting_step(int64_t length, int degree)
{
    int64_t step = 64;

    while (step > 1 && 32 * step * degree > length)
        step /= 2;
    return step;
}

/* The multiple of `step` before which that much of the work is done, or as nearly as can be. */
static int64_t cut_after(const struct node *node, int64_t length, int64_t step, double work)
{
    int64_t low = 0, high = length / step;

    while (low < high) {
        int64_t middle = (low + high) / 2;

        if (node->op->work_before(node, middle * step) +
                node->op->work_before(node, (middle + 1) * step) <
            2 * work)
            low = middle + 1;
        else
            high = middle;
    }
    return low * step;
}

static bool split_queries(const struct attempt *a, struct rule *rule)
{
    const struct node *node = a->node;
    int dim = positions_dim(&node->out[0]->shape);

    /* The keys' gradient would be a floating-point sum over the ranks. */
    if (!node->op->queries_label || node->leaves || dim < 0 ||
        dim != operand_dim(node, node->ninputs, node->op->queries_label))
        return false;

    int64_t length = node->out[0]->shape.dim[dim], step = cutting_step(length, a->degree);
    double share = node->op->work_before(node, length) / a->degree;
    struct ranges *ranges = ranges_new(a->arena, a->degree);

    for (int i = 1; i < a->degree; i++)
        ranges->at[i - 1].end = ranges->at[i].begin = cut_after(node, length, step, i * share);
    ranges->at[a->degree - 1].end = length;
    *rule = (struct rule){.label = node->op->queries_label, .ranges = ranges};
    return true;
}

struct rule context_rule(struct arena *arena, const struct node *node, const struct axes *axes,
                         int axis)
{
    const struct attempt a = {
        .arena = arena, .node = node, .axes = axes, .axis = axis, .degree = axes->at[axis].degree};
    struct rule rule, by_features;
    bool has_positions = false, is_even = false;

    if (split_positions(&a, &has_positions, &rule))
        return rule;
    if (!has_positions)
        return (struct rule){0};
    if (!split_features(&a, &is_even, &by_features))
        by_features = (struct rule){0};
    return !is_even && split_queries(&a, &rule) ? rule : by_features;
}
