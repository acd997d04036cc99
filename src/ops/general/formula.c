/* formula.c: the ops, and their gradients, which are formulas too. */
#include "ops/general/formula.h"

#include "ops/general/labels.h"
#include "ops/general/reshape.h"

struct op_settings formula(struct arena *arena, enum term term, double factor)
{
    struct formula_settings *s = NEW(arena, struct formula_settings);

    s->term = term;
    s->factor = factor;
    return (struct op_settings){s, sizeof *s};
}

static bool has_label_beyond(struct entry entry, struct entry other)
{
    for (const char *label = entry.labels; *label; label++)
        if (*label != NO_LABEL && !strchr(other.labels, *label))
            return true;
    return false;
}

/* An input that was repeated gets the sum over its repetitions. */
static void give_gradient(struct backward *b, int input, enum term term, const struct labelled *in)
{
    bool sums = has_label_beyond(in[0].entry, entry_of(b->node, input));
    struct node *node = gradient_labelled(b, input, sums ? &op_reduce : &op_map, in);

    if (node)
        node->settings = formula(b->graph->arena, term, SETTINGS(b->node, formula)->factor);
}

static void linear_grad(struct backward *b)
{
    struct labelled dy = labelled_dy(b);

    EACH_INPUT (i, b->node) {
        struct entry own = entry_of(b->node, i);

        if (same_text(own.labels, dy.entry.labels))
            gradient_is_dy(b, i);
        else if (has_label_beyond(dy.entry, own))
            give_gradient(b, i, TERM_FIRST, LABELLED(dy));
        else
            gradient_labelled(b, i, b->node->op == &op_transpose ? &op_transpose : &op_broadcast,
                              LABELLED(dy));
    }
}

static void formula_grad(struct backward *b)
{
    enum term term = SETTINGS(b->node, formula)->term;

    if (term == TERM_FIRST) {
        linear_grad(b);
        return;
    }

    struct labelled dy = labelled_dy(b);
    struct labelled x = labelled_input(b->node, 0), y = labelled_input(b->node, 1);
    if (term == TERM_PRODUCT) {
        give_gradient(b, 0, TERM_PRODUCT, LABELLED(dy, y));
        give_gradient(b, 1, TERM_PRODUCT, LABELLED(dy, x));
        return;
    }
    assert(term == TERM_EXP || term == TERM_LOG);
    b->wanted[1] = false;
    if (term == TERM_EXP)
        give_gradient(b, 0, TERM_EXP, LABELLED(x, y, dy));
    else
        give_gradient(b, 0, TERM_QUOTIENT, LABELLED(dy, x));
}

/* A statistic of the backward pass, shaped and labelled as `like`. */
static struct labelled statistic_like(struct backward *b, struct labelled like, const char *suffix,
                                      const struct op *op, enum term term,
                                      const struct labelled *in)
{
    struct arena *arena = b->graph->arena;
    struct node *node = backward_labelled(b, op, in, like.entry);
    const char *name = arena_printf(arena, "%s:%s", node->layer->path, suffix);

    node->settings = formula(arena, term, 1);
    like.value = node_produce(node, graph_value(b->graph, name, like.value->shape, DTYPE_F32));
    like.value->is_statistic = true;
    like.value->is_gradient = in[0].value->is_gradient;
    return like;
}

/* Elements that tie share the gradient equally, on whichever ranks they lie. */
static void max_grad(struct backward *b)
{
    struct labelled x = labelled_input(b->node, 0), dy = labelled_dy(b);
    struct labelled max = {b->node->out[0], dy.entry};
    struct labelled ties = statistic_like(b, max, "ties", &op_reduce, TERM_EQUAL, LABELLED(x, max));
    struct labelled share =
        statistic_like(b, max, "share", &op_map, TERM_QUOTIENT, LABELLED(dy, ties));

    give_gradient(b, 0, TERM_EQUAL, LABELLED(x, max, share));
}

#define LINEAR .splits = "*", .keeps_partial = true, .grad = linear_grad
#define EXACT_SUM .is_exact = true, .exact_outputs = OPERAND(0)

const struct op op_transpose = {.name = "transpose", LINEAR, .is_exact = true};
const struct op op_broadcast = {.name = "broadcast", LINEAR, .is_exact = true};
const struct op op_map = {.name = "map", .splits = "*", .grad = formula_grad, .is_exact = true};

const struct op op_sum = {.name = "sum", LINEAR, EXACT_SUM};
const struct op op_average = {.name = "average", LINEAR, .loss = LOSS_OVER_ELEMENTS, EXACT_SUM};
const struct op op_reduce = {.name = "reduce", .splits = "*", .grad = formula_grad, EXACT_SUM};
const struct op op_max = {
    .name = "max", .splits = "*", .reduction = PENDING_MAX, .grad = max_grad, .is_exact = true};
