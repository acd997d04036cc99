/* loop.c: the order of steps, validations and saves. One reduction for each step carries the norm,
 * the outputs and every rank's requests, so that all ranks skip, save and stop together. */
#include "train/loop/loop.h"

#include <unistd.h>

#include "base/clock.h"
#include "checkpoint/run_folder.h"
#include "os/file.h"
#include "report/progress.h"
#include "report/say.h"
#include "train/announce.h"
#include "train/record.h"
#include "train/run_watch.h"
#include "train/train_mix.h"
#include "train/train_scores.h"

/* For another step and a save. A job takes one step whatever the limit, so that a run that is
 * queued again and again does advance. */
static bool time_is_up(const struct loop *l)
{
    double save = l->saver.longest_seconds > 0
                      ? l->saver.longest_seconds
                      : (double)l->job->memplan->total_bytes / (100.0 * MIB);

    return l->has_stepped && training_lacks_time(l->training, l->longest_step + save);
}

void loop_sum_over_ranks(struct loop *l, bool ends_step, const char *what)
{
    struct step_sums *sums = l->sums;
    struct totals *totals = &l->job->totals;
    int squares = ends_step ? l->job->plan->graph->parameters.count : 0;
    int slots = ends_step ? totals->slot_count : 0;
    double interval = l->job->config->checkpoint.every.seconds;

    *sums = (struct step_sums){.save_is_at_work = saver_is_working(&l->saver),
                               .read_failed = l->job->read_failed};
    sums->stop[stop_signalled()] = 1;
    if (comm_rank(l->job->comm) == 0) {
        sums->stop[STOP_TIME_LIMIT] = time_is_up(l);
        sums->stop[STOP_FILE] = path_exists(l->stop_file);
        sums->stop[STOP_FOLDER_LOST] = run_watch_is_lost(l->training);
        sums->save_is_due = interval > 0 && clock_seconds() - l->last_saved >= interval;
    }
    memcpy(sums->squares + squares, totals->slots, (size_t)slots * sizeof(double));
    comm_sum(l->job->comm, (double *)sums, STEP_SUMS_DOUBLES + squares + slots, what);
    memcpy(totals->slots, sums->squares + squares, (size_t)slots * sizeof(double));
    l->read_failed = sums->read_failed > 0;
    for (enum stop_reason reason = l->stop; reason < STOP_REASONS; reason++)
        if (sums->stop[reason] > 0)
            l->stop = reason; /* a person's request outranks a scheduler's */
}

static void warn_of_replaced_data(struct loop *l)
{
    const char *path =
        comm_rank(l->job->comm) == 0 && !l->has_told_of_replacement && !l->read_failed
            ? dataset_first_replaced(&l->job->dataset)
            : NULL;

    if (!path)
        return;
    say(l->job->comm,
        "warning: %s has been replaced or removed; the steps so far used the old data, so "
        "resuming needs the old file, or --amend",
        path);
    l->has_told_of_replacement = true;
}

static int save(struct loop *l, bool is_last, struct error *err)
{
    struct training *t = l->training;
    struct manifest state = {.progress = t->progress,
                             .mix = l->job->dataset.mix,
                             .origin = t->origin,
                             .parent = t->parent,
                             .steps = t->control.steps,
                             .identity = t->identity,
                             .attachments = t->attachments,
                             .amendments = t->amendments};
    double began = clock_seconds();
    int status = comm_rank(l->job->comm) == 0 ? run_watch_sync_metrics(t, err) : 0;

    TRY(comm_agree(l->job->comm, status, err, "start a checkpoint"));
    warn_of_replaced_data(l);
    TRY(saver_start(&l->saver, &state, is_last, err));
    l->saved_step = t->progress.step;
    l->last_saved = trace_add(
        &l->job->trace,
        (struct trace_span){.activity = ACTIVITY_CHECKPOINTS, .name = "", .start = began});
    return 0;
}

static int finish_step(struct loop *l, struct progress_meter *meter, struct step_metrics *row,
                       struct error *err)
{
    struct training *t = l->training;
    const struct config *config = l->job->config;
    struct comm *comm = l->job->comm;

    if (l->job->dataset.valid.count &&
        (row->step == t->control.steps ||
         control_is_due(&t->control, config->eval.every, &t->progress)))
        TRY(loop_validate(l, row, err));

