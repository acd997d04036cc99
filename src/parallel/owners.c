/* owners.c: takes the chains out of the graph, deals them into waves, and puts them back. */
#include "parallel/owners.h"

#include <stdlib.h>

#include "graph/rules.h"
#include "ops/ops.h"

/* One matrix's update. */
struct chain {
    struct node **first, **last; /* in the graph's earlier list of nodes */
    double flops;
    int owner;
};

typedef LIST(struct chain) chain_list;

bool runs_on_owner(const struct node *node)
{
    return node->phase == PHASE_UPDATE && !*node->op->splits;
}

static double whole_flops(const struct node *node)
{
    struct box whole[MAX_INPUTS + MAX_OUTPUTS] = {0};

    EACH_OPERAND (i, node)
        whole[i] = shape_bind(&node_operand(node, i)->shape, (struct binding){0});
    return node->op->flops ? node->op->flops(node, whole) : 0;
}

/* A stack's matrices are alike, so they are dealt out evenly, and need no waves. */
static void deal_stack(struct node *node, const struct axes *axes)
{
    struct placement dealt = {0};

    for (int axis = 0; axis < axes->count; axis++)
        dealt.on[axis] = axis_placement_adapt(split_along(0, 0, NULL), axes->at[axis].degree);
    node_work_in(node, dealt);
}

static bool is_on_stack(const struct node *node)
{
    return runs_on_owner(node) && node->in[0]->shape.ndims > 2;
}

/* By stage. A mesh of one rank keeps its own where they are. */
static chain_list *take_chains(struct graph *graph, const struct layout *layout)
{
    chain_list *chains = NEW_ARRAY(graph->arena, chain_list, layout_stages(layout));
    struct node **node = graph->nodes.at, **end = node + graph->nodes.count;

    for (graph->nodes = (node_list){0}; node < end; node++) {
        if (is_on_stack(*node))
            deal_stack(*node, layout_mesh(layout, (*node)->stage)->axes);
        if (node + 1 == end || !runs_on_owner(node[1]) || is_on_stack(node[1]) ||
            layout_mesh(layout, (*node)->stage)->size == 1) {
            PUSH(graph->arena, graph->nodes, *node);
            continue;
        }

        struct chain chain = {.first = node};
        while (runs_on_owner(*++node))
            chain.flops += whole_flops(*node);
        chain.last = node;
        PUSH(graph->arena, chains[(*node)->stage], chain);
    }
    return chains;
}

static int dearest_first(const void *left, const void *right)
{
    const struct chain *a = left, *b = right;

    return a->flops != b->flops ? (a->flops < b->flops) - (a->flops > b->flops)
                                : (a->first > b->first) - (a->first < b->first);
}

/* Gives owners to as many of the chains as make a wave, and gives that wave. */
static chain_list deal_wave(struct chain *chains, int count, int ranks)
{
    struct arena arena = {0};
    double *loads = NEW_ARRAY(&arena, double, ranks);
    chain_list wave = {.at = chains};

    for (; wave.count < count; wave.count++) {
        struct chain *next = &chains[wave.count];

        next->owner = 0;
        for (int rank = 1; rank < ranks; rank++)
            if (loads[rank] < loads[next->owner])
                next->owner = rank;
        loads[next->owner] += next->flops;
        if (loads[next->owner] > chains[0].flops)
            break;
    }
    arena_free(&arena);
    return wave;
}

/* Appends a reshard of what the reader takes from the chain, which is its last input. It is made
 * here so that it starts with its wave, and not just before its reader. */
static void move_input(struct graph *graph, struct node *reader, struct placement to,
                       const char *reason)
{
    struct value **input = &reader->in[reader->ninputs - 1];
    struct node *reshard = graph_append(graph, (struct node){.op = &op_reshard,
                                                             .layer = reader->layer,
                                                             .in = {*input},
                                                             .phase = PHASE_UPDATE,
                                                             .stage = reader->stage,
                                                             .reason = reason});

    node_work_in(reshard, (*input)->placement);
    *input = node_produce(reshard, graph_value_like(graph, *input));
    (*input)->placement = to;
}

static void gather(struct graph *graph, const struct mesh *mesh, struct chain chain)
{
    struct placement on_owner =
        placement_on_one_rank(graph->arena, &chain.first[1]->in[0]->shape, mesh->axes,
                              mesh_coordinates(mesh, chain.owner));

    PUSH(graph->arena, graph->nodes, *chain.first);
    move_input(graph, chain.first[1], on_owner,
               arena_printf(graph->arena, "rank %d owns it", mesh->ranks[chain.owner]));
    for (struct node **node = chain.first + 1; node < chain.last; node++)
        node_work_in(*node, on_owner);
}

static axis_set replicated_axes(const struct placement *placement, const struct axes *axes)
{
    axis_set replicated = 0;

    for (int axis = 0; axis < axes->count; axis++)
        if (!placement->on[axis].split && axes->at[axis].degree > 1)
            replicated |= 1U << axis;
    return replicated;
}

