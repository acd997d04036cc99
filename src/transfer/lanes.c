/* lanes.c: finds the groups that the moves need, connects them, and queues routes on them. */
#include "transfer/lanes.h"

#include "base/clock.h"
#include "comm/watchdog.h"

/* What the lanes that serve one kind of move have in common, on every rank. */
struct lane_kind {
    const struct mesh *from, *to;
    bool crosses[AXES];
};

struct lane {
    struct lanes *all;
    struct lane_kind kind;
    LIST(int) members; /* ranks */
    int *index_of;     /* by rank */
    struct nccl_id id;
    struct nccl_group *group; /* NULL for a single member */
    struct packing packing;
};

struct launched {
    struct gpu_event *done;
    const char *subject;
    int peer;
};

struct lanes {
    struct arena *arena;
    struct comm *comm;
    const struct backend *backend;
    struct watchdog *watchdog;
    LIST(struct lane *) own;
    LIST(struct launched) log; /* keeps its marks from step to step */
    int launched, complete;    /* entries of the log */
    double since;              /* when the oldest incomplete one was first waited for, or 0 */
};

static struct lane_kind kind_of(const struct move *move)
{
    struct lane_kind kind = {move->from_mesh, move->to_mesh};

    for (int axis = 0; axis < AXES; axis++)
        kind.crosses[axis] = move_crosses(move, axis);
    return kind;
}

static bool same_kind(struct lane_kind a, struct lane_kind b)
{
    return a.from == b.from && a.to == b.to && memcmp(a.crosses, b.crosses, sizeof a.crosses) == 0;
}

struct lane *lanes_find(struct lanes *lanes, const struct move *move)
{
    if (!lanes)
        return NULL;

    struct lane_kind kind = kind_of(move);
    EACH (lane, lanes->own)
        if (same_kind(lane->kind, kind))
            return lane;
    return NULL;
}

typedef LIST(struct lane_kind) kind_list;

static kind_list kinds_between_gpus(struct arena *arena, move_list moves, const bool *on_gpu)
{
    kind_list kinds = {0};

    EACH (move, moves) {
        struct lane_kind kind = kind_of(&move);
        bool is_new = on_gpu[kind.from->ranks[0]] && on_gpu[kind.to->ranks[0]];

        for (int k = kinds.count - 1; k >= 0 && is_new; k--)
            is_new = !same_kind(kinds.at[k], kind);
        if (is_new)
            PUSH(arena, kinds, kind);
    }
    return kinds;
}

static void add_members(struct arena *arena, struct lane *lane, const struct mesh *mesh,
                        struct mesh_point own)
{
    for (int i = 0; i < mesh->size; i++) {
        struct mesh_point at = mesh_coordinates(mesh, i);
        bool meets = true;

        for (int axis = 0; axis < AXES; axis++)
            meets &= lane->kind.crosses[axis] || at.on[axis] == own.on[axis];
        if (meets) {
            lane->index_of[mesh->ranks[i]] = lane->members.count;
            PUSH(arena, lane->members, mesh->ranks[i]);
        }
    }
}

/* This rank's lane of that kind, or NULL. */
static struct lane *draft_lane(struct lanes *all, struct lane_kind kind)
{
    int rank = comm_rank(all->comm), in_source = mesh_index_of(kind.from, rank);

    if (in_source < 0 && mesh_index_of(kind.to, rank) < 0)
        return NULL;

    struct lane *lane = NEW(all->arena, struct lane);
    struct mesh_point own = mesh_coordinates(kind.from, MAX(in_source, 0));
    *lane = (struct lane){all, kind, .index_of = NEW_ARRAY(all->arena, int, comm_size(all->comm))};
    add_members(all->arena, lane, kind.from, own);
    if (kind.to != kind.from)
        add_members(all->arena, lane, kind.to, own);
    assert(all->backend->gpu);
    lane->packing =
        (struct packing){all->arena, all->backend, all->backend->gpu->new_stream(all->backend)};
    PUSH(all->arena, all->own, lane);
    return lane;
}

