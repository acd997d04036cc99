/* traffic.h: the bytes that each rank sends in a step, and the calls that it makes of MPI or NCCL.
 * Both are for full micro-batches. Rows for experts count as if every peer got some. */
#ifndef APT_PLAN_TRAFFIC_H
#define APT_PLAN_TRAFFIC_H

#include "plan/plan.h"

struct rank_traffic {
    int64_t sent_bytes;          /* the next two together */
    int64_t sent_over[MAX_AXES]; /* by axis; what crosses several counts for the first */
    int64_t sent_between_meshes;
    int64_t calls; /* the sends, receives and collectives that it starts */
};

/* By rank. For each mesh, and each of its ranks by index, `models` has the index of the first that
 * holds equally large pieces of everything. */
struct rank_traffic *traffic_count(struct arena *arena, const struct plan *plan,
                                   const int *const *models);

#endif
