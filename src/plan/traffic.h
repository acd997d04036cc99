/* traffic.h: the bytes that each rank sends in a step, and the calls that it makes of MPI or NCCL.
 * Both are for full micro-batches. The experts' bytes are for an even routing. */
#ifndef APT_PLAN_TRAFFIC_H
#define APT_PLAN_TRAFFIC_H

#include "plan/plan.h"

struct rank_traffic {
    int64_t sent_bytes;          /* the next two together */
    int64_t sent_over[MAX_AXES]; /* by axis; what crosses several counts for the first */
    int64_t sent_between_meshes;
    int64_t calls; /* the sends, receives and collectives that it starts */
};

/* By rank. `firsts` has alike_ranks of each mesh. */
struct rank_traffic *traffic_count(struct arena *arena, const struct plan *plan,
                                   const int *const *firsts);

#endif
