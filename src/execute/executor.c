/* executor.c: binds sizes and addresses for each action, and hands nodes to the back end. */
#include "execute/executor.h"

#include <math.h>

#include "backend/host_view.h"
#include "base/clock.h"
#include "ops/ops.h"

/* Links need no tag, as the timeline orders them. A two-round transfer posts its second round
 * whenever its first ends, so those within a mesh get two tags each. */
enum { LINK_TAG = 0, TAG_PAIRS = (COMM_TAGS - 1) / 2 };

struct reshard_state {
    struct bucket_memo memo;
    struct transfer *in_flight;
};

/* What one event works on. */
struct event_context {
    struct executor *executor;
    const struct batch *batch;
    enum pass pass;
    int micro;
    int64_t first_sample;
    struct binding binding;
};

static struct host_input **room_for_inputs(struct arena *arena, const struct plan *plan)
{
    struct host_input **inputs = NEW_ARRAY(arena, struct host_input *, plan->graph->values.count);

    EACH (node, plan->graph->nodes)
        if (node->op == &op_input)
            inputs[node->out[0]->id] =
                NEW_ARRAY(arena, struct host_input, plan->layout.micro_batches);
    return inputs;
}

struct executor executor_make(const struct plan *plan, const struct memplan *memplan, void *memory,
                              struct transfers transfers)
{
    return (struct executor){
        .plan = plan,
        .memplan = memplan,
        .memory = memory,
        .transfers = transfers,
        .io = {.arena = transfers.arena, .backend = transfers.backend},
        .reshards = NEW_ARRAY(transfers.arena, struct reshard_state, plan->graph->values.count),
        .inputs = room_for_inputs(transfers.arena, plan),
        .crossings = NEW_ARRAY(transfers.arena, struct transfer *,
                               (int64_t)plan->programs.links.count * plan->layout.micro_batches),
    };
}

static void *address(const struct event_context *s, struct location location)
{
    if (location.frame == NO_FRAME)
        return NULL;
    return s->executor->memory + memplan_offset(s->executor->memplan, location, s->pass, s->micro);
}

static struct tensor tensor_of(const struct event_context *s, const struct value *value)
{
    const struct executor *e = s->executor;
    struct tensor t = tensor_at(address(s, e->memplan->values[value->id]), value,
                                plan_piece(e->plan, e->memplan->coords, value, s->binding));

    if (e->inputs[value->id]) {
        t.on_host = e->inputs[value->id][s->micro].on_host;
        t.counted = e->inputs[value->id][s->micro].counted;
    }
    return t;
}

struct tensor executor_tensor(const struct executor *executor, const struct value *value)
{
    struct event_context context = {.executor = (struct executor *)executor,
                                    .pass = (enum pass)(plan_pass_count(executor->plan) - 1)};

    if (!plan_holds(executor->plan, executor->memplan->coords, value))
        return tensor_at(executor->memory, value, (struct box){.ndims = value->shape.ndims});
    return tensor_of(&context, value);
}

/* On a GPU this waits for them. */
static struct host_view view_row_counts(const struct event_context *s, const struct node *reshard)
{
    struct transfers *transfers = &s->executor->transfers;
    struct tensor counts = tensor_of(s, reshard->in[1]);

    transfers_await_kernels(transfers);
    return view_for_reading(transfers->backend, counts.data, tensor_bytes(&counts));
}

static struct transfer *start_bucket(const struct event_context *s, const struct bucket *bucket,
                                     int tag, bool is_early)
{
    struct executor *e = s->executor;
    const struct node *first = bucket->reshards.at[0];
    struct host_view counts =
        bucket->moves.at->is_counted ? view_row_counts(s, first) : (struct host_view){0};

    e->buffers.count = 0;
    EACH (node, bucket->reshards)
        PUSH(e->transfers.arena, e->buffers,
             (struct tensor_buffers){{
                 [ROUTE_SOURCE] = address(s, e->memplan->values[node->in[0]->id]),
                 [ROUTE_TARGET] = address(s, e->memplan->values[node->out[0]->id]),
                 [ROUTE_STAGING] = address(s, e->memplan->staging[first->out[0]->id]),
             }});

    struct transfer_request request = {
        .bucket = bucket,
        .memo = &e->reshards[first->out[0]->id].memo,
        .binding = s->binding,
        .buffers = e->buffers.at,
        .row_counts = counts.data,
        .tag = tag,
        .subject = first->in[0]->name,
        .is_early = is_early,
    };
    struct transfer *transfer = transfer_start(&e->transfers, &request);

    view_close(&counts);
    return transfer;
}

static bool is_finite(const struct backend *backend, const struct tensor *t)
{
    struct host_view view = view_for_reading(backend, t->data, tensor_bytes(t));
    int64_t count = tensor_count(t);
    bool finite = true;

    for (int64_t i = 0; dtype_is_float(t->dtype) && i < count && finite; i++)
        finite = isfinite(element_get(view.data, t->dtype, tensor_offset(t, i)));
    view_close(&view);
    return finite;
}

