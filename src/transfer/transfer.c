/* transfer.c: opens the rank's transports, and hands each transfer to one of them. */
#include "transfer/transfer.h"

#include <stdlib.h>

#include "comm/watchdog.h"
#include "transfer/transport.h"

int transfers_open(struct transfers *all, const struct devices *devices, move_list moves,
                   struct binding largest, struct error *err)
{
    static transport_open_fn *const fastest_first[] = {
        nccl_transport_open,
        pinned_transport_open,
        host_transport_open,
    };
    const struct traffic traffic = {.devices = devices, .moves = moves, .largest = largest};
    const char *delay = getenv("APT_TRAIN_TRANSFER_DELAY");
    int status = 0;

    if (delay && !parse_duration(delay, &all->delay))
        status = FAIL(err, IN_FILE("APT_TRAIN_TRANSFER_DELAY"), "write a time, such as 0.005s");
    TRY(comm_agree(all->comm, status, err, "connect"));
    for (int i = 0; i < COUNT(fastest_first); i++)
        TRY(fastest_first[i](all, &traffic, err));
    return 0;
}

void transfers_close(struct transfers *all)
{
    EACH (transport, all->transports)
        if (transport->close)
            transport->close(transport);
    all->transports.count = 0;
}

const char *transfers_library(const struct transfers *all)
{
    return all->transports.at[0]->library;
}

/* The last one carries every move. */
static struct transport *transport_for(const struct transfers *all, const struct move *move)
{
    struct transport **choice = all->transports.at;

    while ((*choice)->carries && !(*choice)->carries(*choice, move))
        choice++;
    return *choice;
}

static struct transfer *take_from_pool(struct transport *transport)
{
    EACH (transfer, transport->pool)
        if (!transfer->in_use)
            return transfer;

    struct transfer *fresh = transport->new_transfer(transport);
    PUSH(transport->all->arena, transport->pool, fresh);
    return fresh;
}

struct transfer *transfer_start(struct transfers *all, const struct transfer_request *request)
{
    struct transport *transport = transport_for(all, request->move);
    struct transfer *transfer = take_from_pool(transport);

    *transfer = (struct transfer){.transport = transport, .request = *request, .in_use = true};
    transport->start(transfer);
    if (!request->is_early)
        transfer_take_turn(transfer);
    return transfer;
}

void transfer_take_turn(struct transfer *transfer)
{
    if (transfer->transport->take_turn)
        transfer->transport->take_turn(transfer);
}

void transfer_wait(struct transfers *all, struct transfer *transfer)
{
    assert(transfer->in_use && transfer->transport->all == all);
    transfer->transport->wait(transfer);
    transfer->in_use = false;
}

void transfers_poll(struct transfers *all)
{
    EACH (transport, all->transports)
        if (transport->poll)
            transport->poll(transport);
}

void transfers_watch(struct transfers *all)
{
    EACH (transport, all->transports)
        if (transport->watch)
            transport->watch(transport);
}

void transfers_expect_gpu(struct transfers *all, const char *deed)
{
    if (all->for_kernels)
        watchdog_feed(all->for_kernels, deed, OWN_GPU);
}

void transfers_await_kernels(struct transfers *all)
{
    EACH (transport, all->transports)
        if (transport->await_kernels)
            transport->await_kernels(transport);
}

void transfers_finish(struct transfers *all)
{
    transfers_await_kernels(all);
    EACH (transport, all->transports)
        if (transport->reset)
            transport->reset(transport);
}
