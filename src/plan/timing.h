/* timing.h: the time of a plan's programs, links and whole step, on the described machine. */
#ifndef APT_PLAN_TIMING_H
#define APT_PLAN_TIMING_H

#include "plan/plan.h"

struct time_estimate {
    double seconds, bubble;
    double tokens_per_second;     /* samples, if the data has no tokens */
    double forward_seconds;       /* of a batch that is only scored; 0 unless it has pairs */
    struct simulation simulation; /* without the update */
};

int estimate_time(struct arena *arena, const struct plan *plan, struct time_estimate *estimate,
                  struct error *err);

struct site site_of(const struct mesh *mesh, const struct machine *machine);

/* Seconds by phase. */
typedef double phase_seconds[PHASES];

/* Adds the time of every program, in a step of one micro-batch, to its layers, by index. */
void timing_by_layer(const struct plan *plan, phase_seconds *layers);
/* For the mesh's first rank. */
double timing_of_update(const struct plan *plan, int mesh);

#endif
