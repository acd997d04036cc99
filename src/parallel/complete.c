/* complete.c: placement completion, one mesh axis at a time. */
#include "parallel/complete.h"

#include <math.h>

#include "graph/rules.h"
#include "parallel/granule.h"

struct reader {
    struct node *node;
    int input;
};

typedef LIST(struct reader) reader_list;

/* An annotation without sizes fixes a node's label, and leaves the ranges to its neighbours. */
struct leaning {
    struct rule rule; /* if no neighbour offers that label */
    int input;        /* the annotated parameter */
    bool sets_storage, waits;
};

struct completion {
    struct graph *graph;
    const struct layout *layout;
    const struct granules *granules;
    reader_list *readers; /* by value id */
    int axis;

    /* By value id, on this axis. A node is decided when its output is placed. */
    bool *placed;
    struct leaning *leanings; /* by the id of a node's output */
};

static int degree_at(const struct completion *c, int stage)
{
    return layout_mesh(c->layout, stage)->degrees.on[c->axis];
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
    const struct leaning *leaning = &c->leanings[node->out[0]->id];

    node->rule[c->axis] = rule;
    for (int i = 0; i < node_operand_count(node); i++) {
        struct value *value = node_operand(node, i);

        if (i >= node->ninputs || (value->parameter && !c->placed[value->id]) ||
            (leaning->sets_storage && leaning->input == i))
            place(c, value, rule_places(c->graph->arena, node, rule, i));
    }
}

/* As rule_following, and also false if the rule cannot nest with the one on dp. */
static bool follow(const struct completion *c, const struct node *node, int operand,
                   struct axis_placement split, struct rule *rule)
{
    int degree = degree_at(c, node->stage);
    const struct rule *dp = &node->rule[AXIS_DP];

    split = axis_placement_adapt(split, degree);
    if (!split.split || !rule_following(c->graph->arena, node, operand, split, degree, rule))
        return false;
    return c->axis == AXIS_DP || rule->label != dp->label ||
           (!dp->ranges && !ranges_overlap(rule->ranges));
}

/* Annotations */

static struct axis_placement annotated(const struct completion *c, const struct annotation *a,
                                       const struct value *value, int degree)
{
    int dim = a->dim[c->axis], other = AXES - 1 - c->axis;
    int64_t extent = value->shape.dim[dim];
    bool sized = a->sizes && (c->axis == AXIS_MP || !a->names[other]);

    if (degree == 1 || value->shape.ndims == 0)
        return REPLICATED;
    if (!a->names[c->axis]) /* samples stay split over dp unless dp is named elsewhere */
        return c->axis == AXIS_DP && !value->parameter ? split_along(0, 1, NULL) : REPLICATED;
    if (value->shape.kind[dim] != EXTENT_FIXED)
        return split_along(dim, extent, NULL);
    if (!sized) {
        int64_t granule = c->granules[value->id].of_dim[dim];

        return split_along(dim, extent, ranges_even(c->graph->arena, extent, granule, degree));
    }

    struct ranges *ranges = ranges_new(c->graph->arena, degree);
    for (int i = 0; i < degree; i++) {
        int64_t begin = i ? ranges->at[i - 1].end : 0;

        ranges->at[i] = (struct range){begin, begin + a->sizes[i]};
    }
    return split_along(dim, extent, ranges);
}

static const struct annotation *annotation_on(const struct node *node, int input)
{
    const struct parameter *parameter = node->in[input]->parameter;

    if (!parameter)
        return NULL;
    return parameter == node->layer->weight ? node->layer->weight_annotation
                                            : node->layer->bias_annotation;
}

static int check_sizes(const struct completion *c, const struct layer *layer, struct error *err)
{
    const struct annotation *a = layer->weight_annotation;
    int degree = degree_at(c, layer->stage);

    if (a && a->sizes && c->axis == (a->names[AXIS_MP] ? AXIS_MP : AXIS_DP) && degree > 1 &&
        a->size_count != degree)
        return FAIL(err, a->loc,
                    "%s: shard.sizes has %d entries; give one for each of %s's %d ranks",
                    layer->path, a->size_count, axis_name(c->axis), degree);
    return 0;
}

