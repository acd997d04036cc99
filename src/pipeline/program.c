/* program.c: sorts nodes into programs, and places the starts and waits of their transfers. */
#include "pipeline/program.h"

#include "ops/ops.h"
#include "parallel/reshard.h"
#include "pipeline/bucketing.h"

/* MPI moves data only when polled, between ops, so the first product goes to the handshake. */
enum { PREFETCH_PRODUCTS = 2 };

struct sequencer {
    struct arena *arena;
    const struct layout *layout;
    int64_t bucket_bytes;
    struct program *program;
    instruction_list steps; /* its starts and runs */

    /* By value id. */
    const struct bucket **in_flight; /* the transfer that is writing it */
    int *postponed_writers;

    /* Waits and steps that nothing urgent depends on, oldest first. */
    instruction_list later;
    int oldest;
    int64_t later_bytes;
};

static int program_of(const struct node *node, const struct layout *layout)
{
    static const enum action_kind kinds[] = {
        [PHASE_PROLOGUE] = ACTION_PROLOGUE,   [PHASE_FORWARD] = ACTION_FORWARD,
        [PHASE_INPUT_GRAD] = ACTION_BACKWARD, [PHASE_WEIGHT_GRAD] = ACTION_WEIGHT,
        [PHASE_REDUCE] = ACTION_WEIGHT,       [PHASE_EPILOGUE] = ACTION_EPILOGUE,
        [PHASE_UPDATE] = ACTION_UPDATE,
    };
    enum action_kind kind = kinds[node->phase];

    if (kind == ACTION_WEIGHT && !schedule_defers_weights(layout->schedule))
        kind = ACTION_BACKWARD;
    return program_index(node->stage, kind);
}

static bool is_gather(const struct sequencer *s, struct instruction step)
{
    return step.bucket && gathers_weight(step.node, s->program->kind);
}

/* What only the optimizer waits for. */
static bool is_background(const struct node *node)
{
    if (node->op == &op_reshard && reduces_gradient(node))
        return true;
    return node->phase == PHASE_REDUCE || node->phase == PHASE_EPILOGUE ||
           node->op->adds == ADDS_TO_ACCUMULATOR;
}

static int64_t transfer_bytes(const struct sequencer *s, const struct bucket *bucket)
{
    int64_t bytes = 0;

    EACH (reshard, bucket->reshards) {
        const struct value *value = reshard->in[0];
        struct box piece =
            placement_box(&value->placement, &value->shape, layout_binding(s->layout),
                          layout_mesh(s->layout, reshard->stage)->axes, (struct mesh_point){0});

        bytes += box_count(&piece) * dtype_size(value->dtype);
    }
    return bytes;
}

static struct instruction wait_of(const struct bucket *bucket)
{
    return (struct instruction){
        .kind = INSTRUCTION_WAIT, .node = bucket->reshards.at[0], .bucket = bucket};
}

static void wait_for(struct sequencer *s, const struct value *value)
{
    const struct bucket *bucket = s->in_flight[value->id];

    if (!bucket)
        return;
    PUSH(s->arena, s->program->instructions, wait_of(bucket));
    EACH (reshard, bucket->reshards)
        s->in_flight[reshard->out[0]->id] = NULL;
}

static void issue(struct sequencer *s, struct instruction step)
{
    const_node_list nodes = instruction_nodes(&step);

    EACH (node, nodes)
        EACH_INPUT (i, node)
            wait_for(s, node->in[i]);
    PUSH(s->arena, s->program->instructions, step);
    if (!step.bucket)
        return;
    EACH (reshard, nodes)
        s->in_flight[reshard->out[0]->id] = step.bucket;
    if (is_background(step.node) || (phase_is_per_step(step.node->phase) && !is_gather(s, step))) {
        PUSH(s->arena, s->later, wait_of(step.bucket));
        s->later_bytes += transfer_bytes(s, step.bucket);
    }
}

static void count_postponed(struct sequencer *s, struct instruction step, int change)
{
    const_node_list nodes = instruction_nodes(&step);

    EACH (node, nodes)
        for (int o = 0; o < node->noutputs; o++)
            s->postponed_writers[node->out[o]->id] += change;
}

static void do_oldest(struct sequencer *s)
{
    assert(s->later.at && s->oldest < s->later.count);

    struct instruction oldest = s->later.at[s->oldest++];
    if (oldest.kind == INSTRUCTION_WAIT) {
        wait_for(s, oldest.node->out[0]);
        s->later_bytes -= transfer_bytes(s, oldest.bucket);
    } else {
        count_postponed(s, oldest, -1);
        issue(s, oldest);
    }
}

/* Keeps the newest transfer in flight, and as many older ones as two buckets hold. */
static void limit_in_flight(struct sequencer *s)
{
    int newest = s->later.count - 1;

    while (newest >= s->oldest && s->later.at[newest].kind != INSTRUCTION_WAIT)
        newest--;
    while (s->oldest < newest && (s->later_bytes > 2 * s->bucket_bytes ||
                                  s->later.at[s->oldest].kind != INSTRUCTION_WAIT))
        do_oldest(s);
}

