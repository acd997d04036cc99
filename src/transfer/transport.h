/*
 * transport.h: one way of carrying routes between ranks.
 *
 * File                Carries                           Its transfers advance
 * transport_nccl.c    moves between GPUs                on the GPU, by themselves
 * transport_pinned.c  a GPU's other moves, over MPI     when polled
 * transport_host.c    a CPU's moves, over MPI, windows  when polled
 *
 * Another is a file that fills in this table, and a line in transfer.c's list. All ranks that take
 * part in a move must choose transports that can talk to each other.
 */
#ifndef APT_TRANSFER_TRANSPORT_H
#define APT_TRANSFER_TRANSPORT_H

#include "parallel/collectives/flat_route.h"
#include "transfer/transfer.h"

/* Each of these two structs is the first member of a transport's own. */

struct transfer {
    struct transport *transport;
    struct transfer_request request;
    LIST(struct tensor_buffers) buffers; /* the request's */
    const struct route *route;           /* `start` sets it, with transfer_choose_route */
    bool in_use;
};

struct transport {
    const char *library;
    struct transfers *all;
    LIST(struct transfer *) pool; /* transfer.c makes them as needed, and reuses them */

    struct transfer *(*new_transfer)(struct transport *transport);
    void (*start)(struct transfer *transfer);
    void (*wait)(struct transfer *transfer);

    /* The rest may be NULL. Without this one, the transport carries every move. */
    bool (*carries)(const struct transport *transport, const struct move *move);
    /* After `start`, in the same order on all ranks. */
    void (*take_turn)(struct transfer *transfer);
    /* Takes its transfers as far as they will go. */
    void (*poll)(struct transport *transport);
    /* The host is waiting for something: keeps peers from stalling, and ends the job if a transfer
     * has failed or timed out. It may not wait for kernels itself. */
    void (*watch)(struct transport *transport);
    /* One transport has this, where kernels run behind the host. */
    void (*await_kernels)(struct transport *transport);
    /* All that was started is complete. */
    void (*reset)(struct transport *transport);
    void (*close)(struct transport *transport);
};

/* All that a job's ranks will exchange. */
struct traffic {
    const struct devices *devices;
    bucket_list buckets;
    struct binding largest;
};

/* Collective. Adds the transport to all->transports if this rank has a use for it. */
typedef int transport_open_fn(struct transfers *all, const struct traffic *traffic,
                              struct error *err);
transport_open_fn nccl_transport_open, pinned_transport_open, host_transport_open;

/* `row_bytes` is for a window. */
void transfer_choose_route(struct transfer *transfer, enum medium medium, int64_t row_bytes);

/* Calls every transport's `watch`. Call it in each round of a loop that waits. */
void transfers_watch(struct transfers *all);

#endif
