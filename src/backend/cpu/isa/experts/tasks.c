/* tasks.c: guided self-scheduling, in which a task is at most a thread's share of what is left. */
#include "backend/cpu/isa/experts/tasks.h"

enum {
    LEAST_TASKS = 2,     /* for each thread */
    REPAYING_ROWS = 512, /* in a part of an expert, which packs the weights anew */
    /* Whole tiles of rows. It is also too much for gemm to choose another engine than for the
     * whole expert, which would make the bits depend on the threads. */
    LEAST_PART = 96,
};

static struct range rows_of(const struct dealer *d, int64_t expert)
{
    return range_overlap(rows_of_group(d->sorted, expert), d->rows);
}

bool ISA(is_worth_dealing)(const struct dealer *d)
{
    int64_t tasks = 0;

    for (int64_t expert = 0; expert < range_size(d->sorted->groups.held); expert++) {
        int64_t rows = range_size(rows_of(d, expert));

        tasks += rows > 0 && d->cut == CUT_ROWS ? MAX(rows / REPAYING_ROWS, 1) : rows > 0;
    }
    return tasks >= (int64_t)LEAST_TASKS * d->threads;
}

/* Of the next expert's rows or features, whichever are cut. */
static int64_t length_of(const struct dealer *d)
{
    return d->cut == CUT_ROWS ? range_size(rows_of(d, d->expert)) : d->features;
}

static int64_t next_part(const struct dealer *d)
{
    struct range rows = rows_of(d, d->expert);
    int64_t left = length_of(d) - d->dealt;

    assert(range_size(rows) > 0); /* deal passes over the others */

    int64_t later = (d->rows.end - rows.end) * length_of(d) / range_size(rows);
    int64_t part = round_up(ceil_div(left + later, d->threads), LEAST_PART);

    return left - part < LEAST_PART ? left : part;
}

static bool deal(struct dealer *d, struct task *task)
{
    int64_t held = range_size(d->sorted->groups.held);

    while (d->expert < held &&
           (range_size(rows_of(d, d->expert)) == 0 || d->dealt == length_of(d))) {
        d->expert++;
        d->dealt = 0;
    }
    if (d->expert == held)
        return false;

    *task = (struct task){
        .expert = d->expert, .rows = rows_of(d, d->expert), .features = {0, d->features}};

    struct range *cut = d->cut == CUT_ROWS ? &task->rows : &task->features;
    cut->begin += d->dealt;
    cut->end = cut->begin + next_part(d);
    d->dealt += range_size(*cut);
    return true;
}

bool ISA(deal_task)(struct dealer *dealer, struct task *task)
{
    bool is_dealt = false;

#pragma omp critical(experts_tasks)
    is_dealt = deal(dealer, task);
    return is_dealt;
}
