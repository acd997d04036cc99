/* program.c: sorts nodes into programs, and places the starts and waits of their transfers. */
#include "pipeline/program.h"

#include "ops/ops.h"
#include "parallel/reshard.h"

/* MPI moves data only when polled, between ops, so the first product goes to the handshake. */
enum { PREFETCH_PRODUCTS = 2 };

struct sequencer {
    struct arena *arena;
    const struct layout *layout;
    int64_t bucket_bytes;
    struct program *program;
    node_list nodes;

    /* By value id. */
    const struct node **in_flight; /* the transfer that is writing it */
    int *postponed_writers;
    bool *started;

    /* Waits and nodes that nothing urgent depends on, oldest first. */
    LIST(struct instruction) later;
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

static bool is_transfer(const struct sequencer *s, const struct node *node)
{
    return node->op == &op_reshard && !reshard_is_idle(node, s->layout);
}

static bool gathers_weight(const struct sequencer *s, const struct node *node)
{
    return is_transfer(s, node) && !phase_is_per_step(node->phase) &&
           node->in[0]->lifetime != LIVES_MICRO_BATCH;
}

/* What only the optimizer waits for. */
static bool is_background(const struct node *node)
{
    if (node->phase == PHASE_WEIGHT_GRAD && node->op == &op_reshard)
        return node->in[0]->is_gradient;
    return node->phase == PHASE_REDUCE || node->op->adds == ADDS_TO_ACCUMULATOR;
}

static int64_t transfer_bytes(const struct sequencer *s, const struct node *node)
{
    const struct value *value = node->in[0];
    struct box piece =
        placement_box(&value->placement, &value->shape, layout_binding(s->layout),
                      layout_mesh(s->layout, node->stage)->axes, (struct mesh_point){0});

    return box_count(&piece) * dtype_size(value->dtype);
}

static void append(struct sequencer *s, enum instruction_kind kind, const struct node *node)
{
    PUSH(s->arena, s->program->instructions, (struct instruction){kind, node});
}

static void wait_for(struct sequencer *s, const struct value *value)
{
    if (s->in_flight[value->id])
        append(s, INSTRUCTION_WAIT, s->in_flight[value->id]);
    s->in_flight[value->id] = NULL;
}

static void issue(struct sequencer *s, const struct node *node)
{
    EACH_INPUT (i, node)
        wait_for(s, node->in[i]);
    if (!is_transfer(s, node)) {
        append(s, INSTRUCTION_RUN, node);
        return;
    }
    if (s->started[node->out[0]->id])
        return;
    append(s, INSTRUCTION_START, node);
    s->started[node->out[0]->id] = true;
    s->in_flight[node->out[0]->id] = node;
    if (is_background(node) || phase_is_per_step(node->phase)) {
        PUSH(s->arena, s->later, (struct instruction){INSTRUCTION_WAIT, node});
        s->later_bytes += transfer_bytes(s, node);
    }
}

static void do_oldest(struct sequencer *s)
{
    assert(s->later.at && s->oldest < s->later.count);

    struct instruction oldest = s->later.at[s->oldest++];
    if (oldest.kind == INSTRUCTION_WAIT) {
        wait_for(s, oldest.node->out[0]);
        s->later_bytes -= transfer_bytes(s, oldest.node);
    } else {
        s->postponed_writers[oldest.node->out[0]->id]--;
        issue(s, oldest.node);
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

static bool is_held_up(const struct sequencer *s, const struct node *node)
{
    EACH_OPERAND (i, node) {
        int id = node_operand(node, i)->id;

        if (s->in_flight[id] || s->postponed_writers[id])
            return true;
    }
    return false;
}

/* Starts gathers until one has that many products to hide behind. Norms and biases are too short
 * to count. */
static void prefetch(struct sequencer *s, int position)
{
    int products = 0;
    bool covered = false;

    for (int ahead = position + 1; ahead < s->nodes.count; ahead++) {
        const struct node *node = s->nodes.at[ahead];

        if (node->op->flops && covered)
            break;
        products += node->op->flops != NULL;
        if (gathers_weight(s, node)) {
            issue(s, node);
            covered = products >= PREFETCH_PRODUCTS;
        }
    }
}

static void sequence(struct sequencer *s)
{
    bool is_prefetched = false; /* so that only another product can bring more gathers in reach */

    for (int position = 0; position < s->nodes.count; position++) {
        const struct node *node = s->nodes.at[position];

        is_prefetched &= !node->op->flops;
        if (is_background(node) && is_held_up(s, node)) {
            PUSH(s->arena, s->later, (struct instruction){INSTRUCTION_RUN, node});
            s->postponed_writers[node->out[0]->id]++;
            continue;
        }
        while (node->gradient_of && s->postponed_writers[node->out[0]->id])
            do_oldest(s); /* contributions to an accumulator keep their order */
        while (node->phase == PHASE_UPDATE && node->op->flops && s->oldest < s->later.count)
            do_oldest(s); /* else other owners would wait for their matrices until this one ends */
        issue(s, node);
        if (gathers_weight(s, node) && !is_prefetched) {
            prefetch(s, position);
            is_prefetched = true;
        }
        if (is_transfer(s, node))
            limit_in_flight(s);
    }
    while (s->oldest < s->later.count)
        do_oldest(s);
    EACH (node, s->nodes)
        if (node->noutputs)
            wait_for(s, node->out[0]);
}

static struct link make_link(const struct node *node, const struct layout *layout)
{
    const struct value *source = node->in[0];

    return (struct link){
        .node = node,
        .from = source->producer ? program_of(source->producer, layout)
                                 : program_index(source->stage, ACTION_PROLOGUE),
        .to = program_of(node, layout),
        .per_step = phase_is_per_step(node->phase),
    };
}

struct programs programs_build(const struct graph *graph, const struct layout *layout,
                               int64_t bucket_bytes)
{
    struct arena *arena = graph->arena;
    struct programs programs = {.count = layout_stages(layout) * ACTION_KINDS};
    node_list *nodes = NEW_ARRAY(arena, node_list, programs.count);
    struct sequencer s = {
        .arena = arena,
        .layout = layout,
        .bucket_bytes = bucket_bytes,
        .in_flight = NEW_ARRAY(arena, const struct node *, graph->values.count),
        .postponed_writers = NEW_ARRAY(arena, int, graph->values.count),
        .started = NEW_ARRAY(arena, bool, graph->values.count),
    };

    EACH (node, graph->nodes)
        if (reshard_is_link(node, layout))
            PUSH(arena, programs.links, make_link(node, layout));
        else
            PUSH(arena, nodes[program_of(node, layout)], node);
    programs.at = NEW_ARRAY(arena, struct program, programs.count);
    for (int p = 0; p < programs.count; p++) {
        programs.at[p] = (struct program){.stage = p / ACTION_KINDS,
                                          .kind = (enum action_kind)(p % ACTION_KINDS)};
        s.program = &programs.at[p];
        s.nodes = nodes[p];
        sequence(&s);
    }
    return programs;
}