    bool is_last =
        training_is_done(t) || row->step == t->stop_at || l->stop != STOP_NONE || l->read_failed;
    if (comm_rank(comm) == 0 && metrics_append(&t->metrics, row, err) != 0 &&
        !run_claim_loss(&t->folder))
        comm_abort(comm, "%s", err->message);
    progress_report(comm, meter, row, is_last);
    if (row->validated)
        announce_validation(t, row->valid_sets);
    if (config->checkpoint.keep == KEEP_NONE)
        return 0;
    if (is_last || l->sums->save_is_due > 0 || t->progress.best_step == row->step ||
        control_is_due(&t->control, config->checkpoint.every, &t->progress))
        return save(l, is_last, err);
    return l->sums->save_is_at_work > 0 ? 0 : saver_advance(&l->saver, err);
}

/* Always fails, with the reason. The steps before the one that could not be read are sound. */
static int stop_for_data(struct loop *l, struct error *err)
{
    const struct training *t = l->training;
    int64_t step = t->progress.step;
    struct error failure;

    feed_check(l->job, &failure);
    if (step == 0 || l->job->config->checkpoint.keep == KEEP_NONE) {
        *err = failure;
        return -1;
    }
    if ((step > l->saved_step ? save(l, true, err) : saver_finish(&l->saver, err)) != 0) {
        say(l->job->comm, "warning: %s", failure.message);
        return -1;
    }
    return FAIL(err, NOWHERE,
                "%s; stopped after step %" PRId64 ", which is saved in %s. Run it again with the "
                "old data, or with --amend for new data",
                failure.message, step, checkpoint_path(l->job->arena, t->run, step));
}

static int take_steps(struct loop *l, struct error *err)
{
    struct training *t = l->training;
    int64_t last = training_last_step(t);
    struct progress_meter meter = announce_meter(t);

    TRY(loop_validate_start(l, err));
    TRY(loop_validate_due(l, err));
    while (t->progress.step < last && !scores_exhaust_patience(t) && l->stop == STOP_NONE &&
           !l->read_failed) {
        struct step_metrics row;

        comm_set_step(l->job->comm, t->progress.step + 1);
        train_mix_follow_phases(t);
        record_before_step(t);
        TRY(loop_take_step(l, &row, err));
        if (l->read_failed)
            break;
        TRY(record_after_step(t, err));
        TRY(finish_step(l, &meter, &row, err));
    }
    return l->read_failed ? stop_for_data(l, err) : 0;
}

/* After the run folder was lost. Always fails, with `loss` and what became of the run. */
static int rescue(struct loop *l, const struct error *loss, struct error *err)
{
    struct training *t = l->training;

    if (l->job->config->checkpoint.keep == KEEP_NONE || t->progress.step == 0)
        return FAIL(err, NOWHERE, "%s", loss->message);
    if (run_watch_start_rescue(t, err) != 0 || save(l, true, err) != 0)
        return FAIL(err, NOWHERE, "%s, and could not save elsewhere: %s", loss->message,
                    err->message);
    return FAIL(err, NOWHERE, "%s, and saved in %s; to go on, give that folder to -o",
                loss->message, t->run);
}

int training_run(struct training *t, enum stop_reason *reason, struct error *err)
{
    struct job *job = &t->job;
    struct loop l = {
        .training = t,
        .job = job,
        .saver = {.job = job, .folder = &t->folder},
        .sums = arena_alloc(job->arena,
                            STEP_SUMS_DOUBLES + job->plan->graph->parameters.count +
                                job->totals.slot_count,
                            sizeof(double)),
        .selections = validation_select(job),
        .stop_file =
            comm_rank(job->comm) == 0 ? path_join(job->arena, t->folder.path, "STOP") : NULL,
        .saved_step = t->branches ? 0 : t->progress.step,
        .last_saved = clock_seconds(),
    };
    struct error unsaved, loss;

    saver_open(&l.saver);

    int status = take_steps(&l, err);

    /* A step that fails must not cost the checkpoint that was on its way. */
    if (saver_finish(&l.saver, &unsaved) != 0)
        say(job->comm, "warning: %s", unsaved.message);
    if (run_watch_agree_on_loss(t, status == 0 ? 0 : err->cause, &loss))
        status = rescue(&l, &loss, err);
    saver_close(&l.saver);
    TRY(status);
    if (comm_rank(job->comm) == 0 && l.stop == STOP_FILE)
        unlink(l.stop_file);
    *reason = training_is_done(t) ? STOP_NONE : l.stop;
    if (*reason == STOP_SIGNAL && job->config->checkpoint.keep == KEEP_NONE)
        return FAIL(err, NOWHERE,
                    "stopped by a signal after step %" PRId64
                    ", with nothing to resume from, as checkpoint.keep is \"none\"",
                    t->progress.step);
    announce_end(t, *reason);
    return 0;
}
