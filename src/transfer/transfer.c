/* transfer.c: posts each round's messages, and combines when they are complete. */
#include "transfer/transfer.h"

#include <stdlib.h>

#include "base/clock.h"

struct transfer {
    bool in_use;
    struct transfer_request request;
    int round;
    int awaited; /* a peer that the round is waiting for */
    double started, arrived;
    struct exchange *exchange;
    LIST(const void *) terms;
    LIST(struct box_walk) walks;

    struct packing packing;         /* for a GPU's data over MPI */
    struct lane *lane;              /* for NCCL... */
    struct gpu_event *ready, *done; /* ...with the points in the queues before and after it */
};

int transfers_open(struct transfers *all, const struct devices *devices, move_list moves,
                   struct binding largest, struct error *err)
{
    const char *delay = getenv("APT_TRAIN_TRANSFER_DELAY");
    int status = 0;

    if (delay && !parse_duration(delay, &all->delay))
        status = FAIL(err, IN_FILE("APT_TRAIN_TRANSFER_DELAY"), "write a time, such as 0.005s");
    TRY(comm_agree(all->comm, status, err, "connect"));
    if (all->backend->gpu)
        all->gpu_idle = all->backend->gpu->new_event(all->backend);
    return lanes_open(all->arena, all->comm, all->backend, devices, moves, largest, &all->lanes,
                      &all->why_no_nccl, err);
}

void transfers_close(struct transfers *all)
{
    lanes_close(all->lanes);
    all->lanes = NULL;
}

/* Messages are kept moving, as a peer that this rank's GPU waits for may itself wait for one. */
void transfers_await_kernels(struct transfers *all)
{
    const struct gpu *gpu = all->backend->gpu;
    double since = clock_seconds();

    if (!gpu)
        return;
    for (gpu->record_event(all->gpu_idle, gpu->compute); !gpu->event_is_done(all->gpu_idle);) {
        for (int i = 0; all->moving && i < all->pool.count; i++)
            exchange_test(all->pool.at[i]->exchange, &all->pool.at[i]->awaited);
        if (all->lanes)
            lanes_watch(all->lanes);
        else
            comm_keep_waiting(all->comm, since);
    }
}

void transfers_finish(struct transfers *all)
{
    transfers_await_kernels(all);
    if (all->lanes)
        lanes_rest(all->lanes);
}

static char *array_of(const struct transfer *t, const struct region *region)
{
    return region_array(t->request.route, region, t->request.buffers);
}

/* `parcels` are the round's, if it was packed. */
static struct strided data_of(const struct transfer *t, const struct message *messages,
                              const struct parcel *parcels, int index)
{
    const struct region *region = &messages[index].region;
    int64_t element = dtype_size(t->request.route->dtype);

    if (parcels)
        return (struct strided){parcels[index].data, &region->box, &region->box, element};
    return (struct strided){array_of(t, region), &region->array, &region->box, element};
}

static void post_round(struct transfers *all, struct transfer *t)
{
    const struct round *round = &t->request.route->rounds[t->round];
    int tag = t->request.tag + t->round;

    t->arrived = 0;
    if (all->backend->gpu) {
        pack_round(&t->packing, t->request.route, t->round, t->request.buffers);
        transfers_await_kernels(all);
    }
    for (int i = 0; i < round->receives.count; i++)
        exchange_receive(t->exchange, round->receives.at[i].peer, tag,
                         data_of(t, round->receives.at, t->packing.receives.at, i));
    for (int i = 0; i < round->sends.count; i++)
        exchange_send(t->exchange, round->sends.at[i].peer, tag,
                      data_of(t, round->sends.at, t->packing.sends.at, i));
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
    int64_t element = dtype_size(t->request.route->dtype);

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
            all->backend->combine(out, t->terms.at, c->terms.count, target.length,
                                  t->request.route->dtype, t->request.route->reduction);
        else if (out != t->terms.at[0])
            memcpy(out, t->terms.at[0], (size_t)(target.length * element));
    }
}

static bool is_complete(const struct transfer *t)
{
    return t->round == t->request.route->round_count;
}

static bool is_delayed(const struct transfers *all, struct transfer *t)
{
    if (all->delay == 0 || t->request.route->rounds[t->round].receives.count == 0)
        return false;
    if (t->arrived == 0)
        t->arrived = clock_seconds();
    if (clock_seconds() < t->arrived + all->delay)
        return true;
    trace_add(all->trace,
              (struct trace_span){ACTIVITY_TRANSFER, "delay of", t->request.subject, t->arrived});
    return false;
}

static void finish_round(struct transfers *all, struct transfer *t)
{
    const struct round *round = &t->request.route->rounds[t->round];

    if (all->backend->gpu)
        unpack_round(&t->packing, t->request.route, t->round, t->request.buffers);
    else
        for (int i = 0; i < round->combinations.count; i++)
            combine(all, t, &round->combinations.at[i]);
    t->round++;
}

static void advance(struct transfers *all, struct transfer *t)
{
    while (!is_complete(t) && exchange_test(t->exchange, &t->awaited) && !is_delayed(all, t)) {
        finish_round(all, t);
        if (!is_complete(t)) {
            post_round(all, t);
            continue;
        }
        all->moving--;
        trace_add(all->trace, (struct trace_span){ACTIVITY_TRANSFER, "transfer", t->request.subject,
                                                  t->started});
    }
}

void transfers_poll(struct transfers *all)
{
    for (int i = 0; all->moving && i < all->pool.count; i++)
        if (all->pool.at[i]->in_use && !all->pool.at[i]->lane)
            advance(all, all->pool.at[i]);
}

static struct transfer *take_from_pool(struct transfers *all)
{
    EACH (t, all->pool)
        if (!t->in_use)
            return t;

    struct transfer *fresh = NEW(all->arena, struct transfer);
    fresh->exchange = exchange_new(all->arena, all->comm);
    if (all->backend->gpu) {
        fresh->packing =
            (struct packing){all->arena, all->backend, all->backend->gpu->compute, true};
        fresh->ready = all->backend->gpu->new_event(all->backend);
    }
    PUSH(all->arena, all->pool, fresh);
    return fresh;
}

struct transfer *transfer_start(struct transfers *all, const struct transfer_request *request)
{
    const struct gpu *gpu = all->backend->gpu;
    struct transfer *t = take_from_pool(all);

    t->in_use = true;
    t->request = *request;
    t->lane = lanes_find(all->lanes, request->move);
    if (t->lane) {
        gpu->record_event(t->ready, gpu->compute);
        if (!request->is_early)
            transfer_take_turn(t);
        return t;
    }
    t->round = 0;
    t->started = clock_seconds();
    all->moving++;
    post_round(all, t);
    return t;
}

void transfer_take_turn(struct transfer *t)
{
    if (t->lane)
        t->done = lane_launch(t->lane, t->request.route, t->request.buffers, t->ready,
                              t->request.subject);
}

static void poll_until_complete(struct transfers *all, const struct transfer *t)
{
    double since = clock_seconds();

    for (transfers_poll(all); !is_complete(t); transfers_poll(all)) {
        if (all->lanes)
            lanes_watch(all->lanes);
        if (!comm_keep_waiting(all->comm, since))
            comm_timed_out(all->comm, arena_printf(all->arena, "rank %d to exchange %s", t->awaited,
                                                   t->request.subject));
    }
}

void transfer_wait(struct transfers *all, struct transfer *t)
{
    if (t->lane)
        all->backend->gpu->wait_for_event(all->backend->gpu->compute, t->done);
    else
        poll_until_complete(all, t);
    t->in_use = false;
}
