/* transfer.c: opens the rank's transports, and hands each transfer to one of them. */
#include "transfer/transfer.h"

#include <stdlib.h>

#include "comm/watchdog.h"
#include "parallel/experts/counted_route.h"
#include "transfer/transport.h"

struct known_route {
    struct route_options options;
    struct route route;
    const struct known_route *next;
};

int transfers_open(struct transfers *all, const struct devices *devices, bucket_list buckets,
                   struct binding largest, struct error *err)
{
    static transport_open_fn *const fastest_first[] = {
        nccl_transport_open,
        pinned_transport_open,
        host_transport_open,
    };
    const struct traffic traffic = {.devices = devices, .buckets = buckets, .largest = largest};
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

static const struct route *known_route(const struct transfers *all,
                                       const struct transfer_request *request,
                                       struct route_options options)
{
    bool varies = shape_has_samples(request->bucket->moves.at->shape);

    for (const struct known_route *known = request->memo->routes; known; known = known->next)
        if (known->options.medium == options.medium &&
            (!varies ||
             memcmp(&known->options.binding, &options.binding, sizeof options.binding) == 0))
            return &known->route;

    struct known_route *fresh = NEW(all->arena, struct known_route);
    fresh->options = options;
    fresh->route = bucket_route(all->arena, request->bucket, options, comm_rank(all->comm));
    fresh->next = request->memo->routes;
    request->memo->routes = fresh;
    return &fresh->route;
}

void transfer_choose_route(struct transfer *transfer, enum medium medium, int64_t row_bytes)
{
    const struct transfers *all = transfer->transport->all;
    const struct transfer_request *request = &transfer->request;
    struct route_options options = {
        .binding = request->binding, .medium = medium, .row_bytes = row_bytes};
    struct bucket_memo *memo = request->memo;

    if (request->bucket->moves.at->is_counted && !memo->counted)
        memo->counted =
            counted_route_new(all->arena, request->bucket, medium, comm_rank(all->comm));
    transfer->route = memo->counted
                          ? counted_route_for(memo->counted, request->binding, request->row_counts)
                          : known_route(all, request, options);
}

/* "d(head.weight) and 4 more by reduce-scatter". */
static const char *describe(struct arena *arena, const struct transfer_request *request)
{
    const struct bucket *bucket = request->bucket;
    const char *text = request->subject;

    if (bucket->moves.count > 1)
        text = arena_printf(arena, "%s and %d more", text, bucket->moves.count - 1);
    return bucket->collective
               ? arena_printf(arena, "%s by %s", text, collective_name(bucket->collective))
               : text;
}

struct transfer *transfer_start(struct transfers *all, const struct transfer_request *request)
{
    struct transport *transport = transport_for(all, request->bucket->moves.at);
    struct transfer *transfer = take_from_pool(transport);

    if (!request->memo->description)
        request->memo->description = describe(all->arena, request);
    transfer->transport = transport;
    transfer->request = *request;
    transfer->in_use = true;
    transfer->buffers.count = 0;
    for (int i = 0; i < request->bucket->moves.count; i++)
        PUSH(all->arena, transfer->buffers, request->buffers[i]);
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
