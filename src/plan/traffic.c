/* traffic.c: equal moves are routed once, and where that gives the same, only for the first
 * of the ranks that are alike. */
#include "plan/traffic.h"

#include "parallel/owners.h"

enum { FULL, SHORT, SIZES }; /* of micro-batches: the largest, and those with a sample fewer */

/* Equal moves, as those of repeated blocks are, and how often they run in a step. */
struct flow {
    const struct move *move;
    int64_t runs[SIZES];
    bool is_collective;
    bool has_owner; /* at either end */
};

/* For one mesh. */
struct counter {
    struct arena arena;
    const struct plan *plan;
    const struct mesh *mesh;
    struct binding bindings[SIZES];
    LIST(struct flow) flows; /* from it, and to it */
    bucket_list collectives;
};

static int64_t runs_of(const struct plan *plan, const struct node *reshard, int size)
{
    int64_t micros = plan->layout.micro_batches, full = (plan->layout.batch - 1) % micros + 1;

    if (!plan_runs(plan, reshard))
        return 0;
    if (phase_is_per_step(reshard->phase))
        return size == FULL;
    return size == FULL ? full : micros - full;
}

static bool moves_equal(const struct move *a, const struct move *b)
{
    return a->from_mesh == b->from_mesh && a->to_mesh == b->to_mesh && a->dtype == b->dtype &&
           a->spare_share == b->spare_share && a->is_counted == b->is_counted &&
           shape_equal(a->shape, b->shape) && placement_equal(&a->from, &b->from) &&
           placement_equal(&a->to, &b->to);
}

static void add_flows(struct counter *c, const struct bucket *bucket)
{
    EACH (reshard, bucket->reshards) {
        const struct move *move = &bucket->moves.at[reshard_index];
        int f = 0;

        while (f < c->flows.count && !moves_equal(c->flows.at[f].move, move))
            f++;
        if (f == c->flows.count)
            PUSH(&c->arena, c->flows,
                 (struct flow){.move = move,
                               .is_collective = bucket->collective != COLLECTIVE_NONE,
                               .has_owner = reshard_has_owner(reshard, &c->plan->layout)});
        for (int size = 0; size < SIZES; size++)
            c->flows.at[f].runs[size] += runs_of(c->plan, reshard, size);
    }
}

static void add_bytes(struct rank_traffic *rank, const struct move *move, int64_t bytes)
{
    if (move->from_mesh == move->to_mesh)
        rank->sent_over[move_main_axis(move)] += bytes;
    else
        rank->sent_between_meshes += bytes;
    rank->sent_bytes += bytes;
}

/* Whether ranks with equal pieces send alike. Between meshes that differ, only some of a piece's
 * replicas may be asked for it. */
static bool is_even_handed(const struct flow *flow)
{
    const struct move *move = flow->move;

    return !flow->has_owner && (move->from_mesh == move->to_mesh ||
                                (placement_equal(&move->from, &move->to) &&
                                 axes_same_degrees(move->from_mesh->axes, move->to_mesh->axes)));
}

static int count_messages(const struct move *move, struct binding binding, int rank)
{
    struct arena arena = {0};
    struct route route = route_build(&arena, move, binding, rank);
    int messages = 0;

    for (int r = 0; r < route.round_count; r++)
        messages += route.rounds[r].sends.count + route.rounds[r].receives.count;
    arena_free(&arena);
    return messages;
}

/* The ranks sum the gradient's norm with the step's outputs. Unless the data is a stream of tokens
 * they also count the targets, and where it has examples they agree that those could be read. */
static int bookkeeping_calls(const struct plan *plan)
{
    bool has_examples = plan->request.data->mean_length > 0;
    int calls = 1 + has_examples;

    EACH (input, plan->graph->inputs)
        calls += input->is_target && (has_examples || input->role == INPUT_TENSOR);
    return plan->layout.ranks > 1 ? calls : 0;
}

