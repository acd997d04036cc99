/* mpi_rounds.h: what the transports over MPI share. A route's rounds go one after the other: post
 * the messages, poll until all are complete, and combine what came. */
#ifndef APT_TRANSFER_MPI_ROUNDS_H
#define APT_TRANSFER_MPI_ROUNDS_H

#include "transfer/transport.h"

struct mpi_transfer {
    struct transfer base;
    /* The transport sets these three. */
    struct exchange *exchange;
    void (*post_round)(struct mpi_transfer *transfer, int tag);
    void (*finish_round)(struct mpi_transfer *transfer);

    int round;
    int awaited;             /* a peer that the round is waiting for */
    double started, arrived; /* clock times; `arrived` is the round's, and 0 until then */
};

static inline const struct round *current_round(const struct mpi_transfer *transfer)
{
    return &transfer->base.request.route->rounds[transfer->round];
}

/* The table, but for new_transfer, which must give a struct mpi_transfer. */
struct transport mpi_transport(struct transfers *all);

#endif
