/* transfer.h: routes in flight. Over MPI they move on only when polled; a GPU's data then passes
 * through pinned memory. Over NCCL they are only queued, and so is the wait for them. */
#ifndef APT_TRANSFER_TRANSFER_H
#define APT_TRANSFER_TRANSFER_H

#include "report/trace.h"
#include "transfer/lanes.h"

struct transfer;

/* Set the first four members, and zero the rest. */
struct transfers {
    struct arena *arena;
    struct comm *comm;
    const struct backend *backend;
    struct trace *trace;

    struct lanes *lanes;
    const char *why_no_nccl; /* if GPUs exchange through MPI */
    struct gpu_event *gpu_idle;
    double delay; /* seconds added to whatever MPI receives: APT_TRAIN_TRANSFER_DELAY */
    LIST(struct transfer *) pool;
    int moving;
};

/* Collective, and fails on all ranks or none. `moves` are all that will be made, on any rank. */
int transfers_open(struct transfers *all, const struct devices *devices, move_list moves,
                   struct binding largest, struct error *err);
void transfers_close(struct transfers *all);

struct transfer_request {
    const struct move *move;
    const struct route *route;
    void *buffers[ROUTE_BUFFERS];
    int tag;             /* and those after it, one for each round */
    const char *subject; /* names the value in messages */
    bool is_early;       /* ahead of its turn in the global order, which NCCL must wait for */
};

struct transfer *transfer_start(struct transfers *all, const struct transfer_request *request);
/* Call when an early transfer's turn has come. */
void transfer_take_turn(struct transfer *transfer);
/* Keeps all transfers moving until this one is complete. It may not be used again. */
void transfer_wait(struct transfers *all, struct transfer *transfer);
void transfers_poll(struct transfers *all);

/* Waits for the kernels queued so far, with the timeout on any transfer that holds them up. */
void transfers_await_kernels(struct transfers *all);
/* The same, once every transfer has been waited for. */
void transfers_finish(struct transfers *all);

#endif
