/* mpi_rounds.c: moves transfers from round to round, with the timeout. */
#include "transfer/mpi_rounds.h"

#include "base/clock.h"

static bool is_complete(const struct mpi_transfer *t)
{
    return t->round == t->base.request.route->round_count;
}

static void post_round(struct mpi_transfer *t)
{
    t->arrived = 0;
    t->post_round(t, t->base.request.tag + t->round);
}

/* An early transfer starts at once: its receives hold nothing up while they wait. */
static void start(struct transfer *transfer)
{
    struct mpi_transfer *t = (struct mpi_transfer *)transfer;

    t->round = 0;
    t->started = clock_seconds();
    transfer->transport->all->moving++;
    post_round(t);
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

    if (delay == 0 || current_round(t)->receives.count == 0)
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
    while (!is_complete(t) && exchange_test(t->exchange, &t->awaited) && !is_delayed(t)) {
        t->finish_round(t);
        t->round++;
        if (!is_complete(t)) {
            post_round(t);
            continue;
        }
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

/* All transfers are polled, since the peer may first need another of them. */
static void poll_until_complete(struct transfer *transfer)
{
    const struct mpi_transfer *t = (struct mpi_transfer *)transfer;
    struct transfers *all = transfer->transport->all;
    double since = clock_seconds();

    for (transfers_poll(all); !is_complete(t); transfers_poll(all)) {
        transfers_watch(all);
        if (!comm_keep_waiting(all->comm, since))
            comm_timed_out(all->comm, arena_printf(all->arena, "rank %d to exchange %s", t->awaited,
                                                   transfer->request.subject));
    }
}

struct transport mpi_transport(struct transfers *all)
{
    return (struct transport){
        .library = "MPI",
        .all = all,
        .start = start,
        .wait = poll_until_complete,
        .poll = advance_all,
    };
}
