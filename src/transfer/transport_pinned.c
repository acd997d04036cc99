/* transport_pinned.c: MPI for a GPU, through pinned memory. The peer may be a GPU or a CPU. Each
 * round makes the host wait for the GPU, which is why this is slow. */
#include "base/clock.h"
#include "comm/watchdog.h"
#include "transfer/gpu_round.h"
#include "transfer/mpi_rounds.h"

struct pinned_transport {
    struct mpi_transport mpi;
    struct gpu_event *kernels_done;
};

struct pinned_transfer {
    struct mpi_transfer mpi;
    struct gpu_round round;
};

static void await_kernels(struct transport *transport)
{
    struct gpu_event *done = ((struct pinned_transport *)transport)->kernels_done;
    const struct gpu *gpu = transport->all->backend->gpu;
    double since = clock_seconds();

    transfers_expect_gpu(transport->all, "finish its kernels");
    for (gpu->record_event(done, gpu->compute); !gpu->event_is_done(done);) {
        transfers_watch(transport->all);
        comm_keep_waiting(transport->all->comm, since);
    }
    transfers_expect_gpu(transport->all, NULL);
}

/* MPI moves messages only while it is called, and a peer that this rank's GPU waits for may itself
 * be waiting for one of them. */
static void keep_messages_moving(struct transport *transport)
{
    for (int i = 0; transport->all->moving && i < transport->pool.count; i++) {
        struct mpi_transfer *t = (struct mpi_transfer *)transport->pool.at[i];

        exchange_test(t->exchange, &t->awaited);
    }
}

static struct strided data_of(const struct route *route, const struct message *message,
                              const struct flat_message *flat)
{
    return (struct strided){
        .array_start = flat->data,
        .array = &message->region.box,
        .box = &message->region.box,
        .element_size = dtype_size(route->dtype),
    };
}

/* A collective has no messages to bounce, and is staged in that memory. */
static void choose_route(struct mpi_transfer *t)
{
    struct gpu_round *flat = &((struct pinned_transfer *)t)->round;

    transfer_choose_route(&t->base, MEDIUM_PINNED, 0);
    if (!t->group)
        return;
    gpu_round_reserve(flat, t->base.route->staging * dtype_size(t->base.route->dtype));
    t->base.buffers.at->at[ROUTE_STAGING] = flat->bounce;
}

static void post_round(struct mpi_transfer *t, int tag)
{
    struct gpu_round *flat = &((struct pinned_transfer *)t)->round;
    const struct route *route = t->base.route;
    const struct round *round = current_round(t);

    gpu_round_begin(flat, route, t->round, t->base.buffers.at);
    await_kernels(t->base.transport);
    if (round->call.kind)
        post_collective(t);
    for (int i = 0; i < round->receives.count; i++)
        exchange_receive(t->exchange, round->receives.at[i].peer, tag,
                         data_of(route, &round->receives.at[i], &flat->receives.at[i]));
    for (int i = 0; i < round->sends.count; i++)
        exchange_send(t->exchange, round->sends.at[i].peer, tag,
                      data_of(route, &round->sends.at[i], &flat->sends.at[i]));
}

static void finish_round(struct mpi_transfer *t)
{
    gpu_round_finish(&((struct pinned_transfer *)t)->round, t->base.route, t->round,
                     t->base.buffers.at);
}

static struct transfer *new_transfer(struct transport *transport)
{
    const struct transfers *all = transport->all;
    struct pinned_transfer *t = NEW(all->arena, struct pinned_transfer);

    t->mpi = (struct mpi_transfer){.exchange = exchange_new(all->arena, all->comm),
                                   .choose_route = choose_route,
                                   .post_round = post_round,
                                   .finish_round = finish_round};
    t->round = (struct gpu_round){.arena = all->arena,
                                  .backend = all->backend,
                                  .stream = all->backend->gpu->compute,
                                  .through_host = true};
    return &t->mpi.base;
}

static void close_transport(struct transport *transport)
{
    if (transport->all->for_kernels)
        watchdog_stop(transport->all->for_kernels);
    transport->all->for_kernels = NULL;
    mpi_transport_close(transport);
}

int pinned_transport_open(struct transfers *all, const struct traffic *traffic, struct error *err)
{
    (void)err;
    if (!all->backend->gpu)
        return 0;

    /* A collective stays within a mesh, so NCCL carries all of them or none. */
    bool has_nccl = all->transports.count > 0;
    struct pinned_transport *pinned = NEW(all->arena, struct pinned_transport);
    struct transport *base = &pinned->mpi.base;
    pinned->mpi = mpi_transport_open(all, has_nccl ? (bucket_list){0} : traffic->buckets);
    base->new_transfer = new_transfer;
    base->watch = keep_messages_moving;
    base->await_kernels = await_kernels;
    base->close = close_transport;
    pinned->kernels_done = all->backend->gpu->new_event(all->backend);
    if (!has_nccl)
        all->for_kernels = watchdog_start(all->arena, all->comm);
    PUSH(all->arena, all->transports, base);
    return 0;
}
