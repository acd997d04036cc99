/*
 * reshard.c: inserts conversions in front of the nodes that need them.
 *
 * A form of a value is the same numbers in some type, in some placement, on some stage. Say that y
 * is fp32 and partial on stage 0, and that its readers want, in this order:
 *
 *     reader  wants                      starts from  nodes inserted      forms added
 *     a       fp32, replicated           y            all-reduce          y1
 *     b       bf16, split                y1           cast, slice         y2, y3
 *     c       fp32, replicated           y1           none
 *     d       bf16, replicated, stage 1  y1           send, cast          y4, y5
 *
 * Each starts from the form that leaves the least to do, so y is reduced once.
 */
#include "parallel/reshard.h"

#include "graph/rules.h"
#include "ops/ops.h"

struct form {
    struct value *value;
    bool single_phase; /* usable only in the phase that made it, so that it is not kept */
};

typedef LIST(struct form) form_list;

struct inserter {
    struct graph *graph;
    const struct layout *layout;
    form_list *forms; /* by id of the original value */
};

/* What one node wants of one value. */
struct request {
    const struct value *original;
    const struct node *reader;
    int stage;
    struct placement placement;
    enum dtype dtype;
    enum phase phase; /* in which conversions run */
};

static bool is_usable(struct form form, const struct request *r)
{
    const struct value *value = form.value;
    enum phase made_in = value->producer ? value->producer->phase : PHASE_PROLOGUE;

    if (value->stage != r->stage ||
        (value->dtype != r->dtype && value->dtype != r->original->dtype))
        return false;
    return form.single_phase ? made_in == r->reader->phase : made_in <= r->reader->phase;
}

static bool gathers(const struct placement *from, const struct placement *to)
{
    for (int axis = 0; axis < MAX_AXES; axis++)
        if (from->on[axis].split && !to->on[axis].split)
            return true;
    return false;
}

/* Whether an activation is split to save memory, so that what is gathered of it must not be kept.
 */
static bool gathers_briefly(const struct layout *layout, const struct placement *from,
                            const struct placement *to)
{
    axis_set cp = axes_of_role(layout_axes(layout), SPLITS_POSITIONS);

    if (cp && from->on[__builtin_ctz(cp)].split && !to->on[__builtin_ctz(cp)].split)
        return true;
    return layout->sequence && gathers(from, to);
}

/* The form on the request's stage from which the least is left to do, or NULL. */
static const struct form *nearest_form(const struct inserter *in, const struct request *r)
{
    const form_list *forms = &in->forms[r->original->id];
    const struct form *best = NULL;
    int least = 0;

    for (int i = 0; i < forms->count; i++) {
        const struct value *value = forms->at[i].value;
        int work = value->dtype != r->dtype;

        if (!placement_equal(&value->placement, &r->placement))
            work += 2 + 2 * gathers(&value->placement, &r->placement) +
                    4 * placement_is_pending(&value->placement);
        if (is_usable(forms->at[i], r) && (!best || work < least)) {
            best = &forms->at[i];
            least = work;
        }
    }
    return best;
}

static struct form convert(struct inserter *in, const struct request *r, const struct op *op,
                           struct form from, struct placement placement, const char *reason)
{
    struct node *node = graph_append(
        in->graph, (struct node){
                       .op = op,
                       .layer = r->reader->layer,
                       .in = {op == &op_input ? NULL : from.value, from.value->row_counts},
                       .phase = from.single_phase ? r->reader->phase : r->phase,
                       .stage = r->stage,
                       .reason = reason,
                   });
    struct form form = {.value = node_produce(node, graph_value_like(in->graph, from.value)),
                        .single_phase = from.single_phase};

    form.value->placement = placement;
    PUSH(in->graph->arena, in->forms[r->original->id], form);
    return form;
}

static struct form cast(struct inserter *in, const struct request *r, struct form from)
{
    struct node node = as_cast((struct node){0}, from.value);
    struct form form = convert(in, r, node.op, from, from.value->placement, NULL);

