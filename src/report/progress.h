/* progress.h: what a person reads on standard error while a job runs. */
#ifndef APT_REPORT_PROGRESS_H
#define APT_REPORT_PROGRESS_H

#include "comm/comm.h"
#include "console/console.h"
#include "report/metrics.h"

/* The caller sets last_step, unit and ideal_rate. */
struct progress_meter {
    int64_t last_step;
    const char *unit;  /* "tokens" or "samples" */
    double ideal_rate; /* units a second at the devices' peak; 0 if that is unknown */
    struct bar bar;
    int64_t taken;
    double steps, seconds, units; /* sums in which older steps count ever less */
};

/* The first and last steps and validated ones get a line, as all do with --verbose. The others move
 * a terminal's bar, or get a line in a log ever more seldom. */
void progress_report(const struct comm *comm, struct progress_meter *meter,
                     const struct step_metrics *row, bool is_final);

#endif
