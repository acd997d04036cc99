/* lanes.h: transfers over NCCL. Each mesh axis, and each direction between two meshes, has a lane:
 * a group of ranks with a queue of its own, so that one kind of traffic never waits for another.
 *
 * All ranks must launch their transfers in one global order. Then nothing deadlocks, even if the
 * GPU or a blocking call runs them one at a time. */
#ifndef APT_TRANSFER_LANES_H
#define APT_TRANSFER_LANES_H

#include "comm/comm.h"
#include "host/devices.h"
#include "transfer/packing.h"

struct lanes;
struct lane;

typedef LIST(struct move) move_list;

/* Collective, for the ranks on a CPU too. `moves` are all that will be made, on any rank. *lanes is
 * NULL if this rank has none; then, if GPUs could have had them, *why_not says why they do not. */
int lanes_open(struct arena *arena, struct comm *comm, const struct backend *backend,
               const struct devices *devices, move_list moves, struct binding largest,
               struct lanes **lanes, const char **why_not, struct error *err);
void lanes_close(struct lanes *lanes);

/* NULL if the move goes through MPI. `lanes` may be NULL. */
struct lane *lanes_find(struct lanes *lanes, const struct move *move);

/* Queues the whole route to run after `ready`, and gives the mark of its end. */
struct gpu_event *lane_launch(struct lane *lane, const struct route *route,
                              void *const buffers[ROUTE_BUFFERS], struct gpu_event *ready,
                              const char *subject);

/* Call while waiting for the GPU. Ends the job if a transfer has failed or timed out. */
void lanes_watch(struct lanes *all);
/* Call when all that was launched is complete. */
void lanes_rest(struct lanes *all);

#endif
