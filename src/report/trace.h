/* trace.h: where the time goes: totals for the whole run, and every span of a chosen step. */
#ifndef APT_REPORT_TRACE_H
#define APT_REPORT_TRACE_H

#include <jansson.h>

#include "comm/comm.h"

enum activity {
    ACTIVITY_COMPUTE,
    ACTIVITY_COMMUNICATION, /* starting transfers, and waiting within a stage */
    ACTIVITY_BUBBLE,        /* waiting for another stage */
    ACTIVITY_OPTIMIZER,
    ACTIVITY_DATA,
    ACTIVITY_VALIDATION,
    ACTIVITY_CHECKPOINTS,
    ACTIVITIES,
    /* These overlap the others, so they are drawn and not counted. */
    ACTIVITY_ACTION,
    ACTIVITY_TRANSFER,
};

struct trace_span {
    enum activity activity;
    const char *name, *subject; /* "linear" and "block.0.mlp.up"; subject may be NULL */
    double start, end;
    int stage, micro; /* for an action */
};

/* A zeroed trace counts and does not record. */
struct trace {
    double seconds[ACTIVITIES];
    int64_t steps; /* that this launch has begun */
    bool paused;   /* within a span that is counted as a whole */
    bool recording;
    bool outline_only; /* it records no more than trace_outline needs */
    double origin;
    struct arena arena;
    LIST(struct trace_span) spans;
};

/* Ends the span now, and gives that time. */
double trace_add(struct trace *trace, struct trace_span span);

/* Collective. */
void trace_start(struct trace *trace, struct comm *comm);
/* Forgets the spans. */
void trace_stop(struct trace *trace);

/* Collective, and stops. The file is in Chrome's trace format, with a process for each rank. */
int trace_write(struct trace *trace, struct comm *comm, const char *folder, const char *name,
                struct error *err);
/* Collective. That rank's actions and update, as [name, stage, micro-batch, start, end] in
 * milliseconds. Rank 0 gets the new array, and the others NULL. */
json_t *trace_outline(const struct trace *trace, struct comm *comm, int rank);

/* Collective. Says how the mean rank spent its time. */
void trace_summarise(const struct trace *trace, struct comm *comm);

#endif
