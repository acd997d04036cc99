/* transport_nccl.c: transfers between GPUs. Each group of ranks (rank_group.h) has a communicator
 * with a stream of its own, so that one kind of traffic never waits for another.
 *
 * All ranks launch their transfers in one global order. Then nothing deadlocks, even if the GPU or
 * a blocking call runs them one at a time. So an early transfer waits for its turn. */
#include "base/clock.h"
#include "comm/watchdog.h"
#include "transfer/gpu_round.h"
#include "transfer/rank_group.h"
#include "transfer/transport.h"

#define WARM_UP "a first message"

struct communicator {
    struct grouping grouping;
    struct rank_group group;
    int own_index;
    struct nccl_id id;
    struct nccl_comm *handle; /* NULL if this rank is the only member */
    struct gpu_round round;   /* has the stream */
};

/* Kept for the timeout, and for its message. */
struct launch {
    struct gpu_event *done;
    const char *subject;
    int peer;
};

struct nccl_transport {
    struct transport base;
    struct watchdog *watchdog;
    LIST(struct communicator *) communicators;
    LIST(struct launch) log; /* keeps its events from step to step */
    int launched, complete;  /* entries of the log */
    double since;            /* when the oldest incomplete one was first waited for, or 0 */
};

struct nccl_transfer {
    struct transfer base;
    struct communicator *communicator;
    struct gpu_event *source_ready, *done;
};

static void abort_if_failed(const struct nccl_transport *nccl, int status, const struct error *err)
{
    struct comm *comm = nccl->base.all->comm;

    if (status != 0)
        comm_abort(comm, "apt-train: rank %d: %s", comm_rank(comm), err->message);
}

static int another_member(const struct communicator *c)
{
    return c->group.ranks.at[(c->own_index + 1) % c->group.ranks.count];
}

/* Gives a peer's rank, or -1 if there are no messages. The messages' peers become indices. */
static int exchange(const struct nccl_transport *nccl, const struct communicator *c,
                    flat_message_list sends, flat_message_list receives, const char *subject)
{
    int peer = receives.count ? receives.at[0].peer : sends.count ? sends.at[0].peer : -1;
    struct error err;

    if (peer < 0)
        return peer;
    for (int i = 0; i < sends.count; i++)
        sends.at[i].peer = c->group.index_of[sends.at[i].peer];
    for (int i = 0; i < receives.count; i++)
        receives.at[i].peer = c->group.index_of[receives.at[i].peer];
    watchdog_feed(nccl->watchdog, subject, peer);
    abort_if_failed(nccl, nccl_exchange(c->handle, c->round.stream, sends, receives, &err), &err);
    return peer;
}

/* NCCL's own all-reduce suits the network better, but would round 16-bit sums at every hop. */
static bool is_float_all_reduce(const struct route *route)
{
    return route->round_count == 2 && route->dtype == DTYPE_F32 && route->reduction == PENDING_SUM;
}

static void all_reduce(const struct nccl_transport *nccl, const struct communicator *c,
                       const void *from, void *to, int64_t count, const char *subject)
{
    struct error err;

    if (count == 0)
        return;
    watchdog_feed(nccl->watchdog, subject, another_member(c));
    abort_if_failed(nccl, nccl_sum_floats(c->handle, c->round.stream, from, to, count, &err), &err);
}

/* Gives the event that ends all that the communicator has launched. */
static struct gpu_event *log_launch(struct nccl_transport *nccl, const struct communicator *c,
                                    const char *subject, int peer)
{
    const struct transfers *all = nccl->base.all;

    if (nccl->launched == nccl->log.count)
        PUSH(all->arena, nccl->log,
             (struct launch){.done = all->backend->gpu->new_event(all->backend)});

    struct launch *entry = &nccl->log.at[nccl->launched++];
    entry->subject = subject;
    entry->peer = peer;
    all->backend->gpu->record_event(entry->done, c->round.stream);
    return entry->done;
}

static struct communicator *communicator_for(const struct transport *transport,
                                             const struct move *move)
{
    struct grouping grouping = grouping_of(move);

    EACH (c, ((const struct nccl_transport *)transport)->communicators)
        if (same_grouping(c->grouping, grouping))
            return c;
    return NULL;
}

static bool carries(const struct transport *transport, const struct move *move)
{
    return communicator_for(transport, move) != NULL;
}

static struct transfer *new_transfer(struct transport *transport)
{
    const struct transfers *all = transport->all;
    struct nccl_transfer *t = NEW(all->arena, struct nccl_transfer);

    t->source_ready = all->backend->gpu->new_event(all->backend);
    return &t->base;
}

static void start(struct transfer *transfer)
{
    struct nccl_transfer *t = (struct nccl_transfer *)transfer;
    const struct gpu *gpu = transfer->transport->all->backend->gpu;

    t->communicator = communicator_for(transfer->transport, transfer->request.move);
    gpu->record_event(t->source_ready, gpu->compute);
}

