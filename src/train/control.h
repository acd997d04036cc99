/*
 * control.h: how many steps a run has, and what sets some of them apart.
 *
 * All follows from the settings, the data's sizes and a checkpoint's counts, so `plan` knows it
 * too, and a run that resumes comes to the same steps. Nothing here is collective.
 */
#ifndef APT_TRAIN_CONTROL_H
#define APT_TRAIN_CONTROL_H

#include "checkpoint/manifest.h"
#include "data/dataset.h"

/* The caller sets all but `steps`. */
struct control {
    struct arena *arena;
    const struct config *config;
    const struct dataset *dataset;
    const struct manifest *saved; /* that the run goes on from, or NULL */
    int64_t steps; /* of the whole run; 0 if there is no budget, or only unread data could tell */
};

/* budget.c */

/* Sets `steps` from train.steps, train.epochs or train.tokens. */
int budget_settle(struct control *control, struct error *err);
/* What train.tokens is charged: before this job's first step, and for one step. */
int64_t budget_spent(const struct control *control);
int64_t budget_step_tokens(const struct control *control, int64_t step);
/* The last step of that many passes over the data, if those after `done` have that batch. It may be
 * past the limit on steps. */
double budget_epoch_steps(const struct dataset *dataset, double epochs, int64_t batch,
                          struct progress done);
/* Of the whole run, whose earlier steps may have had another batch. */
int64_t budget_samples(const struct control *control);

/* control.c */

/* Refuses keys for a validation that has no data. */
int control_check_validation(const struct config *config, struct error *err);
/* Refuses a phase or a skipped step that comes after the run's end. `notices` gets whole lines. */
int control_check(const struct control *control, name_list *notices, struct error *err);
bool control_skips(const struct control *control, int64_t step);
/* Whether the interval ends with the step just taken. The clock is not looked at. */
bool control_is_due(const struct control *control, struct interval every,
                    const struct progress *progress);
/* Lines for a summary, on those of these keys that are in use. */
text_table control_describe(const struct control *control);

/* control_changes.c: both need `saved`. */

/* Refuses a phase or a skipped step that is new, and that the checkpoint is already past. */
int control_check_past(const struct control *control, struct error *err);
/* "from 0.0002 at step 1200 to 0.001 at step 1201", if the schedule has moved; else NULL. */
const char *control_rate_jump(const struct control *control);

#endif