/* An owner that sent all of a matrix to each of many replicas would hold them all up. It sends each
 * a part, and they then gather the parts. */
static void scatter(struct graph *graph, const struct mesh *mesh, struct chain chain)
{
    struct placement parts = (*chain.last)->works_in;
    axis_set replicated = replicated_axes(&parts, mesh->axes);

    for (int axis = 0; axis < mesh->axes->count; axis++)
        if (axis_in(replicated, axis) && axes_size(mesh->axes, replicated) > 2)
            parts.on[axis] = split_along(0, 0, NULL);
    placement_nest(&parts, &(*chain.last)->out[0]->shape, mesh->axes);
    move_input(graph, *chain.last, parts, "the owner returns it");
}

static void append_wave(struct graph *graph, const struct mesh *mesh, chain_list wave)
{
    EACH (chain, wave)
        gather(graph, mesh, chain);
    EACH (chain, wave)
        for (struct node **node = chain.first + 1; node < chain.last; node++)
            PUSH(graph->arena, graph->nodes, *node);
    EACH (chain, wave)
        scatter(graph, mesh, chain);
    EACH (chain, wave) {
        struct node *last = *chain.last;

        if (!placement_equal(&last->in[last->ninputs - 1]->placement, &last->works_in))
            move_input(graph, last, last->works_in, "each replica takes the same step");
        PUSH(graph->arena, graph->nodes, last);
    }
}

void owners_assign(struct graph *graph, const struct layout *layout)
{
    const chain_list *by_stage = take_chains(graph, layout);

    for (int stage = 0; stage < layout_stages(layout); stage++) {
        const struct mesh *mesh = layout_mesh(layout, stage);
        chain_list chains = by_stage[stage];

        if (!chains.at)
            continue;
        qsort(chains.at, (size_t)chains.count, sizeof *chains.at, dearest_first);
        for (int dealt = 0; dealt < chains.count;) {
            chain_list wave = deal_wave(chains.at + dealt, chains.count - dealt, mesh->size);

            append_wave(graph, mesh, wave);
            dealt += wave.count;
        }
    }
}

int owner_of(const struct value *value, const struct layout *layout)
{
    if (!value->producer || value->producer->phase != PHASE_UPDATE)
        return -1;
    return placement_sole_holder(&value->placement, layout_mesh(layout, value->stage)->axes);
}

bool reshard_has_owner(const struct node *reshard, const struct layout *layout)
{
    return owner_of(reshard->in[0], layout) >= 0 || owner_of(reshard->out[0], layout) >= 0;
}

static int64_t piece_bytes(const struct move *move, const struct placement *placement,
                           struct mesh_point at)
{
    struct box piece =
        placement_box(placement, move->shape, (struct binding){0}, move->from_mesh->axes, at);

    return box_count(&piece) * dtype_size(move->dtype);
}

/* Of a piece's replicas, the one in line with the owner sends it. */
static bool is_in_line(const struct move *move, struct mesh_point at, int owner)
{
    const struct axes *axes = move->from_mesh->axes;
    axis_set replicated = replicated_axes(&move->from, axes);

    return axes_index(axes, replicated, at) ==
           axes_index(axes, replicated, mesh_coordinates(move->from_mesh, owner));
}

struct volume owner_move_volume(const struct move *move, axis_set *crossed)
{
    const struct axes *axes = move->from_mesh->axes;
    const struct mesh_point first = {0};
    int gatherer = placement_sole_holder(&move->to, axes);
    double piece = (double)piece_bytes(move, gatherer >= 0 ? &move->from : &move->to, first);

    *crossed = move_crossed_axes(move) & ~replicated_axes(&move->from, axes);
    if (gatherer >= 0 && !is_in_line(move, first, gatherer))
        return (struct volume){0};
    return (struct volume){
        .rounds = 1, .received = piece * (axes_size(axes, *crossed) - 1), .copied = 2 * piece};
}

struct sends owner_move_sends(struct arena *arena, const struct move *move, int rank)
{
    const struct mesh *mesh = move->from_mesh;
    struct mesh_point at = mesh_coordinates(mesh, mesh_index_of(mesh, rank));
    int64_t piece = piece_bytes(move, &move->from, at);
    int gatherer = piece ? placement_sole_holder(&move->to, mesh->axes) : -1;
    bool needs_route = gatherer < 0;

    if (piece == 0 ||
        (gatherer >= 0 && (mesh->ranks[gatherer] == rank || !is_in_line(move, at, gatherer))))
        return (struct sends){0};
    for (int axis = 0; axis < mesh->axes->count; axis++)
        needs_route |= ranges_overlap(move->from.on[axis].ranges);
    if (needs_route)
        return move_sends(arena, move, (struct binding){0}, rank);

    struct sends sends = {.bytes = piece};
    PUSH(arena, sends.peers, mesh->ranks[gatherer]);
    return sends;
}
