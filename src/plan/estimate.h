/* estimate.h: the memory and the traffic of a plan's ranks. Ranks that hold equally large pieces
 * of everything are worked out once. */
#ifndef APT_PLAN_ESTIMATE_H
#define APT_PLAN_ESTIMATE_H

#include "plan/memplan.h"
#include "plan/timing.h"
#include "plan/traffic.h"

/* What a CPU rank shares with the others of its node: once for messages, and once for each group
 * that makes collectives. */
enum { WINDOW_BYTES = 4 * MIB };

struct rank_estimate {
    int64_t peak_bytes; /* of the process, or on a GPU of the device: the next six together */
    int64_t parameter_bytes, gradient_bytes, state_bytes, activation_bytes;
    int64_t snapshot_bytes, overhead_bytes;
    struct rank_traffic traffic;
};

/* What the rank sends over the axes of that name. */
int64_t estimate_sent_over(const struct rank_estimate *rank, const struct axes *axes,
                           const char *name);

/* What the rank would copy to save in the background: in the host's memory, even on a GPU. */
int64_t estimate_snapshot_bytes(const struct plan *plan, struct rank_coords coords);
/* What the program, its libraries and their workspace take on a rank, beside the memory plan. */
int64_t estimate_overhead_bytes(const struct plan *plan, int mesh);

int64_t estimate_peak_bytes(const struct memplan *memplan);
/* The largest of any rank. */
int64_t estimate_largest_peak(const struct plan *plan);
/* Whether that is within the request's limit, if it has one. */
bool plan_fits(const struct plan *plan);
/* By rank. */
struct rank_estimate *estimate_ranks(struct arena *arena, const struct plan *plan);

/* What one rank sends for one run of a reshard. */
int64_t estimate_sent_bytes(const struct plan *plan, const struct node *reshard,
                            struct binding binding, int rank);

#endif