    form.value->dtype = r->dtype;
    form.value->producer->weight_type = from.value->dtype;
    node_work_in(form.value->producer, from.value->placement);
    return form;
}

static const char *reason_for(const struct inserter *in, const struct request *r)
{
    const struct node *reader = r->reader;

    if (reader->pin)
        return arena_printf(in->graph->arena, "%s is annotated", reader->layer->path);
    if (reader->gradient_of || reader->phase >= PHASE_REDUCE)
        return "the optimizer needs the sum";
    return arena_printf(in->graph->arena, "%s%s reads it",
                        reader->phase > PHASE_FORWARD ? "the backward pass of " : "",
                        reader->layer->path);
}

/* An all-reduce is a node of its own, after whatever else changes: the pieces are smaller then. */
static struct form move_within_stage(struct inserter *in, const struct request *r, struct form form)
{
    const struct placement *from = &form.value->placement;
    const struct parameter *parameter = r->original->parameter;

    if (placement_equal(from, &r->placement))
        return form;

    int axes = layout_axes(in->layout)->count;
    struct placement next = r->placement;
    bool is_brief = parameter
                        ? parameter->placed.gathers_for_each_use && gathers(from, &next)
                        : !r->original->is_gradient && gathers_briefly(in->layout, from, &next);
    form.single_phase |= is_brief && !placement_is_pending(from);
    for (int axis = 0; axis < axes; axis++)
        if (from->on[axis].pending && !from->on[axis].split &&
            axis_placement_equal(next.on[axis], REPLICATED))
            next.on[axis] = from->on[axis];
    for (int axis = 0; axis <= axes; axis++) {
        if (!placement_equal(&form.value->placement, &next))
            form = convert(in, r, &op_reshard, form, next, reason_for(in, r));
        if (axis < axes)
            next.on[axis] = r->placement.on[axis];
    }
    return form;
}

static struct value *fetch(struct inserter *in, const struct request *r);

static struct form bring_to_stage(struct inserter *in, const struct request *r)
{
    const struct value *original = r->original;
    struct request at_home = *r;
    struct placement arrival = r->placement;

    at_home.stage = original->stage;
    at_home.placement = original->placement;
    for (int axis = 0; axis < MAX_AXES; axis++)
        at_home.placement.on[axis].pending = PENDING_NONE;
    if (original->producer)
        at_home.phase = original->producer->phase;
    if (!original->parameter) /* others on this stage may want it wide */
        at_home.dtype = original->dtype;

    /* What is split to save memory travels and waits as it is, and so do a weight's pieces. */
    if (original->parameter ? original->parameter->placed.gathers_for_each_use ||
                                  gathers(&at_home.placement, &arrival)
                            : gathers_briefly(in->layout, &at_home.placement, &arrival))
        arrival = placement_adapt(at_home.placement, layout_mesh(in->layout, r->stage)->axes);
    return convert(in, r, &op_reshard, (struct form){.value = fetch(in, &at_home)}, arrival,
                   reason_for(in, r));
}

static struct value *fetch(struct inserter *in, const struct request *r)
{
    const struct form *nearest = nearest_form(in, r);
    bool is_data = !r->original->producer && r->original->input;
    struct form form;

    if (is_data && !(nearest && placement_equal(&nearest->value->placement, &r->placement)))
        form = convert(in, r, &op_input, (struct form){.value = r->original->input->value},
                       r->placement, NULL);
    else
        form = nearest ? *nearest : bring_to_stage(in, r);

    /* Narrow before moving, to send less; but add up partial sums at full width. */
    if (form.value->dtype != r->dtype && !placement_is_pending(&form.value->placement))
        form = cast(in, r, form);
    form = move_within_stage(in, r, form);
    if (form.value->dtype != r->dtype)
        form = cast(in, r, form);
    return form.value;
}

