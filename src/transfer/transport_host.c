/*
 * transport_host.c: MPI on the host's memory, with shared windows within a node.
 *
 * MPI sends and receives boxes where they lie. A small box for a neighbour (comm/windows.h) goes
 * into a slot of the sender's outbox if that has room, and the message is then only the slot's
 * offset. The reader knows it by its shortness, sums or copies from the slot, and releases it.
 *
 * A small collective among neighbours goes through their group's window: each writes its row, they
 * meet, and each reads the others' rows. Rounds take the two halves in turn. A rank that writes one
 * has been met by all in the round before, so all have read what was there. That holds for one
 * transfer at a time, and any that start meanwhile go through MPI.
 *
 * So matching, waiting and the timeout are MPI's either way, with as many calls, and a full window
 * holds nobody up.
 */
#include <stdatomic.h>

#include "backend/exact.h"
#include "base/text.h"
#include "plan/estimate.h"
#include "transfer/mpi_rounds.h"

/* A slot takes a copy more than MPI's reading of the peer's memory, but no system call, and the
 * sender need not wait for the reader. That measured faster at 192 KiB, and slower at 1.5 MiB. */
static const int64_t LARGEST_IN_WINDOW = 256 * KIB;

struct host_transport {
    struct mpi_transport mpi;
    struct windows windows;
};

/* A box that waits in a neighbour's outbox, as an array of its own. */
struct arrival {
    const struct region *region; /* where MPI would have put it */
    struct outbox outbox;
    int64_t offset;
};

/* What may go in place of a message's box. */
struct slot_notice {
    int32_t offset;
    bool has_come;
};

struct host_transfer {
    struct mpi_transfer mpi;
    LIST(struct slot_notice) notices; /* for each of the round's receives, and then for each send */
    LIST(struct arrival) arrivals;
    /* Room to work in, with an item for each term of a combination. */
    LIST(const char *) arrays;
    LIST(const void *) terms;
    LIST(struct box_walk) walks;
};

static int64_t message_bytes(const struct host_transfer *t, const struct message *message)
{
    return box_count(&message->region.box) * dtype_size(t->mpi.base.route->dtype);
}

/* NULL if the message goes by MPI alone. Its two ranks agree on that. A notice must be shorter than
 * the box, and fit in its first row. */
static const struct neighbour *neighbour_of(const struct host_transfer *t,
                                            const struct message *message)
{
    const struct host_transport *host = (struct host_transport *)t->mpi.base.transport;
    const struct box *box = &message->region.box;
    int64_t bytes = message_bytes(t, message), notice = sizeof(int32_t);

    if (bytes > LARGEST_IN_WINDOW || bytes <= notice || box->ndims == 0 ||
        range_size(box->at[box->ndims - 1]) * dtype_size(t->mpi.base.route->dtype) < notice)
        return NULL;
    return windows_neighbour(&host->windows, message->peer);
}

static struct strided data_of(const struct host_transfer *t, const struct region *region)
{
    return (struct strided){
        .array_start = region_array(t->mpi.base.route, region, t->mpi.base.buffers.at),
        .array = &region->array,
        .box = &region->box,
        .element_size = dtype_size(t->mpi.base.route->dtype),
    };
}

static struct strided notice_message(struct slot_notice *notice)
{
    static const struct box scalar = {0};

    return (struct strided){.array_start = &notice->offset,
                            .array = &scalar,
                            .box = &scalar,
                            .element_size = sizeof notice->offset};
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
                         struct slot_notice *notice)
{
    struct strided data = data_of(t, &message->region);

    if (neighbour_of(t, message))
        exchange_receive_up_to(t->mpi.exchange, message->peer, tag, data, &notice->has_come);
    else
        exchange_receive(t->mpi.exchange, message->peer, tag, data);
}

static void post_send(struct host_transfer *t, const struct message *message, int tag,
                      struct slot_notice *notice)
{
    const struct neighbour *neighbour = neighbour_of(t, message);
    struct strided data = data_of(t, &message->region);

    notice->offset =
        neighbour ? (int32_t)outbox_take(neighbour->to, message_bytes(t, message)) : NO_SLOT;
    if (notice->offset != NO_SLOT) {
        copy_box(data, neighbour->to.memory + notice->offset, INTO_SLOT);
        atomic_thread_fence(memory_order_release);
        data = notice_message(notice);
    }
    exchange_send(t->mpi.exchange, message->peer, tag, data);
}

static void post_messages(struct host_transfer *t, int tag)
{
    const struct round *round = current_round(&t->mpi);

    /* All at once, since the list may not move while MPI has its items. */
    t->notices.count = 0;
    while (t->notices.count < round->receives.count + round->sends.count)
        PUSH(t->mpi.base.transport->all->arena, t->notices, (struct slot_notice){0});
    for (int i = 0; i < round->receives.count; i++)
        post_receive(t, &round->receives.at[i], tag, &t->notices.at[i]);
    for (int i = 0; i < round->sends.count; i++)
        post_send(t, &round->sends.at[i], tag, &t->notices.at[round->receives.count + i]);
}

static void list_arrivals(struct host_transfer *t)
{
    const struct round *round = current_round(&t->mpi);

    for (int i = 0; i < round->receives.count; i++) {
        const struct message *message = &round->receives.at[i];
        struct slot_notice *notice = &t->notices.at[i];

        if (!notice->has_come)
            continue;

        struct strided data = data_of(t, &message->region);
        memcpy(&notice->offset,
               (char *)data.array_start + box_offset(data.array, data.box) * data.element_size,
               sizeof notice->offset);
        PUSH(t->mpi.base.transport->all->arena, t->arrivals,
             (struct arrival){.region = &message->region,
                              .outbox = neighbour_of(t, message)->from,
                              .offset = notice->offset});
    }
    atomic_thread_fence(memory_order_acquire);
}

