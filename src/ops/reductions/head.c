/* head.c: the fused head's ops, and the rewriting that puts them in a graph. */
#include "ops/reductions/head.h"

#include "ops/linear.h"
#include "ops/ops.h"
#include "ops/pointwise/softcap.h"

/* A rank's logits up to this size are kept, where the alternative is to compute them twice. */
static const int64_t MOST_KEPT_BYTES = 128 * MIB;

static double counted_rows(const struct node *node, const struct box *operands)
{
    return (double)box_count(&operands[HEAD_TARGETS]) *
           node->in[HEAD_TARGETS]->input->counted_share;
}

static int product_count(const struct node *node)
{
    const struct head_settings *s = SETTINGS(node, head);

    return 1 + (s->dweight != NOT_WANTED) + (s->dx != NOT_WANTED);
}

static double flops(const struct node *node, const struct box *operands)
{
    return 2 * product_count(node) * counted_rows(node, operands) *
           (double)box_count(&operands[HEAD_WEIGHT]);
}

static double side(const struct node *node, const struct box *operands)
{
    const struct range *weight = operands[HEAD_WEIGHT].at;

    return 3 /
           (1 / MAX(counted_rows(node, operands), 1) + 1 / (double)MAX(range_size(weight[0]), 1) +
            1 / (double)MAX(range_size(weight[1]), 1));
}

static double logits_again(const struct node *node)
{
    return 1.0 / product_count(node);
}

/* x, weight, bias, targets > max, scores. */
const struct op op_head_scores = {
    .name = "head_scores",
    .signature = "*k,nk,n,*>*,*c",
    .splits = "*n",
    .reduction = PENDING_MAX,
    .flops = flops,
    .side = side,
    .rounds_within = true,
};

/* scores, max > sums, misses. */
const struct op op_head_sums = {
    .name = "head_sums", .signature = "*c,*>*d,*", .splits = "*", .reads_pending = true};

/* The nodes of these two add their own outputs to the signature. */
const struct op op_head_grad = {
    .name = "head_grad",
    .signature = "*k,nk,n,*,*,*c>",
    .splits = "*n",
    .flops = flops,
    .side = side,
    .rounds_within = true,
    .repeated_share = logits_again,
    .accumulates = 1,
};

const struct op op_head_sweep = {
    .name = "head_sweep",
    .signature = "*k,nk,n,*,>",
    .splits = "*",
    .flops = flops,
    .side = side,
    .rounds_within = true,
    .accumulates = 1,
};

/* The nodes that are fused. All but linear, max and sums may be NULL. */
struct head {
    struct node *linear, *bias, *softcap, *max, *sums, *misses;
    struct node *dlogits, *dsoftcap, *dweight, *dx, *dbias;
};

static int count_nodes(const struct node *a, const struct node *b, const struct node *c)
{
    return (a != NULL) + (b != NULL) + (c != NULL);
}

/* Steps back from the capped logits to those before. */
static bool match_softcap(const struct fusion *f, struct head *h)
{
    const struct value *uncapped = h->linear->in[0];

    h->softcap = h->linear;
    h->linear = uncapped->producer;
    h->dsoftcap = reader_with_op(f, uncapped, &op_softcap_grad);
    if (!h->linear || readers_of(f, uncapped).count != 1 + (h->dlogits != NULL))
        return false;
    return !h->dlogits || (h->dsoftcap && h->dsoftcap->in[1] == h->dlogits->out[0] &&
                           readers_of(f, h->dlogits->out[0]).count == 1);
}

/* Nothing else may read the logits or their gradient, and no reshard or cast may come between. */
static bool match(const struct fusion *f, struct node *sums, struct head *h)
{
    const struct value *logits = sums->in[0];

    *h = (struct head){.linear = logits->producer,
                       .max = reader_with_op(f, logits, &op_logit_max),
                       .sums = sums,
                       .misses = reader_with_op(f, logits, &op_argmax_misses),
                       .dlogits = reader_with_op(f, logits, &op_softmax_sums_grad)};
    if (h->linear->op == &op_softcap && !match_softcap(f, h))
        return false;
    if (h->linear->op == &op_bias && readers_of(f, h->linear->in[0]).count == 1) {
        h->bias = h->linear;
        h->linear = h->bias->in[0]->producer;
    }
    if (!h->linear || h->linear->op != &op_linear || !h->max ||
        readers_of(f, logits).count != 1 + count_nodes(h->max, h->misses, h->dlogits) ||
        sums->in[2]->producer->op != &op_input || h->linear->in[0]->dtype != logits->dtype)
        return false;
    if (!h->dlogits)
        return true;

    const struct value *dlogits = (h->dsoftcap ? h->dsoftcap : h->dlogits)->out[0];
    h->dweight = reader_with_op(f, dlogits, &op_linear_weight_grad);
    h->dx = reader_with_op(f, dlogits, &op_linear_input_grad);
    h->dbias = reader_with_op(f, dlogits, &op_bias_grad);
    return readers_of(f, dlogits).count == count_nodes(h->dweight, h->dx, h->dbias);
}