static enum phase conversion_phase(const struct node *reader, const struct value *value)
{
    if (value->parameter && reader->phase != PHASE_UPDATE)
        return PHASE_PROLOGUE;
    /* Input and weight gradients share what is done to the gradient that both read. */
    if (value->is_gradient && !reader->gradient_of && reader->phase == PHASE_WEIGHT_GRAD)
        return PHASE_INPUT_GRAD;
    return reader->phase;
}

void reshard_insert(struct graph *graph, const struct layout *layout)
{
    struct inserter in = {.graph = graph,
                          .layout = layout,
                          .forms = NEW_ARRAY(graph->arena, form_list, graph->values.count)};
    node_list before = graph->nodes;

    EACH (value, graph->values)
        if (value->producer || value->lifetime == LIVES_RUN)
            PUSH(graph->arena, in.forms[value->id], (struct form){.value = value});
    graph->nodes = (node_list){0};
    EACH (node, before) {
        EACH_INPUT (i, node) {
            const struct value *value = node->in[i];

            node->in[i] = fetch(&in, &(struct request){
                                         .original = value,
                                         .reader = node,
                                         .stage = node->stage,
                                         .placement = node_wants(graph->arena, node, i),
                                         .dtype = node_reads_as(node, value),
                                         .phase = conversion_phase(node, value),
                                     });
        }
        PUSH(graph->arena, graph->nodes, node);
    }
}

double reshard_traffic(struct axis_placement from, struct axis_placement to, int degree)
{
    from = axis_placement_adapt(from, degree);
    to = axis_placement_adapt(to, degree);
    if (axis_placement_equal(from, to))
        return 0;
    if (from.pending)
        return to.split ? 1 : 2;
    if (from.split)
        return to.split ? 1.0 / degree : to.pending ? 0 : 1;
    return 0;
}

bool reshard_is_link(const struct node *node, const struct layout *layout)
{
    return node->op == &op_reshard &&
           layout_mesh(layout, node->in[0]->stage) != layout_mesh(layout, node->stage);
}

bool reshard_is_idle(const struct node *node, const struct layout *layout)
{
    return node->op == &op_reshard && !reshard_is_link(node, layout) &&
           placement_equal(&node->in[0]->placement, &node->out[0]->placement);
}

bool reshard_is_transfer(const struct node *node, const struct layout *layout)
{
    return node->op == &op_reshard && !reshard_is_idle(node, layout);
}

/* Whether one node alone reads the value's storage, under any of its names. */
static bool has_one_reader(const struct value *value, const int *readers)
{
    while (readers[value->id] == 1 && value->producer && value->producer->in_place &&
           value->lifetime == LIVES_MICRO_BATCH)
        value = value->producer->in[0];
    return readers[value->id] == 1;
}

static bool may_overwrite(const struct node *node, int axes, const int *readers)
{
    const struct value *from = node->in[0], *to = node->out[0];
    bool symbolic = from->shape.kind[0] == EXTENT_SAMPLES;

    for (int axis = 0; axis < axes; axis++) {
        struct axis_placement a = from->placement.on[axis], b = to->placement.on[axis];

        if (b.pending && !axis_placement_equal(a, b))
            return false; /* it would zero a value that may have other names */
        a.pending = b.pending;
        if (symbolic && !axis_placement_equal(a, b))
            return false; /* one piece's offset in the other would vary with the binding */
    }
    if (node->phase == PHASE_UPDATE)
        return false; /* a piece that waits for its wave would hold room for the whole matrix */
    if (from->parameter)
        return node->phase == PHASE_PROLOGUE;
    return has_one_reader(from, readers) && from->lifetime == to->lifetime;
}

void reshard_mark_in_place(struct graph *graph, const struct layout *layout)
{
    const int *readers = graph_count_readers(graph);

    EACH (node, graph->nodes)
        if (node->op->is_view)
            node->in_place = node->in[0]->dtype == node->out[0]->dtype;
        else if (node->op == &op_reshard)
            node->in_place = reshard_is_idle(node, layout) ||
                             (!reshard_is_link(node, layout) &&
                              may_overwrite(node, layout_axes(layout)->count, readers));
}
