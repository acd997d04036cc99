/* dpo.c: DPO's op, and the rewriting that puts it in a model's graph. */
#include "ops/reductions/dpo.h"

#include "ops/builder.h"
#include "ops/reductions/cross_entropy.h"

/* sums, targets, sides, reference, margins, dloss > dsums. */
const struct op op_dpo_grad = {
    .name = "dpo_grad",
    .signature = "0tc,0t,0t,0t,0t,>0tc",
    .splits = "0",
};

static void grad(struct backward *b)
{
    struct value *const *in = b->node->in;

    GRADIENT(b, DPO_SUMS, &op_dpo_grad, in[DPO_SUMS], in[DPO_TARGETS], in[DPO_SIDES],
             in[DPO_REFERENCE], b->node->out[DPO_MARGINS], b->dy[DPO_LOSS]);
}

/* Padding is in no pair. */
static bool skips_padding(const struct node *node)
{
    (void)node;
    return true;
}

/* sums, targets, sides, reference > loss, reward, wins, margins. */
const struct op op_dpo = {
    .name = "dpo",
    .signature = "0tc,0t,0t,0t>,,,0t",
    .splits = "0",
    .grad = grad,
    .is_causal = skips_padding,
    .loss = LOSS_OVER_PAIRS,
    .is_exact = true,
    .exact_outputs = OPERAND(DPO_LOSS) | OPERAND(DPO_REWARD),
};

/* Half of the targets are of answers that the model is to give less often. */
static void drop_accuracy(struct graph *graph)
{
    int kept = 0;

    EACH (output, graph->outputs)
        if (!same_text(output->name, OUTPUT_ACCURACY)) {
            output->index = kept;
            graph->outputs.at[kept++] = output;
        }
    graph->outputs.count = kept;
}

static struct graph_output *report(struct graph *graph, struct node *node, struct shape shape,
                                   struct graph_output declared)
{
    const char *name = arena_printf(graph->arena, "%s:%s", node->layer->path, declared.name);
    struct value *part = node_produce(node, graph_value(graph, name, shape, DTYPE_F32));

    part->is_statistic = true;
    return graph_report(graph, declared, part);
}

static void report_rewards(struct graph *graph, struct node *node)
{
    const struct value *sides = node->in[DPO_SIDES];

    report(graph, node, SCALAR, (struct graph_output){.name = "reward_margin", .total = TOTAL_SUM});

    struct graph_output *accuracy =
        report(graph, node, SCALAR,
               (struct graph_output){.name = "reward_accuracy", .total = TOTAL_SHARE});
    PUSH(graph->arena, accuracy->counted, sides->input);
    report(
        graph, node, sides->shape,
        (struct graph_output){.name = OUTPUT_MARGINS, .total = TOTAL_NONE, .forward_only = true});
}

int dpo_replace_loss(struct graph *graph, double beta, struct error *err)
{
    struct value *loss = graph_find_output(graph, OUTPUT_LOSS)->parts.at[0];
    struct node *node = loss->producer;

    if (node->op != &op_log_loss || node->in[1]->input->role != INPUT_TARGETS)
        return FAIL(err, node->layer->loc,
                    "%s: objective.type = \"dpo\" needs a model whose last layer is the "
                    "cross_entropy of its logits and targets",
                    node->layer->path);
    if (!loss_is_likelihood(node))
        return FAIL(err, node->layer->loc,
                    "%s: objective.type = \"dpo\" compares plain log-probabilities; set smoothing "
                    "and z_loss to 0",
                    node->layer->path);

    struct shape tokens = node->in[1]->shape;
    struct data_input *sides = graph_add_input(graph, "sides", INPUT_SIDES, tokens, DTYPE_I32);
    struct data_input *reference =
        graph_add_input(graph, "reference", INPUT_REFERENCE, tokens, DTYPE_F32);
    struct dpo_settings *s = NEW(graph->arena, struct dpo_settings);

    sides->limit = SIDES;
    reference->value->is_statistic = true;
    s->beta = beta;
    BECOME(node, &op_dpo, node->in[0], node->in[1], sides->value, reference->value);
    node->settings = (struct op_settings){s, sizeof *s};
    node_produce(node, loss);
    drop_accuracy(graph);
    report_rewards(graph, node);
    graph_prune(graph);
    return 0;
}
