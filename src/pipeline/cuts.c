/* cuts.c: orders the layers by their pins, then cuts that order by name or by cost. */
#include "pipeline/cuts.h"

#include <math.h>

#include "graph/rules.h"
#include "ops/ops.h"
#include "pipeline/cut_reductions.h"
#include "pipeline/partition.h"

/* A stage's seconds for each byte of a whole micro-batch's tensor. */
struct prices {
    double link, reduction;
};

/* The weights that were last read this many places before. A stage with both readers keeps one. */
struct rereads {
    int distance;
    struct load *before; /* [count + 1]: the sum over earlier places */
};

struct cutter {
    struct graph *graph;
    const struct layout *layout;
    const struct machine *const *machines;
    struct stage_memory *memory;
    int count, stages;
    struct layer **order;
    int *place;          /* in the order, by layer */
    struct load *before; /* [count + 1]: the sum over earlier places */
    LIST(struct rereads) rereads;
    double **work_before; /* [stage][count + 1]: the same of seconds, on one of its ranks */
    double *crossing;     /* [count + 1]: bytes that a cut before this place would send */
    const struct cut_reductions *reductions; /* [count + 1]: those that it would add */
    struct prices *prices;                   /* by stage */
    int *earliest_start, *latest_start;      /* [stages + 1]: what the pins allow */
    bool may_send_logits;
};

static const struct layer *source_layer(const struct value *value)
{
    return value->producer ? value->producer->layer : NULL;
}

/* For each layer, the pinned layer with the lowest stage among itself and all that it feeds. */
static int find_limits(const struct cutter *c, const struct layer **limit, struct error *err)
{
    EACH (layer, c->graph->layers) {
        if (layer->pinned_stage >= c->stages && c->stages > 1)
            return FAIL(err, layer->pinned_at,
                        "%s is pinned to stage %d, but stages go from 0 to %d; raise parallel.pp",
                        layer->path, layer->pinned_stage, c->stages - 1);
        limit[layer->index] = layer->pinned_stage >= 0 ? layer : NULL;
    }
    for (int n = c->graph->nodes.count - 1; n >= 0; n--) {
        const struct node *node = c->graph->nodes.at[n];
        const struct layer *later = limit[node->layer->index];

        if (!later)
            continue;
        EACH_INPUT (i, node) {
            const struct layer *source = source_layer(node->in[i]);

            if (source && source->pinned_stage > later->pinned_stage)
                return FAIL(err, later->pinned_at,
                            "%s is pinned to stage %d, but depends on %s, which is pinned to stage "
                            "%d; data flows only to later stages",
                            later->path, later->pinned_stage, source->path, source->pinned_stage);
            if (source &&
                (!limit[source->index] || later->pinned_stage < limit[source->index]->pinned_stage))
                limit[source->index] = later;
        }
    }
    return 0;
}

/* A stable sort by a stage that each layer could have: within its limits, its neighbour's or else
 * the earliest. */
static int order_layers(struct cutter *c, bool earliest, struct error *err)
{
    struct arena *arena = c->graph->arena;
    const struct layer **limit = NEW_ARRAY(arena, const struct layer *, c->count);
    int *key = NEW_ARRAY(arena, int, c->count), next_node = 0, placed = 0;

    TRY(find_limits(c, limit, err));
    EACH (layer, c->graph->layers) {
        int i = layer->index;

        key[i] = MAX(layer->pinned_stage, i && !earliest ? key[i - 1] : 0);
        if (limit[i])
            key[i] = MIN(key[i], limit[i]->pinned_stage);
        for (; next_node < c->graph->nodes.count; next_node++) {
            const struct node *node = c->graph->nodes.at[next_node];

            if (node->layer != layer)
                break;
            EACH_INPUT (k, node)
                if (source_layer(node->in[k]))
                    key[i] = MAX(key[i], key[source_layer(node->in[k])->index]);
        }
    }
    for (int stage = 0; stage < c->stages; stage++)
        EACH (layer, c->graph->layers)
            if (MIN(key[layer->index], c->stages - 1) == stage) {
                c->place[layer->index] = placed;
                c->order[placed++] = layer;
            }
    return 0;
}