static int collective_calls(const struct counter *c, const struct bucket *bucket, int size,
                            struct rank_coords coords)
{
    if (bucket_share(bucket, c->bindings[size], coords.at) == 0)
        return 0;
    return 1 + (bucket->collective == COLLECTIVE_ALL_REDUCE &&
                !library_sums(bucket, medium_of(plan_device(c->plan, coords.mesh))));
}

/* What is the same for all ranks like this one. */
static struct rank_traffic count_alike(const struct counter *c, struct rank_coords coords)
{
    struct rank_traffic own = {.calls = bookkeeping_calls(c->plan)};

    for (int size = 0; size < SIZES; size++) {
        EACH (bucket, c->collectives)
            own.calls += runs_of(c->plan, bucket->reshards.at[0], size) *
                         collective_calls(c, bucket, size, coords);
        EACH (flow, c->flows) {
            int64_t runs = flow.runs[size];

            if (runs == 0 || !is_even_handed(&flow))
                continue;
            add_bytes(&own, flow.move,
                      runs * move_sent_bytes(flow.move, c->bindings[size], coords.rank));
            if (!flow.is_collective)
                own.calls += runs * count_messages(flow.move, c->bindings[size], coords.rank);
        }
    }
    return own;
}

/* Each send is also a receive of its peer's. */
static void count_sends(const struct counter *c, const struct flow *flow, int size, int rank,
                        struct rank_traffic *ranks)
{
    struct arena arena = {0};
    struct sends sends = flow->has_owner ? owner_move_sends(&arena, flow->move, rank)
                                         : move_sends(&arena, flow->move, c->bindings[size], rank);

    add_bytes(&ranks[rank], flow->move, flow->runs[size] * sends.bytes);
    EACH (peer, sends.peers) {
        ranks[rank].calls += flow->runs[size];
        ranks[peer].calls += flow->runs[size];
    }
    arena_free(&arena);
}

static void find_flows(struct counter *c)
{
    EACH (bucket, c->plan->programs.buckets) {
        if (bucket->moves.at->from_mesh != c->mesh && bucket->moves.at->to_mesh != c->mesh)
            continue;
        add_flows(c, bucket);
        if (bucket->collective)
            PUSH(&c->arena, c->collectives, bucket);
    }
}

static void count_mesh(const struct plan *plan, int index, const int *firsts,
                       struct rank_traffic *ranks)
{
    const struct mesh *mesh = &plan->layout.meshes[index];
    struct binding full = layout_binding(&plan->layout);
    struct counter c = {
        .plan = plan,
        .mesh = mesh,
        .bindings = {full, {.samples = full.samples - 1, .positions = full.positions}}};
    struct rank_traffic *alike = NEW_ARRAY(&c.arena, struct rank_traffic, mesh->size);

    find_flows(&c);
    for (int i = 0; i < mesh->size; i++) {
        int rank = mesh->ranks[i];
        int64_t received = ranks[rank].calls; /* from earlier meshes */

        if (firsts[i] == i)
            alike[i] = count_alike(
                &c,
                (struct rank_coords){.rank = rank, .mesh = index, .at = mesh_coordinates(mesh, i)});
        ranks[rank] = alike[firsts[i]];
        ranks[rank].calls += received;
    }
    EACH (flow, c.flows)
        for (int size = 0; size < SIZES; size++)
            if (flow.runs[size] && flow.move->from_mesh == mesh && !is_even_handed(&flow))
                for (int i = 0; i < mesh->size; i++)
                    count_sends(&c, &flow, size, mesh->ranks[i], ranks);
    arena_free(&c.arena);
}

struct rank_traffic *traffic_count(struct arena *arena, const struct plan *plan,
                                   const int *const *firsts)
{
    struct rank_traffic *ranks = NEW_ARRAY(arena, struct rank_traffic, plan->layout.ranks);

    for (int mesh = 0; mesh < plan->layout.pp; mesh++)
        count_mesh(plan, mesh, firsts[mesh], ranks);
    return ranks;
}