static void launch_route(struct transfer *transfer)
{
    struct nccl_transport *nccl = (struct nccl_transport *)transfer->transport;
    struct nccl_transfer *t = (struct nccl_transfer *)transfer;
    struct communicator *c = t->communicator;
    const struct route *route = transfer->request.route;
    void *const *buffers = transfer->request.buffers;
    const char *subject = transfer->request.subject;
    int peer = -1;

    nccl->base.all->backend->gpu->wait_for_event(c->round.stream, t->source_ready);
    if (is_float_all_reduce(route))
        all_reduce(nccl, c, buffers[ROUTE_SOURCE], buffers[ROUTE_TARGET],
                   box_count(&route->rounds[0].combinations.at[0].target.array), subject);
    else
        for (int r = 0; r < route->round_count; r++) {
            gpu_round_begin(&c->round, route, r, buffers);
            peer = exchange(nccl, c, c->round.sends, c->round.receives, subject);
            gpu_round_finish(&c->round, route, r, buffers);
        }
    t->done = log_launch(nccl, c, subject, peer >= 0 ? peer : another_member(c));
}

static void make_kernels_wait(struct transfer *transfer)
{
    const struct gpu *gpu = transfer->transport->all->backend->gpu;

    gpu->wait_for_event(gpu->compute, ((struct nccl_transfer *)transfer)->done);
}

static void watch(struct transport *transport)
{
    struct nccl_transport *nccl = (struct nccl_transport *)transport;
    const struct transfers *all = transport->all;
    struct error err;

    EACH (c, nccl->communicators)
        if (c->handle)
            abort_if_failed(nccl, nccl_check(c->handle, &err), &err);
    while (nccl->complete < nccl->launched &&
           all->backend->gpu->event_is_done(nccl->log.at[nccl->complete].done)) {
        nccl->complete++;
        nccl->since = 0;
    }
    watchdog_feed(nccl->watchdog, NULL, 0);
    if (nccl->complete == nccl->launched)
        return;

    const struct launch *oldest = &nccl->log.at[nccl->complete];
    if (nccl->since == 0)
        nccl->since = clock_seconds();
    if (!comm_keep_waiting(all->comm, nccl->since))
        comm_timed_out(all->comm, arena_printf(all->arena, "rank %d or another to exchange %s",
                                               oldest->peer, oldest->subject));
}

static void reset(struct transport *transport)
{
    struct nccl_transport *nccl = (struct nccl_transport *)transport;

    nccl->launched = nccl->complete = 0;
    nccl->since = 0;
    watchdog_feed(nccl->watchdog, NULL, 0);
}

static void disconnect(struct transport *transport)
{
    struct nccl_transport *nccl = (struct nccl_transport *)transport;

    EACH (c, nccl->communicators)
        if (c->handle)
            nccl_leave(c->handle);
    watchdog_stop(nccl->watchdog);
}

/* Makes room for the communicator's routes, and sends a byte to each peer that they name, since the
 * first exchange with a peer is slow and reserves memory. */
static void warm_up(const struct nccl_transport *nccl, struct communicator *c,
                    const struct traffic *traffic)
{
    const struct transfers *all = nccl->base.all;
    int ranks = comm_size(all->comm);
    char *bytes = all->backend->gpu->new_buffer(all->backend, ranks + (int64_t)sizeof(float));
    struct arena arena = {0};
    bool *sent = NEW_ARRAY(&arena, bool, ranks), *received = NEW_ARRAY(&arena, bool, ranks);
    flat_message_list sends = {0}, receives = {0};
    int64_t bounce_bytes = 0;
    bool reduces = false;

    EACH (move, traffic->moves) {
        if (!same_grouping(grouping_of(&move), c->grouping))
            continue;

        struct route route = route_build(&arena, &move, traffic->largest, comm_rank(all->comm));
        reduces |= is_float_all_reduce(&route);
        for (int r = 0; r < route.round_count && !is_float_all_reduce(&route); r++) {
            if (!move.is_counted) /* whose rows always lie in runs */
                bounce_bytes = MAX(bounce_bytes, gpu_round_bounce_bytes(&c->round, &route, r));
            EACH (send, route.rounds[r].sends)
                sent[send.peer] = true;
            EACH (receive, route.rounds[r].receives)
                received[receive.peer] = true;
        }
    }
    EACH (rank, c->group.ranks) {
        if (sent[rank])
            PUSH(&arena, sends,
                 (struct flat_message){.peer = rank, .data = bytes + ranks, .bytes = 1});
        if (received[rank])
            PUSH(&arena, receives,
                 (struct flat_message){.peer = rank, .data = bytes + rank, .bytes = 1});
    }
    gpu_round_reserve(&c->round, bounce_bytes);
    exchange(nccl, c, sends, receives, WARM_UP);
    if (reduces)
        all_reduce(nccl, c, bytes, bytes, 1, WARM_UP);
    arena_free(&arena);
}