/* The gradient of a sum or a scaling needs no input. */
static bool backward_reads_inputs(const struct node *node)
{
    return !node->op->keeps_partial && !node->op->adds && node->op != &op_reshard;
}

/* The length of the path of the recomputed group that holds the layer, or 0. */
static size_t recomputed_in(const struct cutter *c, const struct layer *layer)
{
    EACH (pattern, c->layout->recompute)
        if (pattern_covers(pattern->text, layer->path))
            return pattern_covers(pattern->text, layer->path);
    return 0;
}

/* A recomputed group keeps only what comes from outside it. */
static bool is_kept(const struct cutter *c, const struct node *node, const struct value *input)
{
    size_t group = recomputed_in(c, node->layer);
    const struct layer *source = source_layer(input);

    if (node->forward_only)
        return false;
    if (!group)
        return backward_reads_inputs(node);
    return !source || recomputed_in(c, source) != group ||
           strncmp(source->path, node->layer->path, group) != 0;
}

/* The backward pass costs about two forward ones. Recomputation is left out, so that it moves no
 * cut and changes no bit. */
static double *measure_work(const struct cutter *c, const struct machine *machine)
{
    double *before = NEW_ARRAY(c->graph->arena, double, c->count + 1);
    const struct axes one_rank = {0};

    EACH (node, c->graph->nodes)
        if (!node->forward_only)
            before[c->place[node->layer->index] + 1] +=
                3 * cost_of_node(machine, node, layout_binding(c->layout), &one_rank);
    for (int i = 1; i <= c->count; i++)
        before[i] += before[i - 1];
    return before;
}

static const struct machine *machine_at(const struct cutter *c, int stage)
{
    return c->machines[layout_mesh_index(c->layout, stage)];
}

static void add_weight(struct load *sum, const struct layer *reader, const struct value *weight)
{
    const struct parameter *parameter = weight->parameter;
    bool has_experts = same_text(reader->op_name, adapter_kinds.mixture->name);
    struct weights_load *load = has_experts ? &sum->experts : &sum->dense;
    double count = (double)shape_count(&weight->shape);

    if (!parameter->frozen)
        load->parameters += count;
    else if (weight->dtype == DTYPE_QUANTIZED)
        load->frozen_bytes +=
            count / BLOCK_COLUMNS * (double)block_words(parameter->storage) * sizeof(uint32_t);
    else
        load->frozen_bytes += count * (double)dtype_size(weight->dtype);
}

static void add_load(struct load *sum, struct load load, double times)
{
    sum->dense.parameters += times * load.dense.parameters;
    sum->dense.frozen_bytes += times * load.dense.frozen_bytes;
    sum->experts.parameters += times * load.experts.parameters;
    sum->experts.frozen_bytes += times * load.experts.frozen_bytes;
    sum->activation_bytes += times * load.activation_bytes;
    sum->picked_bytes += times * load.picked_bytes;
    sum->pickable_bytes += times * load.pickable_bytes;
}

static void add_hidden_rows(const struct cutter *c, struct load *load, const struct node *node)
{
    for (int o = 0; o < node->noutputs && !recomputed_in(c, node->layer); o++) {
        if (!node->out[o]->is_local)
            continue;

        double bytes = value_bytes(node->out[o], layout_binding(c->layout));
        load->picked_bytes += bytes;
        load->pickable_bytes +=
            bytes * (double)node_expert_count(node) / (double)shape_width(&node->in[0]->shape);
    }
}

/* NULL past a number of distances that bounds a stage's cost; such weights count twice. */
static struct load *rereads_at(struct cutter *c, int distance)
{
    enum { MOST_DISTANCES = 16 };
    struct arena *arena = c->graph->arena;

    EACH (known, c->rereads)
        if (known.distance == distance)
            return known.before;
    if (c->rereads.count == MOST_DISTANCES)
        return NULL;
    PUSH(arena, c->rereads,
         (struct rereads){distance, NEW_ARRAY(arena, struct load, c->count + 1)});
    return c->rereads.at[c->rereads.count - 1].before;
}

