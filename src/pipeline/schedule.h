/*
 * schedule.h: a pipeline schedule as data: for each mesh, a list of actions.
 *
 * Ensures: every stage sees its micro-batches in rising order, for each kind of action, which is
 *          why all schedules give the same bits.
 */
#ifndef APT_PIPELINE_SCHEDULE_H
#define APT_PIPELINE_SCHEDULE_H

#include "parallel/layout.h"

enum action_kind {
    ACTION_PROLOGUE,
    ACTION_FORWARD,
    ACTION_BACKWARD, /* with the weight gradients, unless the schedule defers them */
    ACTION_WEIGHT,
    ACTION_EPILOGUE,
    ACTION_UPDATE, /* in no schedule: it follows them all, once the ranks know the norm */
    ACTION_KINDS,
};

struct action {
    enum action_kind kind;
    int stage, micro;
    int start, end; /* ticks, when F, B and W take one each and transfers are free */
};

typedef LIST(struct action) action_list;

struct schedule {
    const struct layout *layout;
    bool forward_only;
    action_list *actions; /* by mesh */
};

const char *schedule_name(enum schedule_kind kind);
const char *action_name(enum action_kind kind);

/* About how many micro-batches the mesh holds at most, each counted over all its chunks. */
double schedule_in_flight(const struct layout *layout, int mesh);

/* The actions of a step, without ticks. */
struct schedule schedule_generate(struct arena *arena, const struct layout *layout,
                                  bool forward_only);

/* Checks that each action comes once, on its mesh and in order, and that none waits for ever.
 * On success every action has its ticks. */
int schedule_verify(struct schedule *schedule, struct error *err);

#endif