static void join(struct nccl_transport *nccl, struct communicator *c, const struct traffic *traffic)
{
    /* A receive between stages waits through a whole action, whose products want the GPU. */
    const struct backend *backend = nccl->base.all->backend;
    bool is_link = c->grouping.from != c->grouping.to;
    int most_blocks = is_link ? 4 : 16;
    struct error err;

    if (is_link)
        backend->gpu->spare_processors(backend, most_blocks);
    watchdog_feed(nccl->watchdog, "NCCL's settings", another_member(c));
    abort_if_failed(
        nccl, nccl_join(&c->id, c->group.ranks.count, c->own_index, most_blocks, &c->handle, &err),
        &err);
    warm_up(nccl, c, traffic);

    struct gpu_event *done = log_launch(nccl, c, WARM_UP, another_member(c));
    while (!backend->gpu->event_is_done(done))
        watch(&nccl->base);
    reset(&nccl->base);
}

/* Collective. Adds this rank's communicator, if it has one. The first member makes the id. */
static int add_communicator(struct nccl_transport *nccl, struct grouping grouping,
                            struct error *err)
{
    const struct transfers *all = nccl->base.all;
    int rank = comm_rank(all->comm), ranks = comm_size(all->comm);
    struct rank_group group = rank_group_of(all->arena, grouping, rank, ranks);
    struct nccl_id own = {0}, *ids = NEW_ARRAY(all->arena, struct nccl_id, ranks);
    bool is_first = group.ranks.count > 1 && group.ranks.at[0] == rank;

    TRY(comm_agree(all->comm, is_first ? nccl_make_id(&own, err) : 0, err, "start NCCL"));
    comm_gather(all->comm, &own, sizeof own, ids, "start NCCL");
    if (group.ranks.count == 0)
        return 0;

    struct communicator *c = NEW(all->arena, struct communicator);
    assert(all->backend->gpu);
    *c = (struct communicator){
        .grouping = grouping,
        .group = group,
        .own_index = group.index_of[rank],
        .id = ids[group.ranks.at[0]],
        .round = {.arena = all->arena,
                  .backend = all->backend,
                  .stream = all->backend->gpu->new_stream(all->backend)},
    };
    PUSH(all->arena, nccl->communicators, c);
    return 0;
}

typedef LIST(struct grouping) grouping_list;

static grouping_list groupings_between_gpus(struct arena *arena, const struct traffic *traffic)
{
    const bool *on_gpu = traffic->devices->on_gpu;
    grouping_list groupings = {0};

    EACH (move, traffic->moves) {
        struct grouping grouping = grouping_of(&move);
        bool is_new = on_gpu[grouping.from->ranks[0]] && on_gpu[grouping.to->ranks[0]];

        for (int i = groupings.count - 1; i >= 0 && is_new; i--)
            is_new = !same_grouping(groupings.at[i], grouping);
        if (is_new)
            PUSH(arena, groupings, grouping);
    }
    return groupings;
}

/* Collective. NULL if nothing stands in the way. */
static const char *why_unusable(const struct transfers *all, const struct devices *devices)
{
    struct error err = {0};

    if (devices->cards_shared)
        return "ranks share a GPU";
    nccl_set_defaults(devices->deterministic);
    if (comm_agree(all->comm, all->backend->gpu ? nccl_load(&err) : 0, &err, "load NCCL") != 0)
        return arena_strdup(all->arena, err.message);
    return NULL;
}

int nccl_transport_open(struct transfers *all, const struct traffic *traffic, struct error *err)
{
    grouping_list groupings = groupings_between_gpus(all->arena, traffic);

    if (groupings.count == 0)
        return 0;
    all->why_no_nccl = why_unusable(all, traffic->devices);
    if (all->why_no_nccl)
        return 0;

    struct nccl_transport *nccl = NEW(all->arena, struct nccl_transport);
    nccl->base = (struct transport){
        .library = "NCCL",
        .all = all,
        .new_transfer = new_transfer,
        .start = start,
        .wait = make_kernels_wait,
        .carries = carries,
        .take_turn = launch_route,
        .watch = watch,
        .reset = reset,
        .close = disconnect,
    };
    EACH (grouping, groupings)
        TRY(add_communicator(nccl, grouping, err));
    if (nccl->communicators.count == 0)
        return 0;
    nccl->watchdog = watchdog_start(all->arena, all->comm);
    PUSH(all->arena, all->transports, &nccl->base);
    EACH (c, nccl->communicators)
        if (c->group.ranks.count > 1)
            join(nccl, c, traffic);
    return 0;
}
