/* validate.c: a run's validations, each of which a request to stop may cut short. */
#include <math.h>

#include "base/clock.h"
#include "checkpoint/run_folder.h"
#include "job/exact_sums.h"
#include "report/completions.h"
#include "report/say.h"
#include "train/announce.h"
#include "train/loop/loop.h"
#include "train/train_scores.h"

static bool stop_is_due(void *owner)
{
    struct loop *l = owner;

    loop_sum_over_ranks(l, false, "go on with validation");
    return l->stop != STOP_NONE || l->read_failed;
}

/* No step is saved yet, so a STOP file and the time limit wait for the first. */
static bool signal_is_due(void *owner)
{
    struct loop *l = owner;
    int64_t highest = -comm_min(l->job->comm, -(int)stop_signalled(), "go on with validation");

    l->stop = (enum stop_reason)highest;
    return l->stop != STOP_NONE;
}

/* The run is worth more than its texts, so a failure is a warning. */
static void keep_completions(const struct training *t)
{
    setting_list prompts = t->job.config->eval.prompts;
    struct error err;

    if (comm_rank(t->job.comm) == 0 && prompts.count > 0 &&
        completions_append(t->folder.path, t->progress.step, prompts, t->completer.texts, &err) !=
            0)
        say(t->job.comm, "warning: %s", err.message);
}

/* Fills in the row's validation, unless that is cut short. */
static int score(struct loop *l, bool (*is_due)(void *), struct step_metrics *row,
                 struct error *err)
{
    struct job *job = l->job;
    struct validation_request request = {.selections = l->selections, .interruption = {is_due, l}};
    struct validation found;
    struct error told_later;
    double began = clock_seconds();

    job->trace.paused = true;
    row->validated = validation_run(job, request, &found) &&
                     completer_run(&l->training->completer, job, request.interruption);
    job->trace.paused = false;
    trace_add(&job->trace,
              (struct trace_span){.activity = ACTIVITY_VALIDATION, .name = "", .start = began});
    if (!row->validated) {
        const char *when = arena_printf(job->arena, "in the validation at step %" PRId64,
                                        l->training->progress.step);

        l->read_failed = feed_check(job, &told_later) != 0;
        return exact_sums_check(job, when, err);
    }
    row->valid_loss = found.whole.loss;
    row->valid_metrics = found.whole.metrics;
    EACH (set, found.named)
        row->valid_sets.at[row->valid_sets.count++] = (struct metric){set.name, set.loss};
    keep_completions(l->training);
    return 0;
}

int loop_validate_start(struct loop *l, struct error *err)
{
    struct training *t = l->training;
    struct step_metrics row = {0};

    if (t->scores_start)
        TRY(score(l, signal_is_due, &row, err));
    if (!row.validated)
        return 0;
    l->start_loss = row.valid_loss;
    l->start_sets = row.valid_sets;
    t->progress.has_start_loss = isfinite(l->start_loss);
    t->progress.start_loss = t->progress.has_start_loss ? l->start_loss : 0;
    say(l->job->comm, "before training: valid %.4f", l->start_loss);
    announce_validation(t, row.valid_sets);
    return 0;
}

int loop_validate(struct loop *l, struct step_metrics *row, struct error *err)
{
    TRY(score(l, stop_is_due, row, err));
    l->training->progress.validation_due = !row->validated;
    if (row->validated)
        scores_add(l->training, row->valid_loss);
    return 0;
}

/* The step is saved already, but for what its validation found. */
static int record_validation(struct training *t, const struct step_metrics *row, struct error *err)
{
    const char *folder = checkpoint_path(t->job.arena, t->folder.path, t->progress.step);
    struct manifest manifest;
    bool too_new;

    TRY(metrics_add_validation(&t->metrics, row, err));
    TRY(metrics_sync(&t->metrics, err));
    TRY(manifest_read(t->job.arena, folder, &manifest, &too_new, err));

    double loss_scale = manifest.progress.loss_scale; /* this job may have another precision */
    manifest.progress = t->progress;
    manifest.progress.loss_scale = loss_scale;
    TRY(manifest_write(folder, &manifest, err));
    scores_link_best(t);
    return 0;
}

int loop_validate_due(struct loop *l, struct error *err)
{
    struct training *t = l->training;
    struct comm *comm = l->job->comm;
    struct step_metrics row = {.step = t->progress.step};
    int status = 0;

    t->progress.validation_due &= l->job->dataset.valid.count > 0;
    if (!t->progress.validation_due)
        return 0;
    comm_set_step(comm, row.step);
    TRY(loop_validate(l, &row, err));
    if (!row.validated)
        return 0;
    say(comm, "step %" PRId64 "/%" PRId64 "  valid %.4f", row.step, t->control.steps,
        row.valid_loss);
    announce_validation(t, row.valid_sets);
    if (comm_rank(comm) == 0)
        status = record_validation(t, &row, err);
    return comm_agree(comm, status, err, "finish validation");
}
