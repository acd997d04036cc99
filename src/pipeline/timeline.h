/*
 * timeline.h: a schedule with its links' starts and finishes: all that a mesh does in a step.
 *
 * Requires: a verified schedule.
 * Ensures:  from any mesh to any other, both start their links in the same order, and every
 *           finish comes after the peer's start in one global order. So nothing deadlocks, even
 *           with no buffering and no tags, given one ordered channel each way.
 * Method:   the sender starts a link at the tick when its value is made. The receiver starts it
 *           before the action that it is then busy with, so that the transfer runs behind that
 *           action, and finishes it just before the reader. The sender finishes it only once the
 *           reader is due to have begun, so that it seldom waits.
 */
#ifndef APT_PIPELINE_TIMELINE_H
#define APT_PIPELINE_TIMELINE_H

#include "pipeline/program.h"

enum event_kind { EVENT_START, EVENT_FINISH, EVENT_RUN }; /* their order within a tick */

struct event {
    enum event_kind kind;
    int unit; /* a link, or for EVENT_RUN a program */
    int micro;
    int tick;
    int made; /* for a link: the tick when its value is made, which orders equal ticks */
};

typedef LIST(struct event) event_list;

/* The one global order, as for qsort. */
int event_compare(const struct event *a, const struct event *b);

struct timeline {
    const struct layout *layout;
    const struct programs *programs;
    event_list *events; /* by mesh */
};

struct timeline timeline_build(struct arena *arena, const struct schedule *schedule,
                               const struct programs *programs);

/* Seconds, by program and micro-batch, and by link. NULL means that they are free. */
struct unit_costs {
    const double *programs, *links;
};

struct span {
    double start, end;
};

struct simulation {
    double seconds;
    double *busy;        /* by mesh */
    struct span **spans; /* by mesh and event */
};

/* Plays the timeline with transfers that need both ends. Fails if it deadlocks, or if two meshes
 * disagree on the order of their links, so it is the verifier too. */
int timeline_simulate(struct arena *arena, const struct timeline *timeline, struct unit_costs costs,
                      struct simulation *simulation, struct error *err);

#endif
