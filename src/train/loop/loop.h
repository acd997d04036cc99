/* loop.h: the state of the training loop, which its three files share. All is collective. */
#ifndef APT_TRAIN_LOOP_LOOP_H
#define APT_TRAIN_LOOP_LOOP_H

#include "eval/validation.h"
#include "save/saver.h"
#include "train/train.h"

/* Summed over the ranks, so a flag counts the ranks that raise it. */
struct step_sums {
    double stop[STOP_REASONS];
    double save_is_due, save_is_at_work;
    double read_failed;
    double squares[]; /* by parameter; after them, the slots of the outputs' totals */
};

enum { STEP_SUMS_DOUBLES = sizeof(struct step_sums) / sizeof(double) };

struct loop {
    struct training *training;
    struct job *job;
    struct saver saver;
    struct step_sums *sums;
    const struct set_selection *selections;
    const char *stop_file; /* rank 0's */
    enum stop_reason stop; /* the request that the ranks have agreed on */
    bool read_failed;      /* on any rank */
    bool has_stepped;
    bool has_told_of_replacement;
    int64_t saved_step;
    double start_loss;            /* of the loaded weights, for the first step's row */
    struct set_losses start_sets; /* until the first step has taken them */
    double last_saved;            /* clock time */
    double longest_step;          /* seconds */
};

/* loop.c */

/* Sums the requests to stop or save, and at the end of a step also the squares and the outputs. */
void loop_sum_over_ranks(struct loop *l, bool ends_step, const char *what);

/* step.c */

/* If a read fails, the step is not taken, and there is no row. */
int loop_take_step(struct loop *l, struct step_metrics *row, struct error *err);

/* validate.c */

/* After the row's step. A stop leaves the validation due, for the job that resumes the run. */
int loop_validate(struct loop *l, struct step_metrics *row, struct error *err);
/* Before a job's first step: of the weights that it loaded, and one that was left due. Each does
 * nothing if there is no such validation. */
int loop_validate_start(struct loop *l, struct error *err);
int loop_validate_due(struct loop *l, struct error *err);

#endif
