/* mpi_rounds.c: moves transfers from round to round, with the timeout. */
#include "transfer/mpi_rounds.h"

#include "base/clock.h"
#include "comm/watchdog.h"

static bool is_complete(const struct mpi_transfer *t)
{
    return t->round == t->base.route->round_count;
}

static struct member_shares shares_of(const struct mpi_transfer *t, const struct shares *shares)
{
    int64_t unit = current_round(t)->call.unit;

    return (struct member_shares){.start = shares_start(t->base.route, shares, t->base.buffers.at),
                                  .starts = shares->starts,
                                  .counts = shares->counts,
                                  .unit_bytes = unit * dtype_size(t->base.route->dtype)};
}

void post_collective(struct mpi_transfer *t)
{
    const struct collective_call *call = &current_round(t)->call;
    struct comm_group *group = t->group->by_round[t->round];
    struct member_shares received = shares_of(t, &call->received);

    assert(call->kind != COLLECTIVE_REDUCE_SCATTER);
    if (call->kind == COLLECTIVE_ALL_GATHER)
        exchange_all_gather(t->exchange, group, received);
    else if (call->kind == COLLECTIVE_ALL_TO_ALL)
        exchange_all_to_all(t->exchange, group, shares_of(t, &call->sent), received);
    else
        exchange_sum_floats(t->exchange, group, shares_of(t, &call->sent).start, received.start,
                            (int)call->count);
}

/* False if the round must wait for its turn. */
static bool try_posting(struct mpi_transfer *t)
{
    bool takes_turns = t->group && t->round > 0;

    if (t->is_posted || (takes_turns && t->turn != t->group->turns_taken))
        return t->is_posted;
    t->arrived = 0;
    t->post_round(t, t->base.request.tag + t->round);
    t->is_posted = true;
    if (takes_turns)
        t->group->turns_taken++;
    return true;
}

static struct mpi_group *group_for(const struct transport *transport, const struct bucket *bucket)
{
    if (!bucket->collective)
        return NULL;

    struct grouping grouping = grouping_of(bucket->moves.at);
    struct mpi_group **group = ((const struct mpi_transport *)transport)->groups.at;
    while (!same_grouping((*group)->grouping, grouping))
        group++;
    return *group;
}

/* An early transfer starts at once: its receives hold nothing up while they wait. */
static void start(struct transfer *transfer)
{
    struct mpi_transfer *t = (struct mpi_transfer *)transfer;

    t->group = group_for(transfer->transport, transfer->request.bucket);
    t->choose_route(t);
    if (t->group && transfer->route->round_count > 1)
        t->turn = t->group->turns_given++;
    t->round = 0;
    t->is_posted = false;
    t->started = clock_seconds();
    transfer->transport->all->moving++;
    try_posting(t);
}

static void add_span(const struct mpi_transfer *t, const char *name, double since)
{
    trace_add(t->base.transport->all->trace, (struct trace_span){.activity = ACTIVITY_TRANSFER,
                                                                 .name = name,
                                                                 .subject = t->base.request.subject,
                                                                 .start = since});
}

/* Holds back what has arrived, to imitate a slow network. */
static bool is_delayed(struct mpi_transfer *t)
{
    double delay = t->base.transport->all->delay;

    if (delay == 0 || (current_round(t)->receives.count == 0 && !current_round(t)->call.kind))
        return false;
    if (t->arrived == 0)
        t->arrived = clock_seconds();
    if (clock_seconds() < t->arrived + delay)
        return true;
    add_span(t, "delay of", t->arrived);
    return false;
}

static void advance(struct mpi_transfer *t)
{
    while (!is_complete(t) && try_posting(t) && exchange_test(t->exchange, &t->awaited) &&
           !is_delayed(t)) {
        t->finish_round(t);
        t->round++;
        t->is_posted = false;
        if (!is_complete(t))
            continue;
        t->base.transport->all->moving--;
        add_span(t, "transfer", t->started);
    }
}

static void advance_all(struct transport *transport)
{
    for (int i = 0; transport->all->moving && i < transport->pool.count; i++)
        if (transport->pool.at[i]->in_use)
            advance((struct mpi_transfer *)transport->pool.at[i]);
}

static _Noreturn void time_out(const struct mpi_transfer *t)
{
    const struct transfers *all = t->base.transport->all;
    const char *who =
        t->group ? "the other ranks" : arena_printf(all->arena, "rank %d", t->awaited);

    comm_timed_out(all->comm, arena_printf(all->arena, "%s to exchange %s", who,
                                           t->base.request.memo->description));
}

/* All transfers are polled, since the peer may first need another of them. */
void mpi_transfer_wait(struct transfer *transfer)
{
    const struct mpi_transfer *t = (struct mpi_transfer *)transfer;
    struct transfers *all = transfer->transport->all;
    double since = clock_seconds();

    for (transfers_poll(all); !is_complete(t); transfers_poll(all)) {
        transfers_watch(all);
        if (!comm_keep_waiting(all->comm, since))
            time_out(t);
    }
}

/* MPI makes communicators in a call that cannot be polled. */
static struct mpi_group *open_group(const struct transfers *all, struct grouping grouping)
{
    const struct mesh *mesh = grouping.from;
    int rank = comm_rank(all->comm);
    struct mpi_group *group = NEW(all->arena, struct mpi_group);
    struct watchdog *watchdog = watchdog_start(all->arena, all->comm);

    *group = (struct mpi_group){.grouping = grouping,
                                .members =
                                    rank_group_of(all->arena, grouping, rank, comm_size(all->comm)),
                                .at = mesh_coordinates(mesh, mesh_index_of(mesh, rank))};

    const int *ranks = group->members.ranks.at;
    watchdog_feed(watchdog, "MPI's settings", ranks[ranks[0] == rank]);
    for (int round = 0; round < COUNT(group->by_round); round++)
        group->by_round[round] = comm_group_open(all->comm, ranks, group->members.ranks.count);
    watchdog_stop(watchdog);
    return group;
}

struct mpi_transport mpi_transport_open(struct transfers *all, bucket_list buckets)
{
    struct mpi_transport transport = {.base = {
                                          .library = "MPI",
                                          .all = all,
                                          .start = start,
                                          .wait = mpi_transfer_wait,
                                          .poll = advance_all,
                                          .close = mpi_transport_close,
                                      }};
    grouping_list groupings = groupings_of(all->arena, buckets, true);

    EACH (grouping, groupings)
        if (mesh_index_of(grouping.from, comm_rank(all->comm)) >= 0)
            PUSH(all->arena, transport.groups, open_group(all, grouping));
    return transport;
}

void mpi_transport_close(struct transport *transport)
{
    EACH (group, ((struct mpi_transport *)transport)->groups)
        for (int round = 0; round < COUNT(group->by_round); round++)
            comm_group_close(group->by_round[round]);
}