static void measure_rereads(struct cutter *c)
{
    int *read_until = NEW_ARRAY(c->graph->arena, int, c->graph->parameters.count);

    c->rereads.count = 0;
    for (int end = 1; end <= c->count; end++)
        EACH (held, c->order[end - 1]->parameters) {
            int *last = &read_until[held.parameter->index];
            struct load *before = *last ? rereads_at(c, end - *last) : NULL;

            if (before)
                add_weight(&before[end], c->order[end - 1], held.parameter->master);
            *last = end;
        }
    EACH (rereads, c->rereads)
        for (int i = 1; i <= c->count; i++)
            add_load(&rereads.before[i], rereads.before[i - 1], 1);
}

static void measure_loads(struct cutter *c)
{
    struct arena *arena = c->graph->arena;
    int *last_reader = NEW_ARRAY(arena, int, c->graph->values.count);
    int *kept = NEW_ARRAY(arena, int, c->graph->values.count);

    c->before = NEW_ARRAY(arena, struct load, c->count + 1);
    c->crossing = NEW_ARRAY(arena, double, c->count + 2);
    c->work_before = NEW_ARRAY(arena, double *, c->stages);
    for (int stage = 0; stage < c->stages; stage++)
        c->work_before[stage] = stage && machine_at(c, stage) == machine_at(c, stage - 1)
                                    ? c->work_before[stage - 1]
                                    : measure_work(c, machine_at(c, stage));
    EACH (node, c->graph->nodes) {
        int place = c->place[node->layer->index];
        struct load *load = &c->before[place + 1];

        add_hidden_rows(c, load, node);
        EACH_INPUT (i, node) {
            if (node->in[i]->parameter)
                add_weight(load, node->layer, node->in[i]);
            else if (is_kept(c, node, node->in[i]) && !kept[node->in[i]->id]++)
                load->activation_bytes += value_bytes(node->in[i], layout_binding(c->layout));
            last_reader[node->in[i]->id] = MAX(last_reader[node->in[i]->id], place);
        }
    }
    EACH (value, c->graph->values) {
        int made = value->producer ? c->place[value->producer->layer->index] : c->count;

        if (last_reader[value->id] > made) { /* as differences, summed below */
            c->crossing[made + 1] += value_bytes(value, layout_binding(c->layout));
            c->crossing[last_reader[value->id] + 1] -=
                value_bytes(value, layout_binding(c->layout));
        }
    }
    for (int i = 1; i <= c->count; i++) {
        add_load(&c->before[i], c->before[i - 1], 1);
        c->crossing[i] += c->crossing[i - 1];
    }
}

static void find_allowed_starts(struct cutter *c)
{
    c->earliest_start = NEW_ARRAY(c->graph->arena, int, c->stages + 1);
    c->latest_start = NEW_ARRAY(c->graph->arena, int, c->stages + 1);
    for (int stage = 0; stage <= c->stages; stage++) {
        c->latest_start[stage] = c->count;
        for (int place = c->count - 1; place >= 0; place--) {
            int pin = c->order[place]->pinned_stage;

            if (pin >= stage)
                c->latest_start[stage] = place;
            else if (pin >= 0)
                c->earliest_start[stage] = MAX(c->earliest_start[stage], place + 1);
        }
    }
}

static double stage_work(const struct cutter *c, int stage, int begin, int end)
{
    return (c->work_before[stage][end] - c->work_before[stage][begin]) /
           layout_mesh(c->layout, stage)->size;
}

static double stage_bytes(const void *context, int stage, int begin, int end)
{
    const struct cutter *c = context;
    struct load load = c->before[end];

    add_load(&load, c->before[begin], -1);
    EACH (rereads, c->rereads) {
        add_load(&load, rereads.before[MIN(begin + rereads.distance, end)], 1);
        add_load(&load, rereads.before[end], -1);
    }
    return c->memory->bytes(c->memory->context, stage, load);
}