/* A lane's first member makes its id. */
static int share_ids(struct lanes *all, kind_list kinds, struct error *err)
{
    struct nccl_id *ids = NEW_ARRAY(all->arena, struct nccl_id, comm_size(all->comm));

    EACH (kind, kinds) {
        struct lane *lane = draft_lane(all, kind);
        struct nccl_id own = {0};
        bool leads = lane && lane->members.count > 1 && lane->index_of[comm_rank(all->comm)] == 0;

        TRY(comm_agree(all->comm, leads ? nccl_make_id(&own, err) : 0, err, "start NCCL"));
        comm_gather(all->comm, &own, sizeof own, ids, "start NCCL");
        if (lane && lane->members.at)
            lane->id = ids[lane->members.at[0]];
    }
    return 0;
}

static void must(const struct lanes *all, int status, const struct error *err)
{
    if (status != 0)
        comm_abort(all->comm, "apt-train: rank %d: %s", comm_rank(all->comm), err->message);
}

/* Gives a peer's rank, or -1 if there are no messages. */
static int exchange(struct lane *lane, parcel_list sends, parcel_list receives, const char *subject)
{
    int peer = receives.count ? receives.at[0].peer : sends.count ? sends.at[0].peer : -1;
    struct error err;

    if (peer < 0)
        return peer;
    for (int i = 0; i < sends.count + receives.count; i++) {
        struct parcel *parcel = i < sends.count ? &sends.at[i] : &receives.at[i - sends.count];

        parcel->peer = lane->index_of[parcel->peer];
    }
    watchdog_feed(lane->all->watchdog, subject, peer);
    must(lane->all, nccl_exchange(lane->group, lane->packing.queue, sends, receives, &err), &err);
    return peer;
}

/* NCCL's own all-reduce suits the network better, but would round 16-bit sums at every hop. */
static bool nccl_can_reduce(const struct route *route)
{
    return route->round_count == 2 && route->dtype == DTYPE_F32 && route->reduction == PENDING_SUM;
}

static int another_member(const struct lane *lane)
{
    int own = lane->index_of[comm_rank(lane->all->comm)];

    return lane->members.at[(own + 1) % lane->members.count];
}

static void all_reduce(struct lane *lane, const void *from, void *to, int64_t count,
                       const char *subject)
{
    struct error err;

    if (count == 0)
        return;
    watchdog_feed(lane->all->watchdog, subject, another_member(lane));
    must(lane->all, nccl_sum_floats(lane->group, lane->packing.queue, from, to, count, &err), &err);
}

/* Makes room for the lane's routes, and sends a byte to each peer that they name, since the first
 * exchange with a peer is slow and reserves memory. */
static void warm_up(struct lane *lane, move_list moves, struct binding largest)
{
    const struct lanes *all = lane->all;
    int ranks = comm_size(all->comm);
    char *bytes = all->backend->gpu->new_buffer(all->backend, ranks + (int64_t)sizeof(float));
    struct arena arena = {0};
    bool *sent = NEW_ARRAY(&arena, bool, ranks), *received = NEW_ARRAY(&arena, bool, ranks);
    parcel_list sends = {0}, receives = {0};
    int64_t spare = 0;
    bool reduces = false;

    EACH (move, moves) {
        if (!same_kind(kind_of(&move), lane->kind))
            continue;

        struct route route = route_build(&arena, &move, largest, comm_rank(all->comm));
        reduces |= nccl_can_reduce(&route);
        for (int r = 0; r < route.round_count && !nccl_can_reduce(&route); r++) {
            spare = MAX(spare, packing_need(&lane->packing, &route, r));
            EACH (send, route.rounds[r].sends)
                sent[send.peer] = true;
            EACH (receive, route.rounds[r].receives)
                received[receive.peer] = true;
        }
    }
    EACH (rank, lane->members) {
        if (sent[rank])
            PUSH(&arena, sends, (struct parcel){rank, bytes + ranks, 1});
        if (received[rank])
            PUSH(&arena, receives, (struct parcel){rank, bytes + rank, 1});
    }
    packing_reserve(&lane->packing, spare);
    exchange(lane, sends, receives, "a first message");
    all_reduce(lane, bytes, bytes, reduces, "a first message");
    arena_free(&arena);
}

static struct launched *log_launch(struct lane *lane, const char *subject, int peer)
{
    struct lanes *all = lane->all;
    const struct gpu *gpu = all->backend->gpu;