static bool reads_any(const struct node *node, const bool *marked)
{
    EACH_INPUT (i, node)
        if (marked[node->in[i]->id])
            return true;
    return false;
}

/*
 * One sweep needs the whole vocabulary, and the loss's gradient before the loss. The nodes from the
 * sums to the output then run after it, in the backward pass. Gives them, or else none.
 */
static node_list nodes_after_sweep(const struct fusion *f, const struct head *h)
{
    const struct node *dsums = h->dlogits->in[3]->producer;
    bool *follows = NEW_ARRAY(f->graph->arena, bool, f->graph->values.count);
    node_list after = {0};

    if (h->sums->in[1] != h->max->out[0] || dsums->op != &op_log_loss_grad ||
        dsums->in[0] != h->sums->out[0] ||
        (dsums->in[LOG_LOSS_GRAD_MAX] && dsums->in[LOG_LOSS_GRAD_MAX] != h->max->out[0]))
        return after;
    follows[h->sums->out[0]->id] = true;
    EACH (node, f->graph->nodes) {
        if (!node->op || node == dsums || !reads_any(node, follows))
            continue;
        if (node->phase != PHASE_FORWARD || node->stage != h->sums->stage)
            return (node_list){0};
        for (int o = 0; o < node->noutputs; o++)
            follows[node->out[o]->id] = true;
        PUSH(f->graph->arena, after, node);
    }
    return after;
}

static void replace_in(value_list values, const struct value *old, struct value *new)
{
    for (int i = 0; i < values.count; i++)
        if (values.at[i] == old)
            values.at[i] = new;
}

/* `copies` has the sweep's outputs, by the ids of the values that they stand for. The originals
 * stay, for passes that only go forward. */
static void repeat_after_sweep(struct graph *graph, node_list after, struct value **copies)
{
    EACH (node, after) {
        struct node *copy = graph_append(graph, *node);

        copy->phase = PHASE_INPUT_GRAD;
        node->forward_only = true;
        EACH_INPUT (i, node)
            if (copies[node->in[i]->id])
                copy->in[i] = copies[node->in[i]->id];
        for (int o = 0; o < node->noutputs; o++) {
            struct value *old = node->out[o], *new = graph_value_like(graph, old);

            copies[old->id] = node_produce(copy, new);
            new->output = old->output;
            replace_in(graph->objective, old, new);
            if (old->output)
                replace_in(old->output->parts, old, new);
        }
    }
}

static void work_as_linear(struct node *node, const struct node *linear)
{
    memcpy(node->rule, linear->rule, sizeof node->rule);
    node->layer = linear->layer;
    node->operand_type = linear->operand_type;
    node->weight_type = linear->weight_type;
}

/* Takes over the first output of `maker`, which may be NULL, and gives its index. */
static int take_output(struct arena *arena, struct node *node, struct node *maker,
                       const char *labels)
{
    if (!maker)
        return NOT_WANTED;
    node->signature = arena_printf(arena, "%s%s,", node->signature, labels);
    node_produce(node, maker->out[0]);
    maker->op = NULL;
    return node->noutputs - 1;
}

/* Under a schedule that defers weight gradients, this one no longer waits. So that sums keep their
 * order, it may share its accumulator only on the first stage, where nothing is deferred far. */
static void add_to_accumulator(const struct fusion *f, struct node *node)
{
    node_list readers = readers_of(f, node->out[0]);

    assert(readers.count == 1);

    struct node *adding = readers.at[0];
    struct value *accumulator = adding->out[0];

    if (!adding->opens_accumulator || (accumulator->producer != adding && node->stage > 0))
        return;
    node->out[0] = accumulator;
    node->gradient_of = adding->gradient_of;
    node->opens_accumulator = true;
    if (accumulator->producer == adding)
        accumulator->producer = node;
    adding->op = NULL;
}