static bool is_held_up(const struct sequencer *s, struct instruction step)
{
    const_node_list nodes = instruction_nodes(&step);

    EACH (node, nodes)
        EACH_OPERAND (i, node) {
            int id = node_operand(node, i)->id;

            if (s->in_flight[id] || s->postponed_writers[id])
                return true;
        }
    return false;
}

/* How far ahead gathers have been started. */
struct lookahead {
    int position;
    int products, products_before_gather; /* before the position, and before the latest gather */
};

/* Starts gathers until one has that many products to hide behind. Norms and biases are too short
 * to count. */
static void prefetch(struct sequencer *s, struct lookahead *ahead, int products_run)
{
    for (; ahead->position < s->steps.count; ahead->position++) {
        struct instruction step = s->steps.at[ahead->position];

        if (step.node->op->flops &&
            ahead->products_before_gather - products_run >= PREFETCH_PRODUCTS)
            return;
        ahead->products += step.node->op->flops != NULL;
        if (is_gather(s, step)) {
            issue(s, step);
            ahead->products_before_gather = ahead->products;
        }
    }
}

static void sequence(struct sequencer *s)
{
    struct lookahead ahead = {0};
    int products_run = 0;

    EACH (step, s->steps) {
        const struct node *node = step.node;

        prefetch(s, &ahead, products_run);
        products_run += node->op->flops != NULL;
        if (is_gather(s, step))
            continue;
        if (is_background(node) && is_held_up(s, step)) {
            PUSH(s->arena, s->later, step);
            count_postponed(s, step, 1);
            continue;
        }
        while (node->gradient_of && s->postponed_writers[node->out[0]->id])
            do_oldest(s); /* contributions to an accumulator keep their order */
        while (node->phase == PHASE_UPDATE && node->op->flops && s->oldest < s->later.count)
            do_oldest(s); /* else other owners would wait for their matrices until this one ends */
        issue(s, step);
        if (step.bucket)
            limit_in_flight(s);
    }
    while (s->oldest < s->later.count)
        do_oldest(s);
    EACH (step, s->steps)
        if (step.bucket)
            wait_for(s, step.node->out[0]);
}

static struct link make_link(struct bucketer *bucketer, const struct node *node,
                             const struct layout *layout)
{
    const struct value *source = node->in[0];

    return (struct link){
        .node = node,
        .bucket = bucket_of_reshard(bucketer, node),
        .from = source->producer ? program_of(source->producer, layout)
                                 : program_index(source->stage, ACTION_PROLOGUE),
        .to = program_of(node, layout),
        .per_step = phase_is_per_step(node->phase),
    };
}

/* By value id: whether a reshard or the prologue reads it, so that it must be there early. */
static const bool *find_converted(struct arena *arena, const struct graph *graph)
{
    bool *is_converted = NEW_ARRAY(arena, bool, graph->values.count);

    EACH (node, graph->nodes)
        EACH_INPUT (i, node)
            is_converted[node->in[i]->id] |=
                node->op == &op_reshard || node->phase == PHASE_PROLOGUE;
    return is_converted;
}

/* A pipeline's later stages gather in the prologue, all at once, while the first micro-batch is on
 * its way. In their forward passes, what they failed to hide would add up along its path. */
static int program_for(const struct node *node, const struct layout *layout,
                       const bool *is_converted)
{
    bool is_downstream = node->stage > 0 && layout->pp > 1;

    if (node->phase == PHASE_PROLOGUE && reshard_is_transfer(node, layout) && !is_downstream &&
        !is_converted[node->out[0]->id])
        return program_index(node->stage, ACTION_FORWARD);
    return program_of(node, layout);
}

struct programs programs_build(const struct graph *graph, const struct layout *layout,
                               int64_t bucket_bytes)
{
    struct arena *arena = graph->arena, scratch = {0};
    struct programs programs = {.count = layout_stages(layout) * ACTION_KINDS};
    node_list *nodes = NEW_ARRAY(&scratch, node_list, programs.count);
    struct bucketer *bucketer = bucketer_new(&scratch, graph, layout, bucket_bytes);
    const bool *is_converted = find_converted(&scratch, graph);
    struct sequencer s = {
        .arena = arena,
        .layout = layout,
        .bucket_bytes = bucket_bytes,
        .in_flight = NEW_ARRAY(&scratch, const struct bucket *, graph->values.count),
        .postponed_writers = NEW_ARRAY(&scratch, int, graph->values.count),
    };

    EACH (node, graph->nodes) {
        if (reshard_is_link(node, layout)) {
            PUSH(arena, programs.links, make_link(bucketer, node, layout));
            continue;
        }

        node_list *own = &nodes[program_for(node, layout, is_converted)];
        PUSH(&scratch, *own, node);
    }
    programs.at = NEW_ARRAY(arena, struct program, programs.count);
    for (int p = 0; p < programs.count; p++) {
        programs.at[p] = (struct program){.stage = p / ACTION_KINDS,
                                          .kind = (enum action_kind)(p % ACTION_KINDS)};
        s.program = &programs.at[p];
        s.steps = bucket_program(bucketer, s.program->kind, nodes[p]);
        sequence(&s);
        EACH (step, s.steps)
            if (step.bucket)
                PUSH(arena, programs.buckets, step.bucket);
    }
    EACH (link, programs.links)
        PUSH(arena, programs.buckets, link.bucket);
    arena_free(&scratch);
    return programs;
}
