/* rules.c: reads signatures, and turns a rule into placements and back. */
#include "graph/rules.h"

#include <ctype.h>

/* The operand's entry in the signature. An absent input has one too. */
static const char *signature_entry(const struct node *node, int operand)
{
    const char *entry = node->signature ? node->signature : node->op->signature;

    if (operand >= node->ninputs) {
        entry = strchr(entry, '>') + 1;
        operand -= node->ninputs;
    }
    for (; operand > 0; operand--)
        entry = strchr(entry, ',') + 1;
    return entry;
}

/* An operand's labels: digits for the dimensions that `*` stands for, and then its letters. */
struct labels {
    const char *letters;
    int digits, count;
};

static struct labels labels_of(const struct node *node, int operand)
{
    const char *letters = signature_entry(node, operand);
    int count = node_operand(node, operand)->shape.ndims, digits = count;

    letters += *letters == '*';
    for (const char *c = letters; *c && *c != ',' && *c != '>'; c++)
        digits--;
    return (struct labels){.letters = letters, .digits = digits, .count = count};
}

static char label_at(struct labels labels, int dim)
{
    return (char)(dim < labels.digits ? '0' + dim : labels.letters[dim - labels.digits]);
}

char operand_label(const struct node *node, int operand, int dim)
{
    return label_at(labels_of(node, operand), dim);
}

int operand_dim(const struct node *node, int operand, char label)
{
    struct labels labels = labels_of(node, operand);

    for (int dim = 0; dim < labels.count && label != NO_LABEL; dim++)
        if (label_at(labels, dim) == label)
            return dim;
    return -1;
}

/* 1 if the operand lacks the label. */
static int64_t extent_of(const struct node *node, int operand, char label)
{
    int dim = operand_dim(node, operand, label);

    return dim < 0 ? 1 : node_operand(node, operand)->shape.dim[dim];
}

bool label_is_grained(const struct node *node, char label)
{
    return node->op->is_view ? extent_of(node, 0, label) != extent_of(node, 1, label)
                             : label == node->op->grained;
}

struct grain operand_grain(const struct node *node, int operand, char label)
{
    if (!label_is_grained(node, label))
        return (struct grain){1, 1};
    if (!node->op->is_view)
        return node->op->grain(node, operand);

    int64_t units = gcd(extent_of(node, 0, label), extent_of(node, 1, label));
    return (struct grain){.size = extent_of(node, operand, label) / units, .share = 1};
}

int operand_with_label(const struct node *node, char label)
{
    EACH_OPERAND (i, node)
        if (operand_dim(node, i, label) >= 0)
            return i;
    return -1;
}

int64_t node_expert_count(const struct node *node)
{
    char label = node->op->experts_label;
    int operand = label ? operand_with_label(node, label) : -1;

    return operand < 0 ? 0
                       : extent_of(node, operand, label) / operand_grain(node, operand, label).size;
}

static const struct ranges *units_to_elements(struct arena *arena, const struct ranges *units,
                                              struct grain grain)
{
    if (!units || (grain.size == 1 && grain.share == 1))
        return units;

    struct ranges *elements = ranges_new(arena, units->count);
    for (int i = 0; i < units->count; i++) {
        int64_t end = ceil_div(units->at[i].end, grain.share);
        int64_t begin = range_size(units->at[i]) ? units->at[i].begin / grain.share : end;

        elements->at[i] = (struct range){begin * grain.size, end * grain.size};
    }
    return elements;
}

static bool some_input_has(const struct node *node, char label)
{
    EACH_INPUT (i, node)
        if (operand_dim(node, i, label) >= 0)
            return true;
    return false;
}

struct axis_placement rule_places(struct arena *arena, const struct node *node, struct rule rule,
                                  int operand)
{
    const struct value *value = node_operand(node, operand);
    int dim = rule.label ? operand_dim(node, operand, rule.label) : -1;

    if (rule.keeps_partial)
        return value->dtype == DTYPE_I32 || value->is_local ? REPLICATED : PARTIAL_SUM;
    if (dim >= 0) {
        struct grain grain = operand_grain(node, operand, rule.label);
        struct axis_placement split =
            split_along(dim, value->shape.dim[dim], units_to_elements(arena, rule.ranges, grain));

        if (value->is_gradient && ranges_overlap(split.ranges))
            split.pending = PENDING_SUM;
        return split;
    }
    if (rule.label && operand >= node->ninputs && !value->is_local &&
        some_input_has(node, rule.label))
        return (struct axis_placement){.pending = MAX(node->op->reduction, PENDING_SUM)};
    return REPLICATED;
}

/* NULL unless every range is in whole units. */
static const struct ranges *elements_to_units(struct arena *arena, const struct ranges *elements,
                                              struct grain grain)
{
    struct ranges *units = ranges_new(arena, elements->count);

    for (int i = 0; i < elements->count; i++) {
        struct range range = elements->at[i];

        if (range.begin % grain.size || range.end % grain.size)
            return NULL;
        units->at[i] = (struct range){range.begin / grain.size * grain.share,
                                      range.end / grain.size * grain.share};
    }
    return units;
}

static bool all_outputs_have(const struct node *node, char label)
{
    for (int i = node->ninputs; i < node_operand_count(node); i++)
        if (operand_dim(node, i, label) < 0)
            return false;
    return true;
}

