/* timing.c: times each program for the first rank of its mesh, and then simulates the timeline. */
#include "plan/timing.h"

#include "parallel/owners.h"

static const double SECONDS_PER_PEER = 0.5e-6; /* to post a send and a receive */
/* Of a wire's latency, which is a whole exchange's: what each further hop round a ring adds. It
 * gives about the figures that NCCL tunes by. */
static const double HOP_SHARE = 0.2;

static int fewest_together(const struct mesh *mesh, const struct machine *machine, int axis)
{
    axis_set others = ~(1U << axis);
    int degree = mesh->axes->at[axis].degree, fewest = degree;

    for (int line = 0; line < mesh->size / degree && fewest > 1; line++) {
        struct mesh_point at = axes_point(mesh->axes, others, (struct mesh_point){0}, line);

        for (int first = 0; first < degree; first = at.on[axis]) {
            at.on[axis] = first;

            int node = machine_node_of(machine, mesh_rank(mesh, at));
            while (at.on[axis] < degree && machine_node_of(machine, mesh_rank(mesh, at)) == node)
                at.on[axis]++;
            fewest = MIN(fewest, at.on[axis] - first);
        }
    }
    return fewest;
}

struct site site_of(const struct mesh *mesh, const struct machine *machine)
{
    struct site site = {.machine = machine};

    for (int axis = 0; axis < mesh->axes->count; axis++)
        site.near[axis] = fewest_together(mesh, machine, axis);
    return site;
}

static const struct site *site_at(const struct plan *plan, int stage)
{
    return &plan->sites[layout_mesh_index(&plan->layout, stage)];
}

static double wire_seconds(struct wire wire, int rounds, double bytes)
{
    return bytes > 0 ? rounds * wire.latency + bytes / wire.bandwidth : 0;
}

/* A transfer's group, and the bytes that its first rank handles. */
struct wire_load {
    struct volume volume;
    double group, near; /* ranks, and those of them that share a node */
};

struct transfer_time {
    double own;            /* which a CPU rank spends itself, and a GPU's stream */
    double bytes, latency; /* then on the network, which goes on meanwhile */
};

static struct wire_load load_of(const struct plan *plan, const struct bucket *bucket,
                                struct binding binding)
{
    const struct node *first = bucket->reshards.at[0];
    const struct site *site = site_at(plan, first->stage);
    const struct move *move = bucket->moves.at;
    axis_set crossed = move_crossed_axes(move);
    struct wire_load load = {
        .volume = reshard_has_owner(first, &plan->layout)
                      ? owner_move_volume(move, &crossed)
                      : bucket_volume(bucket, medium_of(site->machine->device), binding),
        .near = 1};

    load.group = axes_size(move->to_mesh->axes, crossed);
    for (int axis = 0; axis < move->to_mesh->axes->count; axis++)
        if (axis_in(crossed, axis))
            load.near *= site->near[axis];
    if (first->in_place)
        load.volume.copied = 0;
    return load;
}

/* NCCL runs a ring through each of a node's adapters, so a byte enters a node once. */
static double ring_seconds(const struct machine *machine, struct wire_load load)
{
    double nodes = load.group / load.near, bandwidth = machine->node.bandwidth;
    double latency = nodes > 1 ? machine->network.latency : machine->node.latency;
    double hops =
        (load.group - nodes) * machine->node.latency + (nodes - 1) * machine->network.latency;

    if (nodes > 1)
        bandwidth = MIN(bandwidth, load.near * machine->network.bandwidth);
    return wire_seconds((struct wire){MAX(latency, HOP_SHARE * hops), bandwidth},
                        load.volume.rounds, load.volume.received);
}

/* A rank exchanges with its peers in the node and with the others at the same time. A CPU also
 * copies what the network brings, about as fast as it copies within the node. */
static struct transfer_time exchange_time(const struct machine *machine, struct wire_load load)
{
    struct volume volume = load.volume;
    double far = load.group > 1 ? volume.received * (load.group - load.near) / (load.group - 1) : 0;
    double posting = volume.received > 0 ? volume.rounds * (load.group - 1) * SECONDS_PER_PEER : 0;
    double within = machine->device == DEVICE_CPU ? volume.received : volume.received - far;

    return (struct transfer_time){
        .own = posting + wire_seconds(machine->node, volume.rounds, within),
        .bytes = far > 0 ? far / machine->network.bandwidth : 0,
        .latency = far > 0 ? volume.rounds * machine->network.latency : 0};
}

