/* routing.c: a softmax over all experts, the top k of it, and two measures of the balance. */
#include "ops/experts/routing.h"

#include "ops/builder.h"
#include "ops/general/softmax.h"

/* picks, probabilities, dweights > dprobabilities. */
const struct op op_top_k_grad = {.name = "top_k_grad", .signature = "*k,*e,*k>*e", .splits = "*"};

static void top_k_grad(struct backward *b)
{
    GRADIENT(b, 0, &op_top_k_grad, b->node->out[1], b->node->in[0], b->dy[0]);
}

/* probabilities > weights, picks. The likeliest expert comes first, and of equals the lower index.
 * NaN counts as the largest, so that it reaches the loss. */
const struct op op_top_k = {
    .name = "top_k", .signature = "*e>*k,*k", .splits = "*", .grad = top_k_grad, .is_exact = true};

/* The lengths tell padding from tokens, and only a sequence has them. */
static bool skips_padding(const struct node *node)
{
    return node->in[BALANCE_PICKS]->shape.ndims == 3;
}

const struct op op_balance_grad = {
    .name = "balance_grad", .signature = "*k,*,*e,>*e", .splits = "0"};

static void balance_grad(struct backward *b)
{
    struct value *const *in = b->node->in;

    GRADIENT(b, BALANCE_PROBABILITIES, &op_balance_grad, in[BALANCE_PICKS], in[BALANCE_LENGTHS],
             in[BALANCE_PROBABILITIES], b->dy[0]);
}

/* picks, lengths, probabilities > the mean over the batch's examples of weight E sum(f[e] p[e]),
 * where f[e] is the share of an example's picks that went to e, and p[e] its mean probability. */
const struct op op_balance = {
    .name = "balance",
    .signature = "*k,*,*e>",
    .splits = "0",
    .grad = balance_grad,
    .is_causal = skips_padding,
    .lengths_input = BALANCE_LENGTHS,
    .is_exact = true,
    .exact_outputs = OPERAND(0),
};

/* picks, lengths > how many each expert got. */
const struct op op_count_picks = {
    .name = "count_picks",
    .signature = "*k,*>e",
    .splits = "*",
    .stops_gradient = true,
    .is_causal = skips_padding,
    .lengths_input = BALANCE_LENGTHS,
    .is_exact = true,
};

static int report_balance(struct layer_builder *b, struct value *picks, struct value *probabilities)
{
    const struct graph_output loss = {.name = "balance_loss", .total = TOTAL_SUM};
    const struct graph_output busiest = {.name = "busiest_expert", .total = TOTAL_IMBALANCE};
    struct balance_settings *s = NEW_SETTINGS(b, balance);
    struct value *term = NULL;

    TRY(key_not_negative(b, "balance", &s->weight));
    if (s->weight > 0) {
        term = statistic(b, APPLY(b, &op_balance, SCALAR, picks, NULL, probabilities), "balance");
        PUSH(b->graph->arena, b->graph->objective, term);
    }
    graph_report(b->graph, loss, term);
    b->settings = (struct op_settings){0};
    graph_report(b->graph, busiest,
                 statistic(b, APPLY(b, &op_count_picks, VECTOR(picks->limit), picks), "counts"));
    return 0;
}

static void mark_router(struct graph *graph, const struct value *scores)
{
    while (scores->producer && scores->producer->pin)
        scores = scores->producer->in[0];
    if (scores->producer)
        graph->layers.at[scores->producer->layer->index]->is_router = true;
}

int routing_build(struct layer_builder *b, struct value *scores, struct value **picks,
                  struct value **weights)
{
    int64_t experts = shape_width(&scores->shape), top = 0;

    TRY(key_size(b, "top", &top));
    if (top > experts)
        return REFUSE(b, "top is %" PRId64 ", but %s scores only %" PRId64 " experts", top,
                      scores->name, experts);
    mark_router(b->graph, scores);

    struct value *probabilities =
        statistic(b, APPLY(b, &op_softmax, scores->shape, scores), "probabilities");
    struct shape shape = shape_append(shape_drop_last(scores->shape), top);
    struct top_k_settings *s = NEW_SETTINGS(b, top_k);

    TRY(key_bool(b, "renormalize", &s->renormalizes));
    *weights = statistic(b, APPLY(b, &op_top_k, shape, probabilities), "weights");
    *picks = as_integers(add_output(b, *weights, "picks", shape), experts);
    return report_balance(b, *picks, probabilities);
}
