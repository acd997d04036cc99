/* transfer.c: posts each round's messages, and combines when they are complete. */
#include "runtime/transfer.h"

#include "base/clock.h"

struct transfer {
    bool in_use;
    const struct route *route;
    void *buffers[ROUTE_BUFFERS];
    const char *subject;
    int tag, round;
    int awaited; /* a peer that the round is waiting for */
    double started, arrived;
    struct exchange *exchange;
    LIST(const void *) terms;
    LIST(struct box_walk) walks;
};

static char *array_of(const struct transfer *t, const struct region *region)
{
    return (char *)t->buffers[region->buffer] + region->offset * dtype_size(t->route->dtype);
}

static struct strided strided_of(const struct transfer *t, const struct region *region)
{
    return (struct strided){array_of(t, region), &region->array, &region->box,
                            dtype_size(t->route->dtype)};
}

static void post_round(struct transfer *t)
{
    const struct round *round = &t->route->rounds[t->round];

    t->arrived = 0;
    EACH (message, round->receives)
        exchange_receive(t->exchange, message.peer, t->tag + t->round,
                         strided_of(t, &message.region));
    EACH (message, round->sends)
        exchange_send(t->exchange, message.peer, t->tag + t->round, strided_of(t, &message.region));
}

/* The array that breaks the cell into the shortest runs. */
static const struct box *widest_array(const struct combination *c)
{
    const struct box *cell = &c->target.box, *widest = &c->target.array;

    for (int i = 0; i < c->terms.count; i++) {
        const struct box *array = &c->terms.at[i].array;

        if (box_walk_start(cell, array, array).runs > box_walk_start(cell, widest, widest).runs)
            widest = array;
    }
    return widest;
}

static void combine(struct transfers *all, struct transfer *t, const struct combination *c)
{
    const struct box *widest = widest_array(c);
    struct box_walk target = box_walk_start(&c->target.box, &c->target.array, widest);
    int64_t element = dtype_size(t->route->dtype);

    t->terms.count = t->walks.count = 0;
    EACH (term, c->terms) {
        PUSH(all->arena, t->walks, box_walk_start(&term.box, &term.array, widest));
        PUSH(all->arena, t->terms, NULL);
    }
    while (box_walk_next(&target)) {
        char *out = array_of(t, &c->target) + target.offset[0] * element;

        for (int i = 0; i < c->terms.count; i++) {
            box_walk_next(&t->walks.at[i]);
            t->terms.at[i] = array_of(t, &c->terms.at[i]) + t->walks.at[i].offset[0] * element;
        }
        if (c->terms.count == 0)
            memset(out, 0, (size_t)(target.length * element));
        else if (c->terms.count > 1)
            all->backend->combine(out, t->terms.at, c->terms.count, target.length, t->route->dtype,
                                  t->route->reduction);
        else if (out != t->terms.at[0])
            memcpy(out, t->terms.at[0], (size_t)(target.length * element));
    }
}

static bool is_complete(const struct transfer *t)
{
    return t->round == t->route->round_count;
}

static bool is_delayed(const struct transfers *all, struct transfer *t)
{
    if (all->delay == 0 || t->route->rounds[t->round].receives.count == 0)
        return false;
    if (t->arrived == 0)
        t->arrived = clock_seconds();
    if (clock_seconds() < t->arrived + all->delay)
        return true;
    trace_add(all->trace,
              (struct trace_span){ACTIVITY_TRANSFER, "delay of", t->subject, t->arrived});
    return false;
}

static void advance(struct transfers *all, struct transfer *t)
{
    while (!is_complete(t) && exchange_test(t->exchange, &t->awaited) && !is_delayed(all, t)) {
        const struct round *round = &t->route->rounds[t->round++];

        for (int i = 0; i < round->combinations.count; i++)
            combine(all, t, &round->combinations.at[i]);
        if (!is_complete(t)) {
            post_round(t);
            continue;
        }
        all->moving--;
        trace_add(all->trace,
                  (struct trace_span){ACTIVITY_TRANSFER, "transfer", t->subject, t->started});
    }
}

void transfers_poll(struct transfers *transfers)
{
    for (int i = 0; transfers->moving && i < transfers->pool.count; i++)
        if (transfers->pool.at[i]->in_use)
            advance(transfers, transfers->pool.at[i]);
}

static struct transfer *take_from_pool(struct transfers *all)
{
    EACH (t, all->pool)
        if (!t->in_use)
            return t;

    struct transfer *fresh = NEW(all->arena, struct transfer);
    fresh->exchange = exchange_new(all->arena, all->comm);
    PUSH(all->arena, all->pool, fresh);
    return fresh;
}

struct transfer *transfer_start(struct transfers *transfers, const struct route *route,
                                void *const buffers[ROUTE_BUFFERS], int tag, const char *subject)
{
    struct transfer *t = take_from_pool(transfers);

    t->in_use = true;
    t->route = route;
    memcpy(t->buffers, buffers, sizeof t->buffers);
    t->subject = subject;
    t->tag = tag;
    t->round = 0;
    t->started = clock_seconds();
    transfers->moving++;
    post_round(t);
    return t;
}

void transfer_wait(struct transfers *transfers, struct transfer *transfer)
{
    double since = clock_seconds();

    for (transfers_poll(transfers); !is_complete(transfer); transfers_poll(transfers))
        if (!comm_keep_waiting(transfers->comm, since))
            comm_timed_out(transfers->comm, arena_printf(transfers->arena, "rank %d to exchange %s",
                                                         transfer->awaited, transfer->subject));
    transfer->in_use = false;
}
