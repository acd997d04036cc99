/* train.h: a training run: its set-up, which may be refused, and its loop. Both are collective. */
#ifndef APT_TRAIN_TRAIN_H
#define APT_TRAIN_TRAIN_H

#include "base/clock.h"
#include "checkpoint/run_claim.h"
#include "eval/completer.h"
#include "host/stop.h"
#include "job/job.h"
#include "report/metrics.h"
#include "train/control.h"

/* The caller sets `job` as job.h says, and the members up to `launched`. */
struct training {
    struct job job;
    const char *run;  /* the run folder, as messages name it */
    const char *from; /* the checkpoint or run folder to branch from, or NULL */
    const char *base; /* --base, or NULL */
    int64_t stop_at;  /* 0 for none */
    bool amend, fresh;
    double launched; /* the clock when the process began */

    struct control control;
    bool branches; /* this job starts from the parent's checkpoint, and the folder has none */
    struct parent_checkpoint parent;
    LIST(int64_t) traced_steps;
    text_table identity;       /* rank 0's */
    amendment_list amendments; /* rank 0's */
    struct load_origin origin; /* rank 0's */
    attachment_list attachments;
    struct progress progress;
    bool scores_start; /* it has loaded weights, which it validates before its first step */
    double last_loss;  /* of this launch's validations; NaN before the first */
    struct completer completer;
    struct metrics metrics;  /* rank 0's */
    struct run_claim folder; /* all writing goes through its path */
};

/* Of this launch. */
static inline int64_t training_last_step(const struct training *t)
{
    return t->stop_at ? MIN(t->stop_at, t->control.steps) : t->control.steps;
}

/* Whether train.time_limit leaves too little for work of so many seconds, twice over, and for the
 * ranks to exit. */
static inline bool training_lacks_time(const struct training *t, double seconds)
{
    double limit = t->job.config->train.time_limit, reserve = 2 * seconds + MIN(limit / 10, 10);

    return limit > 0 && clock_seconds() - t->launched + reserve > limit;
}

/* Checks all that can be checked, then claims the run folder and resumes or starts the weights. */
int training_prepare(struct training *training, struct error *err);
/* Runs until the last step, --stop-at, or a request to stop. */
int training_run(struct training *training, enum stop_reason *reason, struct error *err);
void training_close(struct training *training);

#endif
