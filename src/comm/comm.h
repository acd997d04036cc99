/* comm.h: the job's ranks. Started without a launcher, the job is one rank and MPI is not used.
 *
 * No call waits longer than the timeout. When it passes, the rank says what it was waiting for
 * and ends the whole job, since no peer can be counted on to take part in anything else. */
#ifndef APT_COMM_COMM_H
#define APT_COMM_COMM_H

#include "base/arena.h"
#include "base/box.h"
#include "base/error.h"

struct comm;

struct comm *comm_open(struct arena *arena);
/* This process as a job of its own, whatever launched it. It needs no closing. */
struct comm *comm_alone(struct arena *arena);
void comm_close(struct comm *comm);
/* Prints the message, and ends every rank with status 1. */
_Noreturn void comm_abort(struct comm *comm, const char *format, ...) PRINTF_LIKE(2, 3);

int comm_rank(const struct comm *comm);
int comm_size(const struct comm *comm);
int comm_node_rank(const struct comm *comm);
int comm_node_size(const struct comm *comm);

void comm_set_timeout(struct comm *comm, double seconds);
double comm_timeout(const struct comm *comm);
/* For messages; 0 before training. */
void comm_set_step(struct comm *comm, int64_t step);

/* Collectives over all ranks, in place. `what` completes "waiting for the other ranks to". */
void comm_sum(struct comm *comm, double *values, int count, const char *what);
int64_t comm_min(struct comm *comm, int64_t value, const char *what);
/* Modulo 2^64. */
void comm_sum_checksums(struct comm *comm, uint64_t *values, int count, const char *what);
void comm_broadcast(struct comm *comm, void *data, int bytes, int root, const char *what);
/* Each rank's `bytes` bytes, in rank order, on every rank. */
void comm_gather(struct comm *comm, const void *own, int bytes, void *all, const char *what);
/* Over the ranks of this node. */
void comm_node_sum(struct comm *comm, int *values, int count, const char *what);

/* Fails on every rank, with the lowest failing rank's error, if status is not 0 on any. */
int comm_agree(struct comm *comm, int status, struct error *err, const char *what);

/* The lowest rank whose text is not rank 0's, or 0. */
int comm_first_differing(struct comm *comm, const char *text, const char *what);

/* A box of a row-major array, which need not be one run. */
struct strided {
    void *array_start;
    const struct box *array, *box;
    int64_t element_size;
};

/* Sends and receives that are in flight together. Between two ranks, those with one tag match in
 * order. With APT_TRAIN_UNBUFFERED set, a send completes only when its receive has begun. */
struct exchange;

struct exchange *exchange_new(struct arena *arena, const struct comm *comm);
void exchange_send(struct exchange *exchange, int peer, int tag, struct strided data);
void exchange_receive(struct exchange *exchange, int peer, int tag, struct strided data);
/* The peer may send less, which then fills the start of the box. On completion, *is_short tells. */
void exchange_receive_up_to(struct exchange *exchange, int peer, int tag, struct strided data,
                            bool *is_short);

enum { WHOLE_GROUP = -1 };

/* True once all are complete, which empties the exchange. Else *peer is one that is awaited, or
 * WHOLE_GROUP. */
bool exchange_test(struct exchange *exchange, int *peer);

/* Some of the ranks, as MPI's communicator. Its members start their collectives in one order. */
struct comm_group;

/* Collective over those ranks, which become members in that order. It has no deadline. */
struct comm_group *comm_group_open(struct comm *comm, const int *ranks, int count);
void comm_group_close(struct comm_group *group);
void comm_group_sum(struct comm_group *group, int *values, int count, const char *what);

/* A share for each member. The lists must last until the exchange is complete. */
struct member_shares {
    void *start;
    const int *starts, *counts; /* in units */
    int64_t unit_bytes;
};

/* Each adds one of MPI's collectives to the exchange. The all-gather works in place. */
void exchange_all_gather(struct exchange *exchange, struct comm_group *group,
                         struct member_shares shares);
void exchange_all_to_all(struct exchange *exchange, struct comm_group *group,
                         struct member_shares sent, struct member_shares received);
void exchange_sum_floats(struct exchange *exchange, struct comm_group *group, const void *addends,
                         void *sums, int count);
/* Complete once all members have started it. One at a time for each group. */
void exchange_meet(struct exchange *exchange, struct comm_group *group);

enum { COMM_TAGS = 32767 }; /* the least that MPI promises */

/* Call in every round of a polling loop that began at `since`. False once the timeout is over. */
bool comm_keep_waiting(const struct comm *comm, double since);
const char *comm_timeout_message(struct arena *arena, const struct comm *comm, const char *awaited);
_Noreturn void comm_timed_out(struct comm *comm, const char *awaited);

#endif
