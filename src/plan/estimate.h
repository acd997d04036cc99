/* estimate.h: what a plan will take: memory and traffic for each rank, and the time of a step. */
#ifndef APT_PLAN_ESTIMATE_H
#define APT_PLAN_ESTIMATE_H

#include "plan/memplan.h"

struct rank_estimate {
    int64_t peak_bytes; /* of the whole process */
    int64_t parameter_bytes, gradient_bytes, state_bytes, activation_bytes;
    int64_t sent_bytes; /* in a step */
};

struct time_estimate {
    double seconds, bubble;
    struct simulation simulation; /* without the update */
};

int64_t estimate_peak_bytes(const struct memplan *memplan);
/* The largest of any rank. */
int64_t estimate_largest_peak(const struct plan *plan);
/* By rank. */
struct rank_estimate *estimate_ranks(struct arena *arena, const struct plan *plan);

/* What one rank sends for one run of a reshard. */
int64_t estimate_sent_bytes(const struct plan *plan, const struct node *reshard,
                            struct binding binding, int rank);

int estimate_time(struct arena *arena, const struct plan *plan, struct time_estimate *estimate,
                  struct error *err);

#endif