static bool may_split(const struct node *node, char label)
{
    const char *splits = node->op->splits;

    if (!isdigit((unsigned char)label))
        return strchr(splits, label);
    /* A digit that only some inputs have is a trailing 1, as mse allows. */
    EACH_INPUT (i, node)
        if (signature_entry(node, i)[0] == '*' && operand_dim(node, i, label) < 0)
            return false;
    return strchr(splits, label) || strchr(splits, '*');
}

bool label_is_independent(const struct node *node, char label)
{
    return may_split(node, label) && all_outputs_have(node, label);
}

/* Ranks' parts of an integer are no addends of it. */
static bool would_reduce_integers(const struct node *node, char label)
{
    for (int o = 0; o < node->noutputs; o++)
        if (node->out[o]->dtype == DTYPE_I32 && operand_dim(node, node->ninputs + o, label) < 0)
            return true;
    return false;
}

bool rule_following(struct arena *arena, const struct node *node, int operand,
                    struct axis_placement split, int degree, struct rule *rule)
{
    char label = operand_label(node, operand, split.dim);
    int64_t extent = node_operand(node, operand)->shape.dim[split.dim];
    struct grain grain = operand_grain(node, operand, label);
    int64_t units = extent / grain.size * grain.share;

    if (!may_split(node, label) || would_reduce_integers(node, label))
        return false;
    *rule = (struct rule){.label = label, .ranges = split.ranges};
    if (label_is_grained(node, label)) {
        const struct ranges *elements =
            split.ranges ? split.ranges : ranges_even(arena, extent, 1, degree);

        rule->ranges = elements_to_units(arena, elements, grain);
        if (!rule->ranges && units == 1)
            return false;
        if (!rule->ranges || (grain.share > 1 && ranges_overlap(rule->ranges)))
            rule->ranges = ranges_even(arena, units, 1, degree);
    }
    /* A sum over overlapping ranges would count some elements twice. */
    return !ranges_overlap(rule->ranges) || all_outputs_have(node, label);
}

static bool is_even(const struct ranges *ranges)
{
    return !ranges || !split_along(0, ranges->at[ranges->count - 1].end, ranges).ranges;
}

/* An inner axis cuts by elements, so it keeps units whole only if all operands' divide evenly. */
static bool units_divide(const struct node *node, char label, int degree)
{
    EACH_OPERAND (i, node) {
        int dim = operand_dim(node, i, label);

        if (dim >= 0 &&
            node_operand(node, i)->shape.dim[dim] / operand_grain(node, i, label).size % degree !=
                0)
            return false;
    }
    return true;
}

/* A bit for each kind of dimension that has the label. */
static unsigned kinds_of(const struct node *node, char label)
{
    unsigned kinds = 0;

    EACH_OPERAND (i, node) {
        int dim = operand_dim(node, i, label);

        kinds |= dim < 0 ? 0 : 1U << node_operand(node, i)->shape.kind[dim];
    }
    return kinds;
}

bool rule_nests(const struct node *node, const struct axes *axes, int axis, struct rule *rule)
{
    bool is_cp = axes->at[axis].role == SPLITS_POSITIONS;
    unsigned kinds = is_cp ? kinds_of(node, rule->label) : 0;
    enum extent_kind kind = kinds >> EXTENT_POSITIONS & 1 ? EXTENT_POSITIONS : EXTENT_FIXED;
    axis_set others = 0;
    bool is_inner = false, others_even = true, overlaps = ranges_overlap(rule->ranges);

    /* Samples have no ranges, so their own order of nesting does not matter here. */
    for (int depth = 0; depth < axes->count; depth++) {
        int other = axes_nested(axes, kind, depth);

        if (other == axis) {
            is_inner = others != 0;
        } else if (node->rule[other].label == rule->label) {
            others |= 1U << other;
            others_even &= is_even(node->rule[other].ranges);
            overlaps |= ranges_overlap(node->rule[other].ranges);
        }
    }
    if (!others)
        return true;
    /* As where a table is added to the positions: the two would nest in different orders. */
    if (kind == EXTENT_POSITIONS && kinds != 1U << kind)
        return false;
    if (label_is_grained(node, rule->label))
        return others_even && is_even(rule->ranges) && !overlaps &&
               units_divide(node, rule->label, axes_size(axes, others | 1U << axis));
    if (is_inner)
        rule->ranges = NULL;
    return !overlaps && (is_inner || others_even);
}

static struct placement rules_place(struct arena *arena, const struct node *node, int operand)
{
    struct placement placement = {0};

    for (int axis = 0; axis < MAX_AXES; axis++)
        if (node->rule[axis].label || node->rule[axis].keeps_partial)
            placement.on[axis] = rule_places(arena, node, node->rule[axis], operand);
    return placement;
}

void node_apply_rules(struct arena *arena, struct node *node)
{
    for (int i = 0; i < node->noutputs; i++)
        node->out[i]->placement = rules_place(arena, node, node->ninputs + i);
}

void node_work_in(struct node *node, struct placement placement)
{
    node->has_works_in = true;
    node->works_in = placement;
    for (int i = 0; i < node->noutputs; i++)
        node->out[i]->placement = placement;
}

struct placement node_wants(struct arena *arena, const struct node *node, int operand)
{
    return node->has_works_in ? node->works_in : rules_place(arena, node, operand);
}