static struct transfer_time time_transfer(const struct plan *plan, const struct bucket *bucket,
                                          struct binding binding)
{
    const struct machine *machine = site_at(plan, bucket->reshards.at[0]->stage)->machine;
    struct wire_load load = load_of(plan, bucket, binding);
    enum medium medium = medium_of(machine->device);
    struct transfer_time time;

    if (medium == MEDIUM_NCCL &&
        (bucket->collective == COLLECTIVE_ALL_GATHER || library_sums(bucket, medium))) {
        time = (struct transfer_time){.own = ring_seconds(machine, load)};
    } else if (medium == MEDIUM_NCCL) {
        time = exchange_time(machine, load);
        time = (struct transfer_time){.own = MAX(time.own, time.bytes + time.latency)};
    } else {
        time = exchange_time(machine, load);
    }
    time.own +=
        (load.volume.summed + load.volume.copied + load.volume.packed) / machine->memory_bandwidth;
    return time;
}

static bool share_nodes(const struct machine *machine, const struct mesh *a, const struct mesh *b)
{
    return machine_node_of(machine, a->ranks[0]) == machine_node_of(machine, b->ranks[0]) &&
           machine_node_of(machine, a->ranks[a->size - 1]) ==
               machine_node_of(machine, b->ranks[b->size - 1]);
}

static struct binding typical_binding(const struct plan *plan)
{
    return plan_typical_binding(plan, layout_binding(&plan->layout).samples);
}

static double link_seconds(const struct plan *plan, const struct node *node)
{
    const struct machine *machine = site_at(plan, node->stage)->machine;
    struct move move = move_of(node, &plan->layout);
    double fan_out = MAX((double)move.to_mesh->size / move.from_mesh->size, 1);
    bool near = share_nodes(machine, move.from_mesh, move.to_mesh);

    return wire_seconds(near ? machine->node : machine->network, 1,
                        fan_out * move_volume(&move, typical_binding(plan)).received);
}

struct program_timer {
    const struct plan *plan;
    struct binding binding;
    int micro, micro_batches;
    double *arrives;       /* by the id of a bucket's first output */
    phase_seconds *layers; /* may be NULL */
};

/* A bucket's layers share its time by their bytes. */
static void charge_layers(const struct program_timer *p, struct instruction instruction,
                          double seconds)
{
    const_node_list nodes = instruction_nodes(&instruction);
    double total = 0;

    if (nodes.count == 1) {
        p->layers[instruction.node->layer->index][instruction.node->phase] += seconds;
        return;
    }
    EACH (node, nodes)
        total += value_bytes(node->in[0], p->binding);
    EACH (node, nodes)
        p->layers[node->layer->index][node->phase] +=
            seconds * value_bytes(node->in[0], p->binding) / total;
}

/* A GPU goes on computing, with a stream for each axis. A CPU rank does so only while the network
 * carries its bytes. */
static double time_program(const struct program_timer *p, const struct program *program)
{
    const struct machine *machine = site_at(p->plan, program->stage)->machine;
    const struct axes *axes = layout_mesh(&p->plan->layout, program->stage)->axes;
    double now = 0, free_at[MAX_AXES] = {0};

    EACH (instruction, program->instructions) {
        const struct node *node = instruction.node;
        double before = now;

        if (!runs_in_micro_batch(node, p->micro, p->micro_batches) || !plan_runs(p->plan, node))
            continue;
        if (instruction.kind == INSTRUCTION_RUN) {
            now += cost_of_node(machine, node, p->binding, axes);
        } else if (instruction.kind == INSTRUCTION_WAIT) {
            now = MAX(now, p->arrives[node->out[0]->id]);
        } else {
            struct transfer_time time = time_transfer(p->plan, instruction.bucket, p->binding);
            bool on_cpu = machine->device == DEVICE_CPU; /* which has one adapter for all axes */
            double *end = &free_at[on_cpu ? 0 : move_main_axis(instruction.bucket->moves.at)];
            bool is_near = on_cpu && time.bytes == 0;

            *end = MAX(*end, now) + (on_cpu ? time.bytes : time.own);
            p->arrives[node->out[0]->id] = is_near ? now : *end + time.latency;
            now += on_cpu ? time.own : 0;
        }
        if (p->layers)
            charge_layers(p, instruction, now - before);
    }
    return now;
}

