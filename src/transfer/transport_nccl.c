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

static void launch_collective(const struct nccl_transport *nccl, const struct communicator *c,
                              struct flat_collective call, const char *subject)
{
    struct error err;

    call.members = c->group.ranks.count;
    call.own = c->own_index;
    watchdog_feed(nccl->watchdog, subject, another_member(c));
    abort_if_failed(nccl, nccl_collective(c->handle, c->round.stream, call, &err), &err);
}

static struct flat_collective flat_call(const struct transfer *transfer,
                                        const struct collective_call *call)
{
    return (struct flat_collective){
        .kind = call->kind,
        .sent = shares_start(transfer->route, &call->sent, transfer->buffers.at),
        .received = shares_start(transfer->route, &call->received, transfer->buffers.at),
        .bytes =
            (call->sent.counts ? call->unit : call->count) * dtype_size(transfer->route->dtype),
        .sent_counts = call->sent.counts,
        .received_counts = call->received.counts};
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

    t->communicator = communicator_for(transfer->transport, transfer->request.bucket->moves.at);
    transfer_choose_route(transfer, MEDIUM_NCCL, 0);
    gpu->record_event(t->source_ready, gpu->compute);
}

static void launch_route(struct transfer *transfer)
{
    struct nccl_transport *nccl = (struct nccl_transport *)transfer->transport;
    struct nccl_transfer *t = (struct nccl_transfer *)transfer;
    struct communicator *c = t->communicator;
    const struct route *route = transfer->route;
    const char *subject = transfer->request.memo->description;
    int peer = -1;

    nccl->base.all->backend->gpu->wait_for_event(c->round.stream, t->source_ready);
    for (int r = 0; r < route->round_count; r++) {
        gpu_round_begin(&c->round, route, r, transfer->buffers.at);
        if (route->rounds[r].call.kind)
            launch_collective(nccl, c, flat_call(transfer, &route->rounds[r].call), subject);
        else
            peer = exchange(nccl, c, c->round.sends, c->round.receives, subject);
        gpu_round_finish(&c->round, route, r, transfer->buffers.at);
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
        if (c->handle) {
            watchdog_feed(nccl->watchdog, "a last message", another_member(c));
            nccl_leave(c->handle);
        }
    watchdog_stop(nccl->watchdog);
}

/* What a communicator's routes use. */
struct needs {
    bool *sends_to, *receives_from; /* by rank */
    bool calls[COLLECTIVES];
    int64_t bounce_bytes;
};

static void add_needs(const struct communicator *c, const struct bucket *bucket,
                      struct binding largest, struct needs *needs)
{
    struct arena arena = {0};
    struct route route = bucket_route(
        &arena, bucket, (struct route_options){.binding = largest, .medium = MEDIUM_NCCL},
        c->group.ranks.at[c->own_index]);

    for (int r = 0; r < route.round_count; r++) {
        int64_t bounce_bytes = gpu_round_bounce_bytes(&c->round, &route, r);

        needs->bounce_bytes = MAX(needs->bounce_bytes, bounce_bytes);
        needs->calls[route.rounds[r].call.kind] = true;
        EACH (send, route.rounds[r].sends)
            needs->sends_to[send.peer] = true;
        EACH (receive, route.rounds[r].receives)
            needs->receives_from[receive.peer] = true;
    }
    arena_free(&arena);
}

/* Makes room for the communicator's routes, and sends a little in each way that they will, since
 * NCCL makes a connection at its first use, which is slow and reserves memory. */
static void warm_up(const struct nccl_transport *nccl, struct communicator *c,
                    const struct traffic *traffic)
{
    const struct transfers *all = nccl->base.all;
    int ranks = comm_size(all->comm);
    int64_t side_bytes = ranks * (int64_t)sizeof(float);
    char *sent = all->backend->gpu->new_buffer(all->backend, 2 * side_bytes);
    char *received = sent + side_bytes;
    struct arena arena = {0};
    struct needs needs = {.sends_to = NEW_ARRAY(&arena, bool, ranks),
                          .receives_from = NEW_ARRAY(&arena, bool, ranks)};
    flat_message_list sends = {0}, receives = {0};

    EACH (bucket, traffic->buckets)
        if (same_grouping(grouping_of(bucket->moves.at), c->grouping))
            add_needs(c, bucket, traffic->largest, &needs);
    EACH (rank, c->group.ranks) {
        if (needs.sends_to[rank])
            PUSH(&arena, sends, (struct flat_message){.peer = rank, .data = sent, .bytes = 1});
        if (needs.receives_from[rank])
            PUSH(&arena, receives,
                 (struct flat_message){.peer = rank, .data = received + rank, .bytes = 1});
    }
    gpu_round_reserve(&c->round, needs.bounce_bytes);
    exchange(nccl, c, sends, receives, WARM_UP);
    for (enum collective kind = COLLECTIVE_NONE + 1; kind < COLLECTIVES; kind++)
        if (needs.calls[kind])
            launch_collective(
                nccl, c,
                (struct flat_collective){
                    .kind = kind, .sent = sent, .received = received, .bytes = sizeof(float)},
                WARM_UP);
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

static grouping_list groupings_between_gpus(struct arena *arena, const struct traffic *traffic)
{
    const bool *on_gpu = traffic->devices->on_gpu;
    grouping_list all = groupings_of(arena, traffic->buckets, false), groupings = {0};

    EACH (grouping, all)
        if (on_gpu[grouping.from->ranks[0]] && on_gpu[grouping.to->ranks[0]])
            PUSH(arena, groupings, grouping);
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