/* A staged term is an array of its own too, so a slot can stand for it. */
static const char *term_array(const struct host_transfer *t, const struct region *term)
{
    EACH (arrival, t->arrivals)
        if (term->buffer == ROUTE_STAGING && arrival.region->buffer == ROUTE_STAGING &&
            arrival.region->offset == term->offset)
            return arrival.outbox.memory + arrival.offset;
    return region_array(t->mpi.base.route, term, t->mpi.base.buffers.at);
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
    const struct route *route = t->mpi.base.route;
    const struct tensor_buffers *buffers = t->mpi.base.buffers.at;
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
        else if (c->terms.count > 1 && route->dtype == DTYPE_EXACT)
            exact_combine((int64_t *)out, t->terms.at, c->terms.count, target.length);
        else if (c->terms.count > 1)
            all->backend->combine(out, t->terms.at, c->terms.count, target.length, route->dtype,
                                  route->reduction);
        else if (out != t->terms.at[0])
            memcpy(out, t->terms.at[0], (size_t)(target.length * element));
    }
}

/* All members decide alike, as they start and wait in one order. A bucket is copied in any case, so
 * the window takes it at any size that fits. Counted rows have no fixed places in it. */
static void choose_route(struct mpi_transfer *transfer)
{
    const struct transfer_request *request = &transfer->base.request;
    const struct bucket *bucket = request->bucket;
    struct mpi_group *group = transfer->group;

    if (group && group->window.memory && !group->window_user && !bucket->moves.at->is_counted) {
        int64_t share =
            bucket_share(bucket, request->binding, group->at) * dtype_size(bucket->moves.at->dtype);

        if (share * group->members.ranks.count <= group->window.row_bytes &&
            (share <= LARGEST_IN_WINDOW || bucket->moves.count > 1)) {
            group->window_user = &transfer->base;
            transfer_choose_route(&transfer->base, MEDIUM_WINDOW, group->window.row_bytes);
            return;
        }
    }
    transfer_choose_route(&transfer->base, MEDIUM_MPI, 0);
}

static void post_round(struct mpi_transfer *transfer, int tag)
{
    struct host_transfer *t = (struct host_transfer *)transfer;
    const struct round *round = current_round(transfer);
    struct mpi_group *group = transfer->group;

    if (!round->call.kind) {
        post_messages(t, tag);
        return;
    }

    bool in_window = group->window_user == &transfer->base;
    if (in_window) {
        group->half = !group->half;
        transfer->base.buffers.at->at[ROUTE_STAGING] =
            group->window.memory + group->half * group->window.half_bytes;
    }
    for (int i = 0; i < round->packs.count; i++)
        combine(t, &round->packs.at[i]);
    atomic_thread_fence(memory_order_release);
    if (in_window)
        exchange_meet(transfer->exchange, group->by_round[transfer->round]);
    else
        post_collective(transfer);
}

static void finish_round(struct mpi_transfer *transfer)
{
    struct host_transfer *t = (struct host_transfer *)transfer;
    const struct round *round = current_round(transfer);

    list_arrivals(t);
    EACH (arrival, t->arrivals)
        if (arrival.region->buffer != ROUTE_STAGING)
            copy_box(data_of(t, arrival.region), arrival.outbox.memory + arrival.offset, FROM_SLOT);
    for (int i = 0; i < round->combinations.count; i++)
        combine(t, &round->combinations.at[i]);
    EACH (arrival, t->arrivals)
        outbox_release(arrival.outbox, arrival.offset);
    t->arrivals.count = 0;
}

static void wait_and_free_window(struct transfer *transfer)
{
    struct mpi_group *group = ((struct mpi_transfer *)transfer)->group;

    mpi_transfer_wait(transfer);
    if (group && group->window_user == transfer)
        group->window_user = NULL;
}

static struct transfer *new_transfer(struct transport *transport)
{
    const struct transfers *all = transport->all;
    struct host_transfer *t = NEW(all->arena, struct host_transfer);

    t->mpi = (struct mpi_transfer){.exchange = exchange_new(all->arena, all->comm),
                                   .choose_route = choose_route,
                                   .post_round = post_round,
                                   .finish_round = finish_round};
    return &t->mpi.base;
}

static void close_windows(struct transport *transport)
{
    struct host_transport *host = (struct host_transport *)transport;

    EACH (group, host->mpi.groups)
        group_window_close(&group->window);
    windows_close(&host->windows);
    mpi_transport_close(transport);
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
    bool has_use = !all->backend->gpu && traffic->buckets.count > 0;
    int64_t bytes;

    TRY(comm_agree(all->comm, read_window_bytes(&bytes, err), err, "connect"));

    struct windows windows = windows_open(all->arena, all->comm, has_use ? (int)bytes : 0);
    if (all->backend->gpu)
        return 0;

    struct host_transport *host = NEW(all->arena, struct host_transport);
    *host = (struct host_transport){.mpi = mpi_transport_open(all, traffic->buckets),
                                    .windows = windows};
    host->mpi.base.new_transfer = new_transfer;
    host->mpi.base.wait = wait_and_free_window;
    host->mpi.base.close = close_windows;
    EACH (group, host->mpi.groups)
        group->window = group_window_open(&windows, group->by_round[0], group->members.ranks.at,
                                          group->members.ranks.count);
    PUSH(all->arena, all->transports, &host->mpi.base);
    return 0;
}
