/*
 * transport_host.c: MPI on the host's memory, with shared windows within a node.
 *
 * MPI sends and receives boxes where they lie. To a neighbour (comm/windows.h) a small box goes as
 * two messages, an offset and the data:
 *
 * The sender's outbox   Offset    Data      The reader
 * has room              a slot's  empty     sums or copies from the slot, and releases it
 * has none              NO_SLOT   the box   goes on as for any other rank
 *
 * So matching, waiting and the timeout are MPI's either way, and a full outbox holds nobody up.
 */
#include <stdatomic.h>

#include "base/text.h"
#include "comm/windows.h"
#include "plan/estimate.h"
#include "transfer/mpi_rounds.h"

/* A slot takes a copy more than MPI's reading of the peer's memory, but no system call, and the
 * sender need not wait for the reader. That measured faster at 192 KiB, and slower at 1.5 MiB. */
static const int64_t LARGEST_IN_WINDOW = 256 * KIB;

struct host_transport {
    struct transport base;
    struct windows windows;
};

/* A box that waits in a neighbour's outbox, as an array of its own. */
struct arrival {
    const struct region *region; /* where MPI would have put it */
    struct outbox outbox;
    int64_t offset;
};

struct host_transfer {
    struct mpi_transfer mpi;
    LIST(int64_t) offsets; /* for each of the round's receives, and then for each send */
    LIST(struct arrival) arrivals;
    /* Room to work in, with an item for each term of a combination. */
    LIST(const char *) arrays;
    LIST(const void *) terms;
    LIST(struct box_walk) walks;
};

static int64_t message_bytes(const struct host_transfer *t, const struct message *message)
{
    return box_count(&message->region.box) * dtype_size(t->mpi.base.request.route->dtype);
}

/* NULL if the message goes by MPI alone. Its two ranks agree on that. */
static const struct neighbour *neighbour_of(const struct host_transfer *t,
                                            const struct message *message)
{
    const struct host_transport *host = (struct host_transport *)t->mpi.base.transport;

    if (message_bytes(t, message) > LARGEST_IN_WINDOW)
        return NULL;
    return windows_neighbour(&host->windows, message->peer);
}

static struct strided data_of(const struct transfer_request *request, const struct region *region)
{
    return (struct strided){
        .array_start = region_array(request->route, region, request->buffers),
        .array = &region->array,
        .box = &region->box,
        .element_size = dtype_size(request->route->dtype),
    };
}

static struct strided offset_message(int64_t *offset)
{
    static const struct box scalar = {0};

    return (struct strided){
        .array_start = offset, .array = &scalar, .box = &scalar, .element_size = sizeof *offset};
}

static struct strided empty_message(struct strided data)
{
    data.element_size = 0;
    data.array = data.box;
    return data;
}

enum direction { INTO_SLOT, FROM_SLOT };

static void copy_box(struct strided data, char *slot, enum direction direction)
{
    for (struct box_walk walk = box_walk_start(data.box, data.array, data.box);
         box_walk_next(&walk);) {
        char *in_array = (char *)data.array_start + walk.offset[0] * data.element_size;
        char *in_slot = slot + walk.offset[1] * data.element_size;
        size_t bytes = (size_t)(walk.length * data.element_size);

        if (direction == INTO_SLOT)
            memcpy(in_slot, in_array, bytes);
        else
            memcpy(in_array, in_slot, bytes);
    }
}

static void post_receive(struct host_transfer *t, const struct message *message, int tag,
                         int64_t *offset)
{
    if (neighbour_of(t, message))
        exchange_receive(t->mpi.exchange, message->peer, tag, offset_message(offset));
    exchange_receive(t->mpi.exchange, message->peer, tag,
                     data_of(&t->mpi.base.request, &message->region));
}

static void post_send(struct host_transfer *t, const struct message *message, int tag,
                      int64_t *offset)
{
    const struct neighbour *neighbour = neighbour_of(t, message);
    struct strided data = data_of(&t->mpi.base.request, &message->region);

    if (neighbour) {
        *offset = outbox_take(neighbour->to, message_bytes(t, message));
        if (*offset != NO_SLOT) {
            copy_box(data, neighbour->to.memory + *offset, INTO_SLOT);
            atomic_thread_fence(memory_order_release);
            data = empty_message(data);
        }
        exchange_send(t->mpi.exchange, message->peer, tag, offset_message(offset));
    }
    exchange_send(t->mpi.exchange, message->peer, tag, data);
}

static void post_round(struct mpi_transfer *transfer, int tag)
{
    struct host_transfer *t = (struct host_transfer *)transfer;
    const struct round *round = current_round(transfer);

    /* All at once, since the list may not move while MPI has its items. */
    t->offsets.count = 0;
    while (t->offsets.count < round->receives.count + round->sends.count)
        PUSH(transfer->base.transport->all->arena, t->offsets, NO_SLOT);
    for (int i = 0; i < round->receives.count; i++)
        post_receive(t, &round->receives.at[i], tag, &t->offsets.at[i]);
    for (int i = 0; i < round->sends.count; i++)
        post_send(t, &round->sends.at[i], tag, &t->offsets.at[round->receives.count + i]);
}

