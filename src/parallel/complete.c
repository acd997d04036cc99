/*
 * complete.c: placement completion, one mesh axis at a time.
 *
 * Take an MLP on mp, where only up's weight is annotated, with its rows split:
 *
 *     node   signature   decided by                           label  output
 *     norm   *n,r>*n     last resort: it needs whole rows     none   replicated
 *     up     *k,nk>*n    its annotation                       n      split 2
 *     gelu   *>*         a sweep, following its input         2      split 2
 *     down   *k,nk>*n    a sweep, following its input         k      partial sum
 *     add    *,*>*       last resort: one addend is whole     none   replicated
 *
 * down's weight has no annotation, so it lies as down's rule wants it, with its columns split.
 * add wants down's output replicated, and for that reshard.c later inserts the one all-reduce.
 * On dp, every node takes label 0, the samples, and no sweep has anything left to do.
 */
#include "parallel/complete.h"

#include <math.h>

#include "graph/rules.h"
#include "parallel/annotations.h"
#include "parallel/context.h"
#include "parallel/exact/leaves.h"
#include "parallel/reshard.h"
#include "parallel/zero.h"

struct reader {
    struct node *node;
    int input;
};

typedef LIST(struct reader) reader_list;

/* An annotation without sizes fixes a node's label, and leaves the ranges to its neighbours. */
struct label_constraint {
    struct rule fallback; /* if no neighbour offers that label */
    int input;            /* the annotated parameter */
    bool places_input;    /* false for a tied weight that an earlier layer has placed */
    bool is_key_heads;
};

struct completion {
    struct graph *graph;
    const struct layout *layout;
    const struct granules *granules;
    reader_list *readers; /* by value id */

    int axis;
    enum axis_role role;
    /* By value id, on this axis. A node is decided when its output is placed. */
    bool *placed;
    struct label_constraint *constraints; /* by the id of a node's output */
};

static const struct axes *axes_at(const struct completion *c, int stage)
{
    return layout_mesh(c->layout, stage)->axes;
}

static int degree_at(const struct completion *c, int stage)
{
    return axes_at(c, stage)->at[c->axis].degree;
}

static bool is_decided(const struct completion *c, const struct node *node)
{
    return c->placed[node->out[0]->id];
}

static void place(struct completion *c, struct value *value, struct axis_placement placement)
{
    value->placement.on[c->axis] = axis_placement_adapt(placement, degree_at(c, value->stage));
    c->placed[value->id] = true;
}

/* A parameter that no annotation has placed lies as its first decided reader wants it. */
static void decide(struct completion *c, struct node *node, struct rule rule)
{
    const struct label_constraint *constraint = &c->constraints[node->out[0]->id];

    node->rule[c->axis] = rule;
    EACH_OPERAND (i, node) {
        struct value *value = node_operand(node, i);

        if (i >= node->ninputs || (value->parameter && !c->placed[value->id]) ||
            (constraint->places_input && constraint->input == i))
            place(c, value, rule_places(c->graph->arena, node, rule, i));
    }
}

/* As rule_following, and also false if the rule cannot nest with those on earlier axes. */
static bool follow(const struct completion *c, const struct node *node, int operand,
                   struct axis_placement split, struct rule *rule)
{
    int degree = degree_at(c, node->stage);

    split = axis_placement_adapt(split, degree);
    return split.split && rule_following(c->graph->arena, node, operand, split, degree, rule) &&
           rule_fit_leaves(c->graph->arena, node, axes_at(c, node->stage), c->axis, rule) &&
           rule_nests(node, axes_at(c, node->stage), c->axis, rule);
}

/* Annotations */

static struct axis_placement annotated(const struct completion *c, const struct node *node,
                                       const struct annotation *annotation,
                                       const struct value *value)
{
    return annotation_places(c->graph->arena, annotation, value, &c->granules[value->id],
                             axes_at(c, node->stage), c->axis);
}

static bool obeys_impl(const struct completion *c, const struct node *node)
{
    return node->layer->has_impl && axis_in(axes_named(axes_at(c, node->stage), "mp"), c->axis);
}

