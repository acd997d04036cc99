/* transfer.h: routes in flight. They move on only when polled, as MPI does. */
#ifndef APT_RUNTIME_TRANSFER_H
#define APT_RUNTIME_TRANSFER_H

#include "backend/backend.h"
#include "comm/comm.h"
#include "parallel/route.h"
#include "report/trace.h"

struct transfer;

struct transfers {
    struct arena *arena;
    struct comm *comm;
    const struct backend *backend;
    struct trace *trace;
    double delay; /* seconds added to whatever is received: APT_TRAIN_TRANSFER_DELAY */
    LIST(struct transfer *) pool;
    int moving;
};

/* Uses the tags from `tag` on, one for each round. `subject` names the value in messages. */
struct transfer *transfer_start(struct transfers *transfers, const struct route *route,
                                void *const buffers[ROUTE_BUFFERS], int tag, const char *subject);
/* Keeps all transfers moving until this one is complete. It may not be used again. */
void transfer_wait(struct transfers *transfers, struct transfer *transfer);
void transfers_poll(struct transfers *transfers);

#endif