static void list_arrivals(struct host_transfer *t)
{
    const struct round *round = current_round(&t->mpi);

    t->arrivals.count = 0;
    for (int i = 0; i < round->receives.count; i++)
        if (t->offsets.at[i] != NO_SLOT)
            PUSH(t->mpi.base.transport->all->arena, t->arrivals,
                 (struct arrival){.region = &round->receives.at[i].region,
                                  .outbox = neighbour_of(t, &round->receives.at[i])->from,
                                  .offset = t->offsets.at[i]});
    atomic_thread_fence(memory_order_acquire);
}

/* A staged term is an array of its own too, so a slot can stand for it. */
static const char *term_array(const struct host_transfer *t, const struct region *term)
{
    EACH (arrival, t->arrivals)
        if (term->buffer == ROUTE_STAGING && arrival.region->buffer == ROUTE_STAGING &&
            arrival.region->offset == term->offset)
            return arrival.outbox.memory + arrival.offset;
    return region_array(t->mpi.base.request.route, term, t->mpi.base.request.buffers);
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

static void combine(struct host_transfer *t, const struct combination *c)
{
    const struct transfers *all = t->mpi.base.transport->all;
    const struct route *route = t->mpi.base.request.route;
    void *const *buffers = t->mpi.base.request.buffers;
    const struct box *widest = widest_array(c);
    struct box_walk target = box_walk_start(&c->target.box, &c->target.array, widest);
    int64_t element = dtype_size(route->dtype);

    t->arrays.count = t->terms.count = t->walks.count = 0;
    EACH (term, c->terms) {
        PUSH(all->arena, t->arrays, term_array(t, &term));
        PUSH(all->arena, t->walks, box_walk_start(&term.box, &term.array, widest));
        PUSH(all->arena, t->terms, NULL);
    }
    while (box_walk_next(&target)) {
        char *out = region_array(route, &c->target, buffers) + target.offset[0] * element;

        for (int i = 0; i < c->terms.count; i++) {
            box_walk_next(&t->walks.at[i]);
            t->terms.at[i] = t->arrays.at[i] + t->walks.at[i].offset[0] * element;
        }
        if (c->terms.count == 0)
            memset(out, 0, (size_t)(target.length * element));
        else if (c->terms.count > 1)
            all->backend->combine(out, t->terms.at, c->terms.count, target.length, route->dtype,
                                  route->reduction);
        else if (out != t->terms.at[0])
            memcpy(out, t->terms.at[0], (size_t)(target.length * element));
    }
}

static void finish_round(struct mpi_transfer *transfer)
{
    struct host_transfer *t = (struct host_transfer *)transfer;
    const struct round *round = current_round(transfer);

    list_arrivals(t);
    EACH (arrival, t->arrivals)
        if (arrival.region->buffer != ROUTE_STAGING)
            copy_box(data_of(&transfer->base.request, arrival.region),
                     arrival.outbox.memory + arrival.offset, FROM_SLOT);
    for (int i = 0; i < round->combinations.count; i++)
        combine(t, &round->combinations.at[i]);
    EACH (arrival, t->arrivals)
        outbox_release(arrival.outbox, arrival.offset);
}

static struct transfer *new_transfer(struct transport *transport)
{
    const struct transfers *all = transport->all;
    struct host_transfer *t = NEW(all->arena, struct host_transfer);

    t->mpi = (struct mpi_transfer){.exchange = exchange_new(all->arena, all->comm),
                                   .post_round = post_round,
                                   .finish_round = finish_round};
    return &t->mpi.base;
}

static void close_windows(struct transport *transport)
{
    windows_close(&((struct host_transport *)transport)->windows);
}

static int read_window_bytes(int64_t *bytes, struct error *err)
{
    const char *asked = environment_value("APT_TRAIN_WINDOW");

    *bytes = WINDOW_BYTES;
    if (asked && same_text(asked, "0"))
        *bytes = 0;
    else if (asked && (!parse_bytes(asked, bytes) || *bytes > WINDOW_BYTES))
        return FAIL(err, IN_FILE("APT_TRAIN_WINDOW"), "write 0, or a size up to %dMiB",
                    (int)(WINDOW_BYTES / MIB));
    return 0;
}

int host_transport_open(struct transfers *all, const struct traffic *traffic, struct error *err)
{
    bool has_use = !all->backend->gpu && traffic->moves.count > 0;
    int64_t bytes;

    TRY(comm_agree(all->comm, read_window_bytes(&bytes, err), err, "connect"));

    struct windows windows = windows_open(all->arena, all->comm, has_use ? (int)bytes : 0);
    if (all->backend->gpu)
        return 0;

    struct host_transport *host = NEW(all->arena, struct host_transport);
    *host = (struct host_transport){.base = mpi_transport(all), .windows = windows};
    host->base.new_transfer = new_transfer;
    host->base.close = close_windows;
    PUSH(all->arena, all->transports, &host->base);
    return 0;
}
