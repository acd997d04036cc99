/* mpi_rounds.h: what the transports over MPI share. A route's rounds go one after the other: post
 * the messages or the collective, poll until all is complete, and combine what came. */
#ifndef APT_TRANSFER_MPI_ROUNDS_H
#define APT_TRANSFER_MPI_ROUNDS_H

#include "comm/windows.h"
#include "transfer/rank_group.h"
#include "transfer/transport.h"

/* Members must start their collectives in one order. First rounds start in the program's. A second
 * starts when its first ends, so those have a communicator of their own, and take turns on it. */
struct mpi_group {
    struct grouping grouping;
    struct rank_group members;
    struct mesh_point at; /* of this rank */
    struct comm_group *by_round[2];
    int64_t turns_given, turns_taken;

    /* For transport_host.c. */
    struct group_window window;
    const struct transfer *window_user; /* started, and not yet waited for */
    int half;                           /* that the latest round took */
};

struct mpi_transport {
    struct transport base;
    LIST(struct mpi_group *) groups;
};

struct mpi_transfer {
    struct transfer base;
    /* The transport sets these four. */
    struct exchange *exchange;
    void (*choose_route)(struct mpi_transfer *transfer);
    void (*post_round)(struct mpi_transfer *transfer, int tag);
    void (*finish_round)(struct mpi_transfer *transfer);

    struct mpi_group *group; /* NULL unless it is a collective */
    int round;
    bool is_posted;          /* the round */
    int64_t turn;            /* of a collective's second round */
    int awaited;             /* a peer that the round is waiting for, or WHOLE_GROUP */
    double started, arrived; /* clock times; `arrived` is the round's, and 0 until then */
};

static inline const struct round *current_round(const struct mpi_transfer *transfer)
{
    return &transfer->base.route->rounds[transfer->round];
}

/* The table, but for new_transfer, which must give a struct mpi_transfer. It has groups for those
 * of the buckets' collectives that this rank takes part in, and all their members must call it. */
struct mpi_transport mpi_transport_open(struct transfers *all, bucket_list buckets);
void mpi_transport_close(struct transport *transport);
void mpi_transfer_wait(struct transfer *transfer);

/* Starts the current round's call. */
void post_collective(struct mpi_transfer *transfer);

#endif
