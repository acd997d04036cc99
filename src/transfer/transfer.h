/* transfer.h: routes in flight. Each goes by the first of the rank's transports that carries it;
 * transport.h lists them. */
#ifndef APT_TRANSFER_TRANSFER_H
#define APT_TRANSFER_TRANSFER_H

#include "backend/backend.h"
#include "host/devices.h"
#include "parallel/collectives/bucket.h"
#include "report/trace.h"

struct transfer;

/* It may not move once it is open. */
struct transfers {
    struct arena *arena;
    struct comm *comm;
    const struct backend *backend;
    struct trace *trace;

    /* These start as zeros. */
    LIST(struct transport *) transports; /* the fastest first */
    const char *why_no_nccl;             /* if GPUs exchange through MPI */
    struct watchdog *for_kernels;        /* on a GPU without NCCL, whose peers would notice */
    double delay; /* seconds added to whatever MPI receives: APT_TRAIN_TRANSFER_DELAY */
    int moving;   /* transfers that get no further unless they are polled */
};

/* Collective, and fails on all ranks or none. `buckets` are all that will be sent, on any rank. */
int transfers_open(struct transfers *all, const struct devices *devices, bucket_list buckets,
                   struct binding largest, struct error *err);
void transfers_close(struct transfers *all);
/* The library under the rank's fastest transport: "NCCL" or "MPI". */
const char *transfers_library(const struct transfers *all);

/* What is worked out once for a bucket. Its sender keeps it, and it starts as zeros. */
struct bucket_memo {
    const struct known_route *routes;
    struct counted_route *counted;
    const char *description; /* for a timeout's message */
};

struct transfer_request {
    const struct bucket *bucket;
    struct bucket_memo *memo;
    struct binding binding;
    /* These two need not outlive transfer_start. */
    const struct tensor_buffers *buffers; /* for each move, with the staging in the first */
    const int32_t *row_counts;            /* if the move is counted; in the host's memory */

    int tag;             /* and those after it, one for each round */
    const char *subject; /* names the first value, in messages and traces */
    bool is_early;       /* ahead of its turn in the order that all ranks keep */
};

struct transfer *transfer_start(struct transfers *all, const struct transfer_request *request);
/* Call when an early transfer's turn has come. */
void transfer_take_turn(struct transfer *transfer);
/* Kernels that are launched after this see the result. The transfer may not be used again. */
void transfer_wait(struct transfers *all, struct transfer *transfer);
void transfers_poll(struct transfers *all);

/* Until it is called with NULL, the timeout covers the host's wait for the GPU to do that. */
void transfers_expect_gpu(struct transfers *all, const char *deed);
/* Waits for the kernels launched so far, with the timeout on any transfer that holds them up. */
void transfers_await_kernels(struct transfers *all);
/* The same, once every transfer has been waited for. */
void transfers_finish(struct transfers *all);

#endif