    if (all->launched == all->log.count)
        PUSH(all->arena, all->log, (struct launched){gpu->new_event(all->backend)});

    struct launched *entry = &all->log.at[all->launched++];
    *entry = (struct launched){entry->done, subject, peer};
    gpu->record_event(entry->done, lane->packing.queue);
    return entry;
}

static void connect_lane(struct lane *lane, move_list moves, struct binding largest)
{
    /* A receive between stages waits through a whole action, whose products want the GPU. */
    int most_blocks = lane->kind.from == lane->kind.to ? 16 : 4;
    struct lanes *all = lane->all;
    struct error err;

    if (lane->members.count < 2)
        return;
    watchdog_feed(all->watchdog, "NCCL's settings", another_member(lane));
    must(all,
         nccl_join(&lane->id, lane->members.count, lane->index_of[comm_rank(all->comm)],
                   most_blocks, &lane->group, &err),
         &err);
    warm_up(lane, moves, largest);

    struct gpu_event *done = log_launch(lane, "a first message", another_member(lane))->done;
    while (!all->backend->gpu->event_is_done(done))
        lanes_watch(all);
    lanes_rest(all);
}

int lanes_open(struct arena *arena, struct comm *comm, const struct backend *backend,
               const struct devices *devices, move_list moves, struct binding largest,
               struct lanes **lanes, const char **why_not, struct error *err)
{
    kind_list kinds = kinds_between_gpus(arena, moves, devices->on_gpu);
    struct lanes *all = NEW(arena, struct lanes);

    *lanes = NULL;
    *why_not = kinds.count && devices->cards_shared ? "ranks share a GPU" : NULL;
    if (kinds.count == 0 || *why_not)
        return 0;
    if (comm_agree(comm, backend->gpu ? nccl_load(err) : 0, err, "load NCCL") != 0) {
        *why_not = arena_strdup(arena, err->message);
        return 0;
    }
    *all = (struct lanes){arena, comm, backend};
    TRY(share_ids(all, kinds, err));
    if (all->own.count == 0)
        return 0;
    *lanes = all;
    all->watchdog = watchdog_start(arena, comm);
    EACH (lane, all->own)
        connect_lane(lane, moves, largest);
    return 0;
}

void lanes_close(struct lanes *lanes)
{
    if (!lanes)
        return;
    EACH (lane, lanes->own)
        if (lane->group)
            nccl_leave(lane->group);
    watchdog_stop(lanes->watchdog);
}

struct gpu_event *lane_launch(struct lane *lane, const struct route *route,
                              void *const buffers[ROUTE_BUFFERS], struct gpu_event *ready,
                              const char *subject)
{
    struct packing *packing = &lane->packing;
    int peer = -1;

    lane->all->backend->gpu->wait_for_event(packing->queue, ready);
    if (nccl_can_reduce(route))
        all_reduce(lane, buffers[ROUTE_SOURCE], buffers[ROUTE_TARGET],
                   box_count(&route->rounds[0].combinations.at[0].target.array), subject);
    else
        for (int r = 0; r < route->round_count; r++) {
            pack_round(packing, route, r, buffers);
            peer = exchange(lane, packing->sends, packing->receives, subject);
            unpack_round(packing, route, r, buffers);
        }
    return log_launch(lane, subject, peer >= 0 ? peer : another_member(lane))->done;
}

void lanes_watch(struct lanes *all)
{
    struct error err;

    EACH (lane, all->own)
        if (lane->group)
            must(all, nccl_check(lane->group, &err), &err);
    while (all->complete < all->launched &&
           all->backend->gpu->event_is_done(all->log.at[all->complete].done)) {
        all->complete++;
        all->since = 0;
    }
    watchdog_feed(all->watchdog, NULL, 0);
    if (all->complete == all->launched)
        return;

    const struct launched *oldest = &all->log.at[all->complete];
    if (all->since == 0)
        all->since = clock_seconds();
    if (!comm_keep_waiting(all->comm, all->since))
        comm_timed_out(all->comm, arena_printf(all->arena, "rank %d or another to exchange %s",
                                               oldest->peer, oldest->subject));
}

void lanes_rest(struct lanes *all)
{
    all->launched = all->complete = 0;
    all->since = 0;
    watchdog_feed(all->watchdog, NULL, 0);
}