/* On an axis of weights an annotated parameter also sets its node's rule. On others it only says
 * how it is stored. */
static void obey_parameters(struct completion *c, struct node *node)
{
    EACH_INPUT (i, node) {
        const struct annotation *annotation = annotation_of_input(node, i);
        struct value *master = node->in[i];
        struct rule rule;

        /* A model's annotations for mp do not keep ep from splitting its experts. */
        if (!annotation || (c->role == SPLITS_EXPERTS &&
                            !annotation_use(annotation, &axes_at(c, node->stage)->at[c->axis])))
            continue;

        struct axis_placement wanted = annotated(c, node, annotation, master);
        bool is_first = !c->placed[master->id];
        if (is_first)
            place(c, master, wanted);
        if (c->role != SPLITS_WEIGHTS || obeys_impl(c, node) || !follow(c, node, i, wanted, &rule))
            continue;
        if (annotation->sized && annotation->sized->dim == wanted.dim)
            decide(c, node, rule);
        else
            c->constraints[node->out[0]->id] = (struct label_constraint){
                .fallback = rule,
                .input = i,
                .places_input = is_first,
                .is_key_heads = c->granules[master->id].shared[wanted.dim],
            };
    }
}

static void obey_impl(struct completion *c, struct node *node)
{
    char label = node->layer->impl_label;
    struct rule rule = {0};

    EACH_INPUT (i, node) {
        const struct value *master = node->in[i];
        int dim = operand_dim(node, i, label);

        if (!master->parameter || dim < 0)
            continue;

        struct annotation as_if = {
            .uses = {.at = &(struct axis_use){.axis = "mp", .dim = dim}, .count = 1}};
        struct axis_placement split = master->placement.on[c->axis];
        if (!split.split || split.dim != dim)
            split = annotated(c, node, &as_if, master);
        if (follow(c, node, i, split, &rule))
            decide(c, node, rule);
    }
    if (!label)
        decide(c, node, rule);
}

static bool is_pinned(const struct completion *c, const struct node *node)
{
    return node->pin && (!node->pin->leaves_others ||
                         annotation_use(node->pin, &axes_at(c, node->stage)->at[c->axis]));
}

static void obey_pin(struct completion *c, struct node *node)
{
    struct axis_placement wanted = annotated(c, node, node->pin, node->out[0]);
    struct rule rule = {.keeps_partial = wanted.pending != PENDING_NONE, .ranges = wanted.ranges};

    if (wanted.split)
        rule.label = operand_label(node, 0, wanted.dim);
    decide(c, node, rule);
}

/* What is made from parameters alone, each replica makes whole. Sums of losses stay undecided. */
static void split_samples(struct completion *c, struct node *node)
{
    int operand = node_operand_with_samples(node);
    struct rule rule = {0};

    if (operand < 0 ? node->out[0]->shape.ndims > 0
                    : follow(c, node, operand, split_along(0, 1, NULL), &rule))
        decide(c, node, rule);
}

static void split_experts(struct completion *c, struct node *node)
{
    char label = node->op->experts_label;
    int operand = label ? operand_with_label(node, label) : -1;
    struct rule rule;

    if (operand >= 0 &&
        follow(c, node, operand, split_along(operand_dim(node, operand, label), 1, NULL), &rule))
        decide(c, node, rule);
    else
        split_samples(c, node);
}

/* Sums of losses stay undecided. */
static void split_positions(struct completion *c, struct node *node)
{
    if (node->out[0]->shape.ndims > 0 || node_operand_with_samples(node) >= 0)
        decide(c, node, context_rule(c->graph->arena, node, axes_at(c, node->stage), c->axis));
}

static void obey_role(struct completion *c, struct node *node)
{
    if (c->role == SPLITS_SAMPLES)
        split_samples(c, node);
    else if (c->role == SPLITS_EXPERTS)
        split_experts(c, node);
    else if (c->role == SPLITS_POSITIONS)
        split_positions(c, node);
}