static void note_non_finite(struct transfers *transfers, const struct call *call, bool *non_finite)
{
    if (call->node->op->reduction == PENDING_MAX) /* the maximum of an empty piece is -inf */
        return;
    transfers_await_kernels(transfers);
    for (int o = 0; o < call->node->noutputs; o++)
        if (!call->node->out[o]->is_local) /* which has room that nothing writes */
            non_finite[call->node->out[o]->id] |= !is_finite(transfers->backend, &call->out[o]);
}

static enum activity run_node(const struct event_context *s, const struct node *node)
{
    struct executor *e = s->executor;
    const struct backend *backend = e->transfers.backend;
    const struct batch *batch = s->batch;
    struct call call = {
        .node = node,
        .accumulate = node->gradient_of && !(node->opens_accumulator && s->micro == 0),
        .batch = &batch->context,
        .first_sample = s->first_sample,
        .workspace = address(s, e->memplan->workspaces[node->id]),
        .thread_workspaces = e->memory + memplan_bytes(e->memplan, 0),
        .thread_pitch = e->memplan->thread_bytes,
    };

    /* The output of an idle reshard, or of a view, is another name for its input. */
    if (node->op == &op_reshard || (node->op->is_view && node->in_place))
        return ACTIVITY_COMPUTE;
    EACH_OPERAND (i, node)
        *call_operand(&call, i) = tensor_of(s, node_operand(node, i));
    if (node->op == &op_input) {
        e->inputs[node->out[0]->id][s->micro] = batch_io_input(&e->io, batch, &call);
    } else if (node->op == &op_output) {
        batch_io_output(&e->io, batch, &call);
    } else {
        transfers_expect_gpu(&e->transfers, "take a kernel");
        if (e->cache.memory && runs_from_cache(node->op))
            kv_cache_run(&e->cache, backend, &call);
        else
            backend_run(backend, &call);
        transfers_expect_gpu(&e->transfers, NULL);
        if (batch->non_finite)
            note_non_finite(&e->transfers, &call, batch->non_finite);
    }
    return node->op == &op_input ? ACTIVITY_DATA : ACTIVITY_COMPUTE;
}

static struct trace_span run_instruction(const struct event_context *s,
                                         struct instruction instruction)
{
    struct executor *e = s->executor;
    const struct node *node = instruction.node;

    if (instruction.kind == INSTRUCTION_RUN)
        return (struct trace_span){
            .activity = run_node(s, node), .name = node->op->name, .subject = node->layer->path};

    struct transfer **transfer = &e->reshards[node->out[0]->id].in_flight;
    if (instruction.kind == INSTRUCTION_WAIT) {
        transfer_wait(&e->transfers, *transfer);
        return (struct trace_span){
            .activity = ACTIVITY_COMMUNICATION, .name = "wait for", .subject = node->in[0]->name};
    }
    e->started = (e->started + 1) % TAG_PAIRS;
    *transfer = start_bucket(s, instruction.bucket, LINK_TAG + 1 + 2 * e->started, false);
    return (struct trace_span){
        .activity = ACTIVITY_COMMUNICATION, .name = "start", .subject = node->in[0]->name};
}

/* While a step is recorded the host keeps pace with a GPU, so that spans are the GPU's times. */
static double end_span(struct transfers *transfers, struct trace_span span)
{
    const struct trace *trace = transfers->trace;
    bool is_outline = span.activity == ACTIVITY_ACTION || span.activity == ACTIVITY_OPTIMIZER;

    if (trace->recording && (is_outline || !trace->outline_only))
        transfers_await_kernels(transfers);
    return trace_add(transfers->trace, span);
}

static void run_program(const struct event_context *s, const struct program *program)
{
    struct transfers *transfers = &s->executor->transfers;
    int micro_batches = s->executor->plan->layout.micro_batches;
    const struct gpu *gpu = transfers->backend->gpu;
    double began = clock_seconds(), now = began;

    if (gpu)
        gpu->enter(action_name(program->kind));
    EACH (instruction, program->instructions) {
        if (!runs_in_micro_batch(instruction.node, s->micro, micro_batches) ||
            (instruction.node->forward_only && s->pass == PASS_TRAIN))
            continue;

        if (gpu)
            gpu->enter(instruction.node->layer->path);

        struct trace_span span = run_instruction(s, instruction);
        span.start = now;
        now = end_span(transfers, span);
        if (gpu)
            gpu->leave();
        if (transfers->moving) {
            transfers_poll(transfers);
            now =
                trace_add(transfers->trace, (struct trace_span){.activity = ACTIVITY_COMMUNICATION,
                                                                .name = "poll",
                                                                .subject = NULL,
                                                                .start = now});
        }
    }
    if (gpu)
        gpu->leave();
    end_span(transfers, (struct trace_span){.activity = ACTIVITY_ACTION,
                                            .name = action_name(program->kind),
                                            .subject = NULL,
                                            .start = began,
                                            .stage = program->stage,
                                            .micro = s->micro});
}