/* On mp an annotated parameter also sets its node's rule. On dp it only says how it is stored. */
static void obey_parameters(struct completion *c, struct node *node)
{
    for (int i = 0; i < node->ninputs; i++) {
        const struct annotation *annotation = annotation_on(node, i);
        struct value *master = node->in[i];
        struct rule rule;

        if (!annotation)
            continue;

        struct axis_placement wanted = annotated(c, annotation, master, degree_at(c, node->stage));
        bool is_first = !c->placed[master->id];
        if (is_first)
            place(c, master, wanted);
        if (c->axis != AXIS_MP || node->layer->has_impl || !follow(c, node, i, wanted, &rule))
            continue;
        if (annotation->sizes)
            decide(c, node, rule);
        else
            c->leanings[node->out[0]->id] =
                (struct leaning){rule, i, is_first, c->granules[master->id].shared[wanted.dim]};
    }
}

static void obey_impl(struct completion *c, struct node *node)
{
    char label = node->layer->impl_label;
    struct rule rule = {0};

    for (int i = 0; label && i < node->ninputs; i++) {
        const struct value *master = node->in[i];
        int dim = operand_dim(node, i, label);

        if (!master->parameter || dim < 0)
            continue;

        struct annotation as_if = {.names[AXIS_MP] = true, .dim[AXIS_MP] = dim};
        struct axis_placement split = master->placement.on[AXIS_MP];
        if (!split.split || split.dim != dim)
            split = annotated(c, &as_if, master, degree_at(c, node->stage));
        if (follow(c, node, i, split, &rule))
            decide(c, node, rule);
    }
    if (!label)
        decide(c, node, rule);
}

static void obey_pin(struct completion *c, struct node *node)
{
    struct axis_placement wanted = annotated(c, node->pin, node->out[0], degree_at(c, node->stage));
    struct rule rule = {0};

    if (wanted.split)
        rule = (struct rule){operand_label(node, 0, wanted.dim), wanted.ranges};
    decide(c, node, rule);
}

static void obey_annotations(struct completion *c, struct node *node)
{
    struct rule samples;

    obey_parameters(c, node);
    if (degree_at(c, node->stage) == 1)
        decide(c, node, (struct rule){0});
    else if (node->pin)
        obey_pin(c, node);
    else if (c->axis == AXIS_MP && node->layer->has_impl)
        obey_impl(c, node);
    else if (c->axis == AXIS_DP && !node->layer->annotates_dp && node->in[0]->shape.ndims > 0 &&
             follow(c, node, 0, split_along(0, 1, NULL), &samples))
        decide(c, node, samples);
}

/* Sweeps */

/* What a reshard sends, as a multiple of the tensor's size. */
static double traffic(struct axis_placement from, struct axis_placement to, int degree)
{
    from = axis_placement_adapt(from, degree);
    to = axis_placement_adapt(to, degree);
    if (axis_placement_equal(from, to))
        return 0;
    if (from.pending)
        return to.split ? 1 : 2;
    if (from.split)
        return to.split ? 1.0 / degree : 1;
    return 0;
}

static struct axis_placement wanted_by(const struct completion *c, struct reader reader)
{
    return rule_places(c->graph->arena, reader.node, reader.node->rule[c->axis], reader.input);
}

