/* dispatch.c: chooses for each layer of experts, and wraps its nodes. */
#include "parallel/experts/dispatch.h"

#include "graph/rules.h"
#include "ops/ops.h"

enum { PICKS, TOKENS }; /* the first inputs of any op that has experts */
enum { NO_AXIS = -1, SAMPLES_LABEL = '0' };

struct dispatched {
    const struct value *original;
    struct value *at_experts;
};

/* One layer's all-to-alls, which all go by the same picks. */
struct exchange {
    struct graph *graph;
    int axis, degree;
    struct op_settings settings;
    double spare_share;
    struct value *counts; /* NULL if the layer gathers */
    LIST(struct dispatched) sent;
};

static int experts_axis(const struct node *node, const struct axes *axes)
{
    for (int axis = 0; node->op->experts_label && axis < axes->count; axis++)
        if (axes->at[axis].role == SPLITS_EXPERTS &&
            node->rule[axis].label == node->op->experts_label)
            return axis;
    return NO_AXIS;
}

/* The kernels deal experts and samples evenly, so ep must be the last axis to cut either. */
static bool can_exchange(const struct node *node, const struct axes *axes, int axis)
{
    for (int other = 0; other < axes->count; other++) {
        char label = node->rule[other].label;

        if (other != axis &&
            (label == node->op->experts_label || (label == SAMPLES_LABEL && other > axis)))
            return false;
    }
    return !node->rule[axis].ranges;
}

/* That a token has no pick on a rank, if all experts are equally likely. */
static double chance_to_stay_away(const struct node *node, int degree)
{
    double experts = (double)node_expert_count(node), held = MAX(experts / degree, 1), chance = 1;

    for (int64_t j = 0; j < shape_width(&node->in[PICKS]->shape); j++)
        chance *= MAX(experts - held - (double)j, 0) / (experts - (double)j);
    return chance;
}

/* For a way there and back. Packing and summing pass over each row twice, the sum at the experts
 * writes zeros for the other tokens, and the host waits for the counts. */
static bool exchange_is_faster(const struct graph *graph, const struct node *node,
                               const struct layout *layout, struct expert_link link, int axis)
{
    enum { LAUNCHES = 24 };
    const struct machine *machine = link.machine;
    const struct axes *axes = layout_mesh(layout, node->stage)->axes;
    const struct value *x = node->in[TOKENS];
    struct placement gathered = node_wants(graph->arena, node, TOKENS);
    struct box piece =
        placement_box(&gathered, &x->shape, layout_binding(layout), axes, (struct mesh_point){0});
    int degree = axes->at[axis].degree;
    double all = (double)(box_count(&piece) * dtype_size(node_reads_as(node, x)));
    double spared = chance_to_stay_away(node, degree);
    double wire = all / degree *
                  MAX((link.near[axis] - 1) / machine->node.bandwidth,
                      (degree - link.near[axis]) / machine->network.bandwidth);
    double gathered_copies = all,
           exchanged_copies = all * (1 + 6 * (1 - spared)) + 3 * all / degree;

    return 2 * wire * spared > (exchanged_copies - gathered_copies) / machine->memory_bandwidth +
                                   LAUNCHES * machine->launch;
}

/* A node beside `experts` that splits what it does of the tokens, and on ep splits `label`. */
static struct node *append_beside(const struct exchange *e, const struct node *experts,
                                  const struct op *op, char label, struct value *data)
{
    struct node *node = graph_append(e->graph, (struct node){
                                                   .op = op,
                                                   .layer = experts->layer,
                                                   .settings = e->settings,
                                                   .in = {experts->in[PICKS], data},
                                                   .phase = MIN(experts->phase, PHASE_INPUT_GRAD),
                                                   .stage = experts->stage,
                                               });

    for (int axis = 0; axis < MAX_AXES; axis++)
        if (experts->rule[axis].label &&
            operand_dim(experts, TOKENS, experts->rule[axis].label) >= 0)
            node->rule[axis] = experts->rule[axis];
    node->rule[e->axis].label = label;
    return node;
}

static struct value *produce_local(const struct exchange *e, struct node *node, const char *name,
                                   struct shape shape, enum dtype dtype)
{
    struct value *value = node_produce(node, graph_value(e->graph, name, shape, dtype));

    value->is_local = true;
    node_apply_rules(e->graph->arena, node);
    return value;
}

static struct value *pack(const struct exchange *e, const struct node *experts, char label,
                          struct value *tokens)
{
    struct node *node = append_beside(e, experts, dispatch_ops.pack, label, tokens);
    struct shape shape = shape_append(shape_drop_last(tokens->shape), e->degree);
    struct value *rows =
        produce_local(e, node, tokens->name, shape_append(shape, shape_width(&tokens->shape)),
                      node_reads_as(experts, tokens));