/* Gives the sweep an output like `original`, and gives its index. */
static int copy_output(struct graph *graph, struct node *node, const struct value *original,
                       const char *labels, struct value **copies)
{
    node->signature = arena_printf(graph->arena, "%s%s,", node->signature, labels);
    copies[original->id] = node_produce(node, graph_value_like(graph, original));
    return node->noutputs - 1;
}

/* They want no output yet. */
static struct head_settings *new_head_settings(struct arena *arena, const struct head *h)
{
    struct head_settings *s = NEW(arena, struct head_settings);

    s->loss = *SETTINGS(h->sums, cross_entropy);
    s->softcap = h->softcap ? SETTINGS(h->softcap, softcap)->cap : 0;
    s->dweight = s->dx = s->dbias = s->sums = s->max = NOT_WANTED;
    return s;
}

static void fuse_backward(const struct fusion *f, const struct head *h, node_list after)
{
    struct arena *arena = f->graph->arena;
    struct head_settings *s = new_head_settings(arena, h);
    struct node *node = h->dlogits;
    struct value *x = h->linear->in[0], *bias = h->bias ? h->bias->in[1] : NULL;
    struct value *weight = (h->dx ? h->dx : h->linear)->in[1]; /* ZeRO 3 gathers it again */
    struct value *max = node->in[1], *targets = node->in[2], *dsums = node->in[3];

    if (after.count)
        BECOME(node, &op_head_sweep, x, weight, bias, targets, dsums->producer->in[2]);
    else
        BECOME(node, &op_head_grad, x, weight, bias, targets, max, dsums);
    if (h->dsoftcap)
        h->dsoftcap->op = NULL;
    work_as_linear(node, h->linear);
    node->signature = node->op->signature;
    node->settings = (struct op_settings){s, sizeof *s};
    s->dweight = take_output(arena, node, h->dweight, "nk");
    s->dx = take_output(arena, node, h->dx, "*k");
    s->dbias = take_output(arena, node, h->dbias, "n");
    if (after.count) {
        struct value **copies = NEW_ARRAY(arena, struct value *, f->graph->values.count);

        s->sums = copy_output(f->graph, node, h->sums->out[0], "*c", copies);
        if (s->loss.z_loss > 0)
            s->max = copy_output(f->graph, node, max, "*", copies);
        repeat_after_sweep(f->graph, after, copies);
    }
    if (h->dweight)
        add_to_accumulator(f, node);
}

static void fuse_forward(struct graph *graph, const struct head *h)
{
    struct value *own_max = h->max->out[0], *max = h->sums->in[1], *sums = h->sums->out[0];
    struct value *scores = graph_value_like(graph, own_max);
    const struct head_settings *s = new_head_settings(graph->arena, h);

    h->max->settings = h->sums->settings = (struct op_settings){s, sizeof *s};
    scores->name = arena_printf(graph->arena, "%s:scores", h->sums->layer->path);
    scores->shape = shape_append(scores->shape, SCORES_WIDTH);
    BECOME(h->max, &op_head_scores, h->linear->in[0], h->linear->in[1],
           h->bias ? h->bias->in[1] : NULL, h->sums->in[2]);
    work_as_linear(h->max, h->linear);
    node_produce(h->max, own_max);
    node_produce(h->max, scores);
    BECOME(h->sums, &op_head_sums, scores, max);
    node_produce(h->sums, sums);
    node_produce(h->sums, h->misses ? h->misses->out[0] : graph_value_like(graph, max));
    if (h->misses)
        h->misses->op = NULL;
}

/* With few targets, four products on their rows are less than three on all. */
static bool is_worth_a_fourth_product(const struct fusion *f, const struct head *h)
{
    const struct value *logits = h->sums->in[0];
    struct box piece = placement_box(&logits->placement, &logits->shape, f->binding,
                                     f->axes[logits->stage], (struct mesh_point){0});

    return value_storage(logits, &piece) > MOST_KEPT_BYTES ||
           4 * h->sums->in[2]->input->counted_share < 3;
}

void head_fuse(const struct fusion *fusion, struct node *sums)
{
    struct head head;

    /* How it rounds depends on whether the vocabulary is split. */
    if (fusion->graph->is_exact || !match(fusion, sums, &head))
        return;
    if (head.dlogits) {
        node_list after = nodes_after_sweep(fusion, &head);

        if (!after.count && !is_worth_a_fourth_product(fusion, &head))
            return;
        fuse_backward(fusion, &head, after);
    }
    fuse_forward(fusion->graph, &head);
}
