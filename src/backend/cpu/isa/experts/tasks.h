/* tasks.h: deals the experts' rows out to threads that each work alone.
 *
 * A task is a whole expert for as long as plenty is left, so that its weights are packed once. The
 * last are parts of one, ever smaller, so that the threads finish together. */
#ifndef APT_BACKEND_CPU_ISA_EXPERTS_TASKS_H
#define APT_BACKEND_CPU_ISA_EXPERTS_TASKS_H

#include "backend/cpu/isa/experts/rows.h"

/* What a task may have a part of. A weight's gradient sums over rows, so it keeps those whole. */
enum cut { CUT_ROWS, CUT_FEATURES };

struct task {
    int64_t expert; /* among those held */
    struct range rows, features;
};

/* The caller sets all but the last two. A single thread gets only whole experts. */
struct dealer {
    const struct sorted_picks *sorted;
    struct range rows;
    int64_t features; /* of a hidden row */
    enum cut cut;
    int threads;
    int64_t expert, dealt; /* the next task's, and how much of that is gone */
};

/* Whether each thread would get several tasks that repay their packing. */
bool ISA(is_worth_dealing)(const struct dealer *dealer);
/* False after the last. Any thread may call it. No task is without rows. */
bool ISA(deal_task)(struct dealer *dealer, struct task *task);

#endif