static void obey_annotations(struct completion *c, struct node *node)
{
    obey_parameters(c, node);
    if (degree_at(c, node->stage) == 1)
        decide(c, node, (struct rule){0});
    else if (is_pinned(c, node))
        obey_pin(c, node);
    else if (obeys_impl(c, node))
        obey_impl(c, node);
    else if (!(node->layer->freed_roles >> c->role & 1))
        obey_role(c, node);
}

/* Sweeps */

static struct axis_placement wanted_by(const struct completion *c, struct reader reader)
{
    return rule_places(c->graph->arena, reader.node, reader.node->rule[c->axis], reader.input);
}

static double bytes_moved(const struct completion *c, const struct node *node, struct rule rule)
{
    int degree = degree_at(c, node->stage);
    double bytes = 0;

    EACH_OPERAND (i, node) {
        const struct value *value = node_operand(node, i);
        struct axis_placement here = rule_places(c->graph->arena, node, rule, i);
        double share = 0;

        if (i < node->ninputs && c->placed[value->id])
            share = reshard_traffic(value->placement.on[c->axis], here, degree);
        if (i >= node->ninputs)
            EACH (reader, c->readers[value->id])
                if (is_decided(c, reader.node) || here.pending)
                    share = MAX(share, reshard_traffic(here, wanted_by(c, reader), degree));
        bytes += share * value_bytes(value, layout_binding(c->layout));
    }
    return bytes;
}

struct choice {
    struct rule rule;
    double bytes;
};

static void consider(const struct completion *c, const struct node *node, int operand,
                     struct axis_placement neighbour, struct choice *best)
{
    char required = c->constraints[node->out[0]->id].fallback.label;
    struct rule rule;

    if (!follow(c, node, operand, neighbour, &rule) ||
        (required && (rule.label != required || node_operand(node, operand)->parameter)))
        return;

    double bytes = bytes_moved(c, node, rule);
    if (bytes < best->bytes)
        *best = (struct choice){.rule = rule, .bytes = bytes};
}

/* Each way that the decided readers want is weighed once, as a value may have thousands. */
static void consider_readers(const struct completion *c, const struct node *node, int operand,
                             struct choice *best)
{
    LIST(struct axis_placement) weighed = {0};

    EACH (reader, c->readers[node_operand(node, operand)->id]) {
        if (!is_decided(c, reader.node))
            continue;

        struct axis_placement wanted = wanted_by(c, reader);
        bool is_new = wanted.split;
        EACH (earlier, weighed)
            is_new &= !axis_placement_equal(earlier, wanted);
        if (is_new) {
            PUSH(c->graph->arena, weighed, wanted);
            consider(c, node, operand, wanted, best);
        }
    }
}

/* Decides the node if a neighbour is split in a way that it can follow. */
static bool follow_neighbours(struct completion *c, struct node *node)
{
    struct choice best = {.bytes = INFINITY};

    if (is_decided(c, node))
        return false;
    EACH_OPERAND (i, node) {
        const struct value *value = node_operand(node, i);

        if (i < node->ninputs && c->placed[value->id])
            consider(c, node, i, value->placement.on[c->axis], &best);
        if (i >= node->ninputs)
            consider_readers(c, node, i, &best);
    }
    if (isinf(best.bytes))
        return false;
    decide(c, node, best.rule);
    return true;
}

static void sweep(struct completion *c)
{
    node_list nodes = c->graph->nodes;

    for (bool changed = true; changed;) {
        changed = false;
        EACH (node, nodes)
            changed |= follow_neighbours(c, node);
        for (int n = nodes.count - 1; n >= 0; n--)
            changed |= follow_neighbours(c, nodes.at[n]);
    }
}

/* Gives even ranges to the annotated nodes that no neighbour has given any. Key heads come last:
 * cut evenly they might not lie with their query heads, and would be sent in every layer. */
static void use_fallbacks(struct completion *c, bool for_key_heads)
{
    EACH (node, c->graph->nodes) {
        const struct label_constraint *constraint = &c->constraints[node->out[0]->id];

        if (constraint->fallback.label && !is_decided(c, node) &&
            (for_key_heads || !constraint->is_key_heads))
            decide(c, node, constraint->fallback);
    }
    sweep(c);
}