static double work_within_limit(const void *context, int stage, int begin, int end)
{
    const struct cutter *c = context;

    if (c->memory->limit > 0 && stage_bytes(c, stage, begin, end) > c->memory->limit)
        return INFINITY;
    return stage_work(c, stage, begin, end);
}

/* A cut before such a loss would keep it from fusing with its head. */
static bool reads_logits_of_tokens(const struct layer *layer)
{
    return layer->logits && layer->logits->shape.kind[1] == EXTENT_POSITIONS;
}

static bool may_start(const void *context, int stage, int begin)
{
    const struct cutter *c = context;

    if (reads_logits_of_tokens(c->order[begin]) && !c->may_send_logits)
        return false;
    return !c->order[begin]->closes_group && begin >= c->earliest_start[stage] &&
           begin <= c->latest_start[stage];
}

static void find_prices(struct cutter *c)
{
    c->prices = NEW_ARRAY(c->graph->arena, struct prices, c->stages);
    for (int stage = 0; stage < c->stages; stage++) {
        const struct machine *machine = machine_at(c, stage);
        const struct mesh *mesh = layout_mesh(c->layout, stage);
        int replicas = mesh->size / axes_role_degree(mesh->axes, SPLITS_WEIGHTS);
        int senders = c->layout->sequence ? mesh->size : replicas;
        bool spans_nodes = machine_node_of(machine, c->layout->ranks - 1) > 0;

        c->prices[stage].link =
            1 / (senders * (spans_nodes ? machine->network : machine->node).bandwidth);
        if (axes_role_degree(mesh->axes, SPLITS_WEIGHTS) > 1)
            c->prices[stage].reduction = 1 / (replicas * machine->node.bandwidth);
    }
}

static double cost_in_seconds(const void *context, int stage, int begin, int end)
{
    const struct cutter *c = context;

    return work_within_limit(c, stage, begin, end) +
           (c->crossing[begin] + c->crossing[end]) * c->prices[stage].link +
           (c->reductions[begin].backward + c->reductions[end].forward) *
               c->prices[stage].reduction;
}

/* The fastest cuts within the memory limit, or else the smallest. */
static bool solve(struct cutter *c, bool may_send_logits, int *firsts)
{
    struct partition_problem by_time = {
        .items = c->count,
        .parts = c->stages,
        .cost = cost_in_seconds,
        .bound = work_within_limit,
        .may_begin = may_start,
        .context = c,
        .expected = stage_work(c, 0, 0, c->count) / c->stages,
    };
    struct partition_problem by_bytes = by_time;

    c->may_send_logits = may_send_logits;
    by_bytes.cost = by_bytes.bound = stage_bytes;
    by_bytes.expected = c->memory->limit;
    return partition_solve(&by_time, firsts) ||
           (c->memory->limit > 0 && partition_solve(&by_bytes, firsts));
}

static int cut_by_cost(struct cutter *c, int *firsts, struct error *err)
{
    int declared = 0;

    measure_loads(c);
    measure_rereads(c);
    c->reductions = cut_reductions_find(c->graph, c->layout, c->place);
    find_prices(c);
    find_allowed_starts(c);
    if (solve(c, false, firsts) || solve(c, true, firsts)) {
        for (int stage = c->stages - 1, end = c->count; stage >= 0; end = firsts[stage--])
            c->memory->largest =
                fmax(c->memory->largest, stage_bytes(c, stage, firsts[stage], end));
        return 0;
    }
    EACH (layer, c->graph->layers)
        declared += !layer->closes_group;
    if (declared >= c->stages)
        EACH (layer, c->graph->layers)
            if (layer->pinned_stage >= 0)
                return FAIL(err, layer->pinned_at,
                            "the pins, from %s on, leave one of the %d stages without a layer; "
                            "move a pin, or use fewer stages",
                            layer->path, c->stages);
    return FAIL(err, NOWHERE,
                "the model's %d layers cannot fill %d stages; lower parallel.pp or parallel.chunks",
                declared, c->stages);
}