static struct transfer **crossing_of(const struct executor *e, const struct event *event)
{
    return &e->crossings[(int64_t)event->unit * e->plan->layout.micro_batches + event->micro];
}

static void cross_link(const struct event_context *s, const struct event *event)
{
    struct executor *e = s->executor;
    const struct link *link = &e->plan->programs.links.at[event->unit];
    struct trace_span span = {.activity = ACTIVITY_BUBBLE,
                              .name = "wait for",
                              .subject = link->node->in[0]->name,
                              .start = clock_seconds()};
    bool is_early = event->tick < event->made;

    if (event->kind == EVENT_FINISH) {
        transfer_wait(&e->transfers, *crossing_of(e, event));
    } else {
        *crossing_of(e, event) = start_bucket(s, link->bucket, LINK_TAG, is_early);
        if (is_early)
            PUSH(e->transfers.arena, e->early, *event);
        span.activity = ACTIVITY_COMMUNICATION;
        span.name = "start";
    }
    end_span(&e->transfers, span);
}

/* A link's turn is the tick when its value is made, which is when its sender starts it. */
static void serve_early_receives(struct executor *e, const struct event *next)
{
    for (; e->early_served < e->early.count; e->early_served++) {
        struct event turn = e->early.at[e->early_served];

        turn.tick = turn.made;
        if (event_compare(&turn, next) > 0)
            return;
        transfer_take_turn(*crossing_of(e, &turn));
    }
    e->early_served = e->early.count = 0;
}

static void sum_gradient_squares(struct executor *e, double *by_parameter)
{
    struct trace_span span = {
        .activity = ACTIVITY_OPTIMIZER, .name = "norm", .subject = NULL, .start = clock_seconds()};

    EACH (parameter, e->plan->graph->parameters) {
        by_parameter[parameter->index] = 0;
        if (!parameter->gradient || !plan_holds(e->plan, e->memplan->coords, parameter->gradient))
            continue;

        struct tensor gradient = executor_tensor(e, parameter->gradient);
        struct box owned = plan_owned_piece(e->plan, e->memplan->coords, parameter->gradient);
        for (struct box_walk walk = box_walk_start(&owned, &gradient.box, &gradient.box);
             box_walk_next(&walk);)
            batch_io_squares(&e->io, (const float *)gradient.data + walk.offset[0], walk.length,
                             &by_parameter[parameter->index]);
    }
    end_span(&e->transfers, span);
}

void executor_run(struct executor *executor, enum pass pass, const struct batch *batch)
{
    const struct plan *plan = executor->plan;

    EACH (event, plan->timelines[pass].events[executor->memplan->coords.mesh]) {
        struct range samples =
            even_piece(batch->size.samples, plan->layout.micro_batches, event.micro);
        int64_t positions =
            batch->positions ? batch->positions[event.micro] : batch->size.positions;
        struct event_context context = {.executor = executor,
                                        .batch = batch,
                                        .pass = pass,
                                        .micro = event.micro,
                                        .first_sample = samples.begin,
                                        .binding = {range_size(samples), positions}};

        serve_early_receives(executor, &event);
        if (event.kind == EVENT_RUN)
            run_program(&context, &plan->programs.at[event.unit]);
        else
            cross_link(&context, &event);
    }
    if (batch->squares)
        sum_gradient_squares(executor, batch->squares);
    if (!executor->transfers.backend->gpu)
        return;

    struct trace_span span = {.activity = ACTIVITY_COMPUTE,
                              .name = "wait for",
                              .subject = "the GPU",
                              .start = clock_seconds()};
    transfers_finish(&executor->transfers);
    batch_io_finish(&executor->io, batch);
    trace_add(executor->transfers.trace, span);
}

void executor_update(struct executor *executor, const struct batch_context *update)
{
    const struct plan *plan = executor->plan;
    struct event_context context = {
        .executor = executor, .batch = &(struct batch){.context = *update}, .pass = PASS_TRAIN};
    bool has_transferred = false;

    for (int chunk = 0; chunk < plan->layout.chunks; chunk++) {
        int program = plan_update_program(plan, executor->memplan->coords.mesh, chunk);

        EACH (instruction, plan->programs.at[program].instructions) {
            run_instruction(&context, instruction);
            has_transferred |= instruction.kind == INSTRUCTION_START;
        }
    }
    /* A transfer is under the timeout until it is seen to end, and a long save may come next. */
    if (has_transferred && executor->transfers.backend->gpu)
        transfers_finish(&executor->transfers);
}