/* If another node reads an input, it is reduced anyway, and this one should read that. An exact sum
 * is rounded before any node reads it. */
static bool can_keep_partial(const struct completion *c, const struct node *node)
{
    EACH_INPUT (i, node) {
        const struct value *in = node->in[i];
        struct axis_placement on = in->placement.on[c->axis];

        if (takes_origins_at(node, i))
            continue;
        if (on.pending != PENDING_SUM || on.split || in->stage != node->stage ||
            c->readers[in->id].count > 1)
            return false;
    }
    return (node->op->keeps_partial || node->pin) && !c->graph->is_exact;
}

static struct rule last_resort(const struct completion *c, const struct node *node)
{
    int operand = node_operand_with_samples(node);
    const struct shape *first = operand < 0 ? &SCALAR : &node_operand(node, operand)->shape;
    struct rule rule;

    if (c->role == SPLITS_WEIGHTS && c->layout->sequence && first->ndims > 1 &&
        first->kind[1] == EXTENT_POSITIONS &&
        follow(c, node, operand, split_along(1, 1, NULL), &rule))
        return rule;
    return (struct rule){.keeps_partial = can_keep_partial(c, node)};
}

static void complete_axis(struct completion *c)
{
    node_list nodes = c->graph->nodes;

    c->placed = NEW_ARRAY(c->graph->arena, bool, c->graph->values.count);
    c->constraints = NEW_ARRAY(c->graph->arena, struct label_constraint, c->graph->values.count);
    EACH (node, nodes)
        obey_annotations(c, node);
    sweep(c);
    use_fallbacks(c, false);
    use_fallbacks(c, true);
    EACH (node, nodes)
        if (!is_decided(c, node))
            decide(c, node, last_resort(c, node));
}

static void complete_axes(struct graph *graph, const struct layout *layout, axis_set set,
                          const struct granules *granules)
{
    const struct axes *axes = layout_axes(layout);
    struct completion c = {
        .graph = graph,
        .layout = layout,
        .granules = granules,
        .readers = NEW_ARRAY(graph->arena, reader_list, graph->values.count),
    };

    EACH (node, graph->nodes)
        EACH_INPUT (i, node)
            PUSH(graph->arena, c.readers[node->in[i]->id],
                 (struct reader){.node = node, .input = i});

    /* Samples first, since all else must go with them. Then outer axes before inner ones, since
     * only the outermost can have ranges. What cp does in attention depends on mp's heads. */
    static const enum axis_role order[] = {SPLITS_SAMPLES, SPLITS_EXPERTS, SPLITS_WEIGHTS,
                                           SPLITS_POSITIONS};
    for (int i = 0; i < COUNT(order); i++)
        for (int depth = 0; depth < axes->count; depth++) {
            c.axis = axes_nested(axes, EXTENT_FIXED, depth);
            c.role = axes->at[c.axis].role;
            if (axis_in(set, c.axis) && c.role == order[i] &&
                layout_most_ranks(layout, 1U << c.axis) > 1)
                complete_axis(&c);
        }
}

int complete_placements(struct graph *graph, const struct layout *layout, struct error *err)
{
    TRY(annotations_check_sizes(graph, layout, err));
    complete_axes(graph, layout, ALL_AXES,
                  annotations_split(graph, layout) ? granules_find(graph) : granules_of_one(graph));
    EACH (node, graph->nodes)
        node_apply_rules(graph->arena, node);
    EACH (parameter, graph->parameters)
        zero_place(layout, parameter, parameter->master->placement);
    return 0;
}

void complete_rules(struct graph *graph, const struct layout *layout, axis_set set)
{
    complete_axes(graph, layout, set, granules_of_one(graph));
}

void complete_undo(struct graph *graph)
{
    EACH (node, graph->nodes)
        memset(node->rule, 0, sizeof node->rule);
    EACH (value, graph->values)
        value->placement = (struct placement){0};
}