void timing_by_layer(const struct plan *plan, phase_seconds *layers)
{
    struct arena arena = {0};
    struct program_timer timer = {.plan = plan,
                                  .binding = typical_binding(plan),
                                  .micro_batches = 1,
                                  .arrives = NEW_ARRAY(&arena, double, plan->graph->values.count),
                                  .layers = layers};

    for (int p = 0; p < plan->programs.count; p++)
        if (plan->programs.at[p].kind != ACTION_UPDATE)
            time_program(&timer, &plan->programs.at[p]);
    arena_free(&arena);
}

/* With the gradient's norm, which comes first. */
double timing_of_update(const struct plan *plan, int mesh)
{
    const struct machine *machine = plan->sites[mesh].machine;
    struct rank_coords coords = {.mesh = mesh};
    struct arena arena = {0};
    struct program_timer timer = {.plan = plan,
                                  .arrives = NEW_ARRAY(&arena, double, plan->graph->values.count)};
    double seconds = 0;

    EACH (parameter, plan->graph->parameters)
        if (parameter->gradient && plan_holds(plan, coords, parameter->gradient)) {
            struct box piece = plan_piece(plan, coords, parameter->gradient, (struct binding){0});

            seconds += machine->launch + (double)value_storage(parameter->gradient, &piece) /
                                             machine->memory_bandwidth;
        }
    for (int chunk = 0; chunk < plan->layout.chunks; chunk++)
        seconds += time_program(&timer, &plan->programs.at[plan_update_program(plan, mesh, chunk)]);
    arena_free(&arena);
    return seconds;
}

/* [program][micro]. The first micro-batches may have a sample more, the very first gathers, and the
 * last one reduces. */
static double *program_costs(struct arena *arena, const struct plan *plan)
{
    const struct layout *layout = &plan->layout;
    int64_t micros = layout->micro_batches;
    double *costs = NEW_ARRAY(arena, double, plan->programs.count *micros), *cost = costs;
    struct program_timer timer = {.plan = plan,
                                  .micro_batches = layout->micro_batches,
                                  .arrives = NEW_ARRAY(arena, double, plan->graph->values.count)};

    for (int p = 0; p < plan->programs.count; p++)
        for (int micro = 0; micro < micros; micro++, cost++) {
            int64_t samples = range_size(even_piece(layout->batch, micros, micro));

            timer.micro = micro;

            bool repeats = micro > 1 && micro < micros - 1 &&
                           samples == range_size(even_piece(layout->batch, micros, micro - 1));
            timer.binding = plan_typical_binding(plan, samples);
            if (plan->programs.at[p].kind != ACTION_UPDATE)
                *cost = repeats ? cost[-1] : time_program(&timer, &plan->programs.at[p]);
        }
    return costs;
}

/* All ranks sum the gradient's norm before the update: up a tree of the nodes, and down again. */
static double norm_seconds(const struct plan *plan)
{
    const struct machine *machine = plan->sites[0].machine;
    int levels = 0;

    while (machine_node_of(machine, plan->layout.ranks - 1) >> levels)
        levels++;
    return 2 * levels * machine->network.latency;
}

int estimate_time(struct arena *arena, const struct plan *plan, struct time_estimate *estimate,
                  struct error *err)
{
    const struct programs *programs = &plan->programs;
    double *link_costs = NEW_ARRAY(arena, double, programs->links.count);
    const struct data_spec *data = plan->request.data;
    double longest_update = 0, busy = 0;

    for (int l = 0; l < programs->links.count; l++)
        link_costs[l] = link_seconds(plan, programs->links.at[l].node);

    struct unit_costs costs = {program_costs(arena, plan), link_costs};
    struct simulation forward = {0};
    if (data->is_paired)
        TRY(timeline_simulate(arena, &plan->timelines[PASS_FORWARD], costs, &forward, err));
    estimate->forward_seconds = forward.seconds;
    TRY(timeline_simulate(arena, &plan->timelines[plan_pass_count(plan) - 1], costs,
                          &estimate->simulation, err));
    for (int mesh = 0; mesh < plan->layout.pp; mesh++) {
        double update = timing_of_update(plan, mesh);

        longest_update = MAX(longest_update, update);
        busy += (estimate->simulation.busy[mesh] + update) * plan->layout.meshes[mesh].size;
    }
    estimate->seconds = estimate->simulation.seconds + norm_seconds(plan) + longest_update;
    estimate->bubble = MAX(1 - busy / plan->layout.ranks / estimate->seconds, 0);
    estimate->tokens_per_second =
        (double)plan->layout.batch *
        (data->mean_length > 0 ? data->mean_length : (double)MAX(data_spec_positions(data), 1)) /
        estimate->seconds;
    return 0;
}