    node->operand_type = experts->operand_type;
    rows->row_counts = e->counts;
    rows->spare_share = e->spare_share;
    return rows;
}

/* The weights' gradients read what the forward pass and the input gradient were sent. */
static struct value *send_to_experts(struct exchange *e, const struct node *experts)
{
    struct value *x = experts->in[TOKENS];

    EACH (earlier, e->sent)
        if (earlier.original == x)
            return earlier.at_experts;

    struct value *rows = pack(e, experts, SAMPLES_LABEL, x);
    struct node *sum = append_beside(e, experts, dispatch_ops.sum, dispatch_ops.ranks_label, rows);
    struct value *at_experts = produce_local(e, sum, x->name, x->shape, rows->dtype);

    PUSH(e->graph->arena, e->sent, (struct dispatched){x, at_experts});
    return at_experts;
}

/* What else is pending in the result stays so, until it is back on the tokens' own ranks. */
static void send_back(const struct exchange *e, struct node *experts, int output)
{
    struct value *result = experts->out[output], *own = graph_value_like(e->graph, result);

    own->is_local = true;
    own->producer = experts;
    own->stage = experts->stage;
    experts->out[output] = own;
    node_apply_rules(e->graph->arena, experts);

    struct value *rows = pack(e, experts, dispatch_ops.ranks_label, own);
    struct node *sum = append_beside(e, experts, dispatch_ops.sum, SAMPLES_LABEL, rows);
    for (int axis = 0; axis < MAX_AXES; axis++)
        sum->rule[axis].keeps_partial = axis != e->axis && result->placement.on[axis].pending;
    node_produce(sum, result);
    node_apply_rules(e->graph->arena, sum);
}

static void open_exchange(struct exchange *e, const struct node *experts)
{
    struct arena *arena = e->graph->arena;

    e->settings = dispatch_settings_for(arena, node_expert_count(experts));
    e->spare_share = chance_to_stay_away(experts, e->degree);
    e->counts = produce_local(e, append_beside(e, experts, dispatch_ops.count, 0, NULL),
                              arena_printf(arena, "%s:rows", experts->layer->path),
                              MATRIX(e->degree, e->degree), DTYPE_I32);
}

int dispatch_insert(struct graph *graph, const struct layout *layout, enum dispatch how,
                    struct loc asked_at, const struct expert_link *links, struct error *err)
{
    struct exchange *exchanges = NEW_ARRAY(graph->arena, struct exchange, graph->layers.count);
    node_list before = graph->nodes;

    graph->nodes = (node_list){0};
    EACH (node, before) {
        const struct axes *axes = layout_mesh(layout, node->stage)->axes;
        struct exchange *e = &exchanges[node->layer->index];
        int axis = experts_axis(node, axes);

        if (axis != NO_AXIS && node->phase == PHASE_FORWARD && how != DISPATCH_GATHER) {
            struct expert_link link = links[layout_mesh_index(layout, node->stage)];

            if (how == DISPATCH_ALL_TO_ALL && !can_exchange(node, axes, axis))
                return FAIL(err, asked_at,
                            "%s: parallel.dispatch = \"all-to-all\" needs ep to split the experts "
                            "evenly and alone, and to be the last axis that splits the samples; "
                            "use \"gather\", or change the layer's shard",
                            node->layer->path);
            *e = (struct exchange){.graph = graph, .axis = axis, .degree = axes->at[axis].degree};
            if (how == DISPATCH_ALL_TO_ALL || (can_exchange(node, axes, axis) &&
                                               exchange_is_faster(graph, node, layout, link, axis)))
                open_exchange(e, node);
        }

        bool exchanges_tokens = axis != NO_AXIS && e->counts;
        if (exchanges_tokens)
            node->in[TOKENS] = send_to_experts(e, node);
        PUSH(graph->arena, graph->nodes, node);
        for (int o = 0; exchanges_tokens && o < node->noutputs; o++)
            if (node->op->returned_outputs & OPERAND(o))
                send_back(e, node, o);
    }
    return 0;
}

const char *dispatch_describe(const struct graph *graph, const struct layout *layout)
{
    bool gathers = false, exchanges = false;

    EACH (node, graph->nodes)
        if (experts_axis(node, layout_mesh(layout, node->stage)->axes) != NO_AXIS)
            *(node->in[TOKENS]->is_local ? &exchanges : &gathers) = true;
    return gathers && exchanges ? "mixed" : exchanges ? "all-to-all" : gathers ? "gather" : NULL;
}