static int find_cut(const struct cutter *c, const struct setting *cut, int *place,
                    struct error *err)
{
    name_list paths = {0};
    const char *name;

    TRY(setting_text(cut, &name, err));
    for (*place = 0; *place < c->count; ++*place) {
        const struct layer *layer = c->order[*place];

        if (!strchr(name, '*') && pattern_covers(name, layer->path))
            return 0;
        PUSH(c->graph->arena, paths, layer->opens);
        if (layer->opens != layer->path)
            PUSH(c->graph->arena, paths, layer->path);
    }
    return FAIL(err, cut->loc, "parallel.cuts: there is no layer %s; %s", name,
                suggest(c->graph->arena, name, paths));
}

static int cut_by_name(const struct cutter *c, const struct setting *named, int *firsts,
                       struct error *err)
{
    setting_list cuts = setting_items(c->graph->arena, named);

    if (cuts.count != c->stages - 1)
        return FAIL(err, named->loc,
                    "parallel.cuts names %d layers, %s, but pp x chunks = %d stages need %d; "
                    "change it, or set it to \"auto\"",
                    cuts.count, setting_format(c->graph->arena, named), c->stages, c->stages - 1);
    for (int i = 0; i < cuts.count; i++) {
        TRY(find_cut(c, cuts.at[i], &firsts[i + 1], err));
        if (firsts[i + 1] > firsts[i])
            continue;
        if (i == 0)
            return FAIL(
                err, named->loc,
                "parallel.cuts: %s starts the model; name the first layer of each later stage",
                cuts.at[i]->text);
        return FAIL(err, named->loc,
                    "parallel.cuts: %s does not come after %s; list the cuts in the model's order",
                    cuts.at[i]->text, cuts.at[i - 1]->text);
    }
    return 0;
}

static void mark_stages(struct graph *graph, int stages)
{
    EACH (parameter, graph->parameters)
        parameter->master->stage = stages - 1;
    EACH (node, graph->nodes) {
        node->stage = node->layer->stage;
        for (int i = 0; i < node->noutputs; i++)
            node->out[i]->stage = node->stage;
        EACH_INPUT (i, node) /* a tied weight's home is its first stage */
            if (node->in[i]->parameter)
                node->in[i]->stage = MIN(node->in[i]->stage, node->stage);
    }
}

int cuts_assign(struct graph *graph, const struct layout *layout, const struct setting *named,
                const struct machine *const *machines, struct stage_memory *memory,
                struct error *err)
{
    struct cutter c = {.graph = graph,
                       .layout = layout,
                       .machines = machines,
                       .memory = memory,
                       .count = graph->layers.count,
                       .stages = layout_stages(layout)};
    int *firsts = NEW_ARRAY(graph->arena, int, c.stages);

    c.order = NEW_ARRAY(graph->arena, struct layer *, c.count);
    c.place = NEW_ARRAY(graph->arena, int, c.count);
    TRY(order_layers(&c, false, err));
    if (named) {
        TRY(cut_by_name(&c, named, firsts, err));
    } else if (c.stages > 1 && cut_by_cost(&c, firsts, err) != 0) {
        TRY(order_layers(&c, true, err));
        TRY(cut_by_cost(&c, firsts, err));
    }

    for (int place = 0, stage = 0; place < c.count; place++) {
        struct layer *layer = c.order[place];

        stage += stage + 1 < c.stages && firsts[stage + 1] == place;
        layer->stage = stage;
        if (c.stages > 1 && layer->pinned_stage >= 0 && layer->pinned_stage != stage)
            return FAIL(err, layer->pinned_at,
                        "%s is pinned to stage %d, but parallel.cuts puts it on stage %d; change "
                        "one of them",
                        layer->path, layer->pinned_stage, stage);
    }
    mark_stages(graph, c.stages);
    return 0;
}

const char *stage_first_layer(const struct graph *graph, int stage)
{
    EACH (layer, graph->layers)
        if (layer->stage == stage)
            return layer->opens;
    return "";
}