static double bytes_moved(const struct completion *c, const struct node *node, struct rule rule)
{
    int degree = degree_at(c, node->stage);
    double bytes = 0;

    for (int i = 0; i < node_operand_count(node); i++) {
        const struct value *value = node_operand(node, i);
        struct axis_placement here = rule_places(c->graph->arena, node, rule, i);
        double share = 0;

        if (i < node->ninputs && c->placed[value->id])
            share = traffic(value->placement.on[c->axis], here, degree);
        if (i >= node->ninputs)
            EACH (reader, c->readers[value->id])
                if (is_decided(c, reader.node) || here.pending)
                    share = MAX(share, traffic(here, wanted_by(c, reader), degree));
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
    char required = c->leanings[node->out[0]->id].rule.label;
    struct rule rule;

    if (!follow(c, node, operand, neighbour, &rule) ||
        (required && (rule.label != required || node_operand(node, operand)->parameter)))
        return;

    double bytes = bytes_moved(c, node, rule);
    if (bytes < best->bytes)
        *best = (struct choice){rule, bytes};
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
    for (int i = 0; i < node_operand_count(node); i++) {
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

/* Key heads wait for a second round, in which most have followed their query heads. */
static void settle_leanings(struct completion *c, bool waiting_too)
{
    EACH (node, c->graph->nodes) {
        const struct leaning *leaning = &c->leanings[node->out[0]->id];

        if (leaning->rule.label && !is_decided(c, node) && (waiting_too || !leaning->waits))
            decide(c, node, leaning->rule);
    }
    sweep(c);
}

/* If another node reads an input, it is reduced anyway, and this one should read that. */
static bool can_keep_partial(const struct completion *c, const struct node *node)
{
    for (int i = 0; i < node->ninputs; i++) {
        const struct value *in = node->in[i];
        struct axis_placement on = in->placement.on[c->axis];

        if (on.pending != PENDING_SUM || on.split || in->stage != node->stage ||
            c->readers[in->id].count > 1)
            return false;
    }
    return node->op->keeps_partial;
}

static struct rule last_resort(const struct completion *c, const struct node *node)
{
    const struct shape *first = &node->in[0]->shape;
    struct rule rule;

    if (c->axis == AXIS_MP && c->layout->sequence && first->ndims > 1 &&
        first->kind[1] == EXTENT_POSITIONS && follow(c, node, 0, split_along(1, 1, NULL), &rule))
        return rule;
    return (struct rule){.keeps_partial = can_keep_partial(c, node)};
}

static int complete_axis(struct completion *c, struct error *err)
{
    node_list nodes = c->graph->nodes;

    c->placed = NEW_ARRAY(c->graph->arena, bool, c->graph->values.count);
    c->leanings = NEW_ARRAY(c->graph->arena, struct leaning, c->graph->values.count);
    EACH (layer, c->graph->layers)
        TRY(check_sizes(c, layer, err));
    EACH (node, nodes)
        obey_annotations(c, node);
    sweep(c);
    settle_leanings(c, false);
    settle_leanings(c, true);
    EACH (node, nodes)
        if (!is_decided(c, node))
            decide(c, node, last_resort(c, node));
    return 0;
}

/* ZeRO: the master weight and its optimizer state are split over dp as well. Along dimension 0, a
 * piece is one run of the whole, so that it can be gathered and reduced where it lies. */
static void place_state(const struct layout *layout, struct parameter *parameter)
{
    struct placement *placement = &parameter->master->placement;
    int dp = layout_mesh(layout, parameter->master->stage)->degrees.on[AXIS_DP];

    if (placement_nests(placement))
        placement->on[AXIS_DP].ranges = NULL;
    parameter->compute = *placement;
    if (layout->zero > 0 && dp > 1 && !placement->on[AXIS_DP].split)
        placement->on[AXIS_DP] = split_along(0, 0, NULL);
}

int complete_placements(struct graph *graph, const struct layout *layout, struct error *err)
{
    struct completion c = {
        .graph = graph,
        .layout = layout,
        .granules = granules_find(graph),
        .readers = NEW_ARRAY(graph->arena, reader_list, graph->values.count),
    };

    EACH (node, graph->nodes)
        for (int i = 0; i < node->ninputs; i++)
            PUSH(graph->arena, c.readers[node->in[i]->id], (struct reader){node, i});
    for (c.axis = 0; c.axis < AXES; c.axis++)
        TRY(complete_axis(&c, err));
    EACH (node, graph->nodes)
        node_apply_rules(graph->arena, node);
    EACH (parameter, graph->parameters)
        place_state(layout, parameter);
    return 0;
}
