/* progress.h: what a person reads on standard error while a job runs. */
#ifndef APT_REPORT_PROGRESS_H
#define APT_REPORT_PROGRESS_H

#include "comm/comm.h"
#include "report/metrics.h"

/* Prints a line, on rank 0 only. */
void say(const struct comm *comm, const char *format, ...) PRINTF_LIKE(2, 3);

/* Start it with the last step and the unit alone. */
struct progress_meter {
    int64_t last_step;
    const char *unit;        /* "tokens" or "samples" */
    double started, printed; /* clock times */
    int64_t steps;           /* since the last line, and their sums */
    double seconds, units;
};

/* Prints the first and last steps, validated ones, and others ever more seldom. The rate is the
 * mean since the line before. */
void progress_report(const struct comm *comm, struct progress_meter *meter,
                     const struct step_metrics *row, bool is_final);

#endif
