/* cross_entropy.c: the mean of -log softmax(logits)[target] over the whole batch's targets,
 * with label smoothing and a z-loss if they are set.
 * It is three nodes, so that logits split over the vocabulary are never gathered: only three
 * numbers for each row are reduced. Two more nodes give the accuracy, in forward-only passes.
 * Straight after a linear layer, they are fused with it (head.h). */
#include "ops/reductions/cross_entropy.h"

#include "ops/builder.h"
#include "ops/reductions/head.h"

/* logits > max. The loss does not depend on it, so no gradient flows through. */
const struct op op_logit_max = {
    .name = "logit_max",
    .signature = "*v>*",
    .splits = "*v",
    .reduction = PENDING_MAX,
    .stops_gradient = true,
    .pitched_inputs = OPERAND(0),
    .is_exact = true,
};

/* logits, max, targets, dsums > dlogits. */
const struct op op_softmax_sums_grad = {
    .name = "softmax_sums_grad",
    .signature = "*v,*,*,*c>*v",
    .splits = "*v",
    .pitched_inputs = OPERAND(0),
    .pitched_outputs = OPERAND(0),
    .wants_padding = true,
};

static void softmax_sums_grad(struct backward *b)
{
    GRADIENT(b, 0, &op_softmax_sums_grad, b->node->in[0], b->node->in[1], b->node->in[2], b->dy[0]);
}

/* logits, max, targets > sums. With z = logits - max, sums[0] = sum(exp z), and sums[1] is the mean
 * of z under the target's distribution, which without smoothing is z[target]. */
const struct op op_softmax_sums = {
    .name = "softmax_sums",
    .signature = "*v,*,*>*c",
    .splits = "*v",
    .grad = softmax_sums_grad,
    .fuse = head_fuse,
    .pitched_inputs = OPERAND(0),
    .wants_padding = true,
    .is_exact = true,
    .exact_outputs = OPERAND(0),
    .leaf_labels = "v",
};

/* sums, targets, dloss, max > dsums. */
const struct op op_log_loss_grad = {
    .name = "log_loss_grad",
    .signature = "*c,*,,*>*c",
    .splits = "*",
};

static void log_loss_grad(struct backward *b)
{
    GRADIENT(b, 0, &op_log_loss_grad, b->node->in[0], b->node->in[1], b->dy[0],
             b->node->in[LOG_LOSS_MAX]);
}

/* Padding has no targets. */
static bool skips_padding(const struct node *node)
{
    (void)node;
    return true;
}

/* sums, targets, max > the sum of log sums[0] - sums[1] + z_loss (max + log sums[0])^2 where
 * target >= 0, over the batch's count. */
const struct op op_log_loss = {
    .name = "log_loss",
    .signature = "*c,*,*>",
    .splits = "*",
    .grad = log_loss_grad,
    .is_causal = skips_padding,
    .loss = LOSS_OVER_TARGETS,
    .is_exact = true,
    .exact_outputs = OPERAND(0),
};

/* logits, max, targets > 1 if the target's logit is not the max, or one with a lower index is; else
 * 0. Each piece of the vocabulary answers for its own logits, so only a sum of 0 is a hit. */
const struct op op_argmax_misses = {
    .name = "argmax_misses",
    .signature = "*v,*,*>*",
    .splits = "*v",
    .stops_gradient = true,
    .pitched_inputs = OPERAND(0),
    .is_exact = true,
};

/* misses, targets > the number of rows with a target >= 0 and no miss. */
const struct op op_count_hits = {
    .name = "count_hits",
    .signature = "*,*>",
    .splits = "*",
    .stops_gradient = true,
    .is_causal = skips_padding,
    .is_exact = true,
};

bool loss_is_likelihood(const struct node *node)
{
    return node->op == &op_log_loss && SETTINGS(node, cross_entropy)->on_each == 0 &&
           SETTINGS(node, cross_entropy)->z_loss == 0;
}

#define NO_ROW_SCORES "eval --rows and multiple choice need "

int loss_find_sums(const struct graph *graph, struct value **sums, struct error *err)
{
    *sums = NULL;
    EACH (node, graph->nodes) {
        if (node->op->loss != LOSS_OVER_TARGETS && node->op->loss != LOSS_OVER_PAIRS)
            continue;
        if (*sums || node->in[0]->shape.ndims > 3)
            return FAIL(err, node->layer->loc,
                        "%s: " NO_ROW_SCORES "one cross_entropy, with a target for each sample or "
                        "position",
                        node->layer->path);
        if (node->op == &op_log_loss && SETTINGS(node, cross_entropy)->on_each > 0)
            return FAIL(err, node->layer->loc,
                        "%s: " NO_ROW_SCORES "plain log-probabilities; set smoothing to 0",
                        node->layer->path);
        *sums = node->in[0];
    }
    return *sums ? 0 : FAIL(err, NOWHERE, NO_ROW_SCORES "a model with a cross_entropy");
}

static int read_settings(struct layer_builder *b, struct cross_entropy_settings *s)
{
    double smoothing = 0;

    TRY(key_probability(b, "smoothing", &smoothing));
    s->on_target = 1 - smoothing;
    s->on_each = smoothing / (double)shape_width(&b->in[0]->shape);
    return key_not_negative(b, "z_loss", &s->z_loss);
}

static void report_accuracy(struct layer_builder *b, struct value *max)
{
    const struct graph_output declared = {
        .name = OUTPUT_ACCURACY, .total = TOTAL_SHARE, .forward_only = true};
    struct value *logits = b->in[0], *targets = b->in[1];
    struct value *misses = APPLY(b, &op_argmax_misses, max->shape, logits, max, targets);
    struct value *hits = APPLY(b, &op_count_hits, SCALAR, statistic(b, misses, "misses"), targets);
    struct graph_output *accuracy = graph_report(b->graph, declared, statistic(b, hits, "hits"));

    PUSH(b->graph->arena, accuracy->counted, targets->input);
}

static int build(struct layer_builder *b, struct value **result)
{
    struct value *logits = b->in[0], *targets = b->in[1];
    struct cross_entropy_settings *s = NEW_SETTINGS(b, cross_entropy);

    TRY(need_features(b, 0));
    TRY(read_settings(b, s));
    TRY(need_integers(b, 1, shape_width(&logits->shape)));
    if (!targets->input) /* the batch's targets are counted before the step */
        return REFUSE(b, "%s is computed; cross_entropy needs targets from the data",
                      targets->name);

    struct shape rows = shape_drop_last(logits->shape);
    if (!shape_equal(&rows, &targets->shape))
        return REFUSE(b, "%s is %s, so %s must be %s, not %s", logits->name,
                      shape_format(&logits->shape).text, targets->name, shape_format(&rows).text,
                      shape_format(&targets->shape).text);
    targets->input->is_target = true;
    b->layer->logits = logits;

    struct value *max = statistic(b, APPLY(b, &op_logit_max, rows, logits), "max");
    struct value *sums = APPLY(b, &op_softmax_sums, shape_append(rows, 2), logits, max, targets);
    *result = APPLY(b, &op_log_loss, SCALAR, statistic(b, sums, "sums"), targets,
                    s->z_loss > 0 ? max : NULL);
    report_accuracy(b, max);
    return 0;
}

const struct layer_kind layer_cross_entropy = {
    .name = "cross_entropy",
    .keys = "smoothing z_loss",
    .inputs = "prediction and target",
    .min_inputs = 2,
    .precision = PRECISION_BLACK,
    .build = build,
};
