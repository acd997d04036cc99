/* train.c: the loop. One reduction for each step carries the norm, the outputs and every rank's
 * requests, so that all ranks skip, save and stop together. */
#include "train/train.h"

#include <math.h>
#include <unistd.h>

#include "base/clock.h"
#include "checkpoint/run_folder.h"
#include "eval/validation.h"
#include "job/exact_sums.h"
#include "job/feed.h"
#include "job/optimizer.h"
#include "os/file.h"
#include "report/completions.h"
#include "report/progress.h"
#include "report/say.h"
#include "save/saver.h"
#include "train/announce.h"
#include "train/record.h"
#include "train/run_watch.h"
#include "train/train_mix.h"
#include "train/train_scores.h"

/* Summed over the ranks. */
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
    double start_loss;
    struct set_losses start_sets; /* until the first step has taken them */
    double last_saved;            /* clock time */
    double longest_step;          /* seconds */
};

/* Leaves time for another step and a save, twice over, and for the ranks to exit. A job takes one
 * step whatever the limit, so that a run that is queued again and again does advance. */
static bool time_is_up(const struct loop *l)
{
    double limit = l->job->config->train.time_limit;
    double save = l->saver.longest_seconds > 0
                      ? l->saver.longest_seconds
                      : (double)l->job->memplan->total_bytes / (100.0 * MIB);
    double reserve = 2 * (l->longest_step + save) + fmin(limit / 10, 10);

    return limit > 0 && l->has_stepped && clock_seconds() - l->training->launched + reserve > limit;
}

/* Sums the requests, and at the end of a step also the squares and the outputs. */
static void sum_over_ranks(struct loop *l, bool ends_step, const char *what)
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

#define AFTER_NON_FINITE \
    "Nothing of this step was saved; lower optimizer.lr, set optimizer.clip, or check the data"

/* Runs the batch again, looking at every kernel's output. */
static int explain_non_finite(struct loop *l, struct training_batch batch, double loss,
                              struct error *err)
{
    const struct graph *graph = l->job->plan->graph;
    const char *despite = l->training->progress.loss_scale > 0 ? ", even at a loss scale of 1" : "";
    int64_t first = graph->nodes.count;

    batch.squares = NULL;
    batch.non_finite = NEW_ARRAY(l->job->arena, bool, graph->values.count);
    feed_training_batch(l->job, batch);
    if (graph->is_exact)
        return FAIL(err, NOWHERE, "at step %" PRId64 " %s%s. " AFTER_NON_FINITE, batch.step,
                    exact_sums_describe_failure(l->job, batch.non_finite), despite);
    for (int n = graph->nodes.count - 1; n >= 0; n--)
        for (int o = 0; o < graph->nodes.at[n]->noutputs; o++)
            if (batch.non_finite[graph->nodes.at[n]->out[o]->id])
                first = n;
    first = comm_min(l->job->comm, first, "find the first bad layer");

    const struct node *node = graph->nodes.at[MIN(first, graph->nodes.count - 1)];
    return FAIL(err, NOWHERE,
                "at step %" PRId64 " the %s is not finite%s; the first layer to give such a number "
                "is %s, in its %s pass. " AFTER_NON_FINITE,
                batch.step, isfinite(loss) ? "gradient" : "loss", despite,
                first < graph->nodes.count ? node->layer->path : "unknown",
                node->phase <= PHASE_FORWARD ? "forward" : "backward");
}

/* Rounded to fp32, so that it does not show the order in which ranks were added. */
static double gradient_norm(const struct loop *l, double loss_scale)
{
    double sum = 0;

    if (l->job->plan->graph->is_exact)
        return (float)(exact_sums_norm(l->job) / loss_scale);
    for (int i = 0; i < l->job->plan->graph->parameters.count; i++)
        sum += l->sums->squares[i];
    return (float)(sqrt(sum) / loss_scale);
}

/* Whether the step makes no update. One that train.skip names is there to be passed over, so
 * nothing that it gives ends the run or moves the loss scale. */
static int decide_on_skip(struct loop *l, struct training_batch batch, int64_t targets,
                          struct step_metrics *row, struct error *err)
{
    struct training *t = l->training;
    bool finite = isfinite(row->loss) && isfinite(row->grad_norm);

    row->skipped = control_skips(&t->control, row->step);
    if (row->skipped)
        return 0;
    if (row->loss_scale > 0 ? !loss_scale_adjust(&l->job->config->amp, !finite, &t->progress)
                            : !finite)
        return explain_non_finite(l, batch, row->loss, err);
    row->skipped = !finite || (targets == 0 && row->grad_norm == 0);
    if (finite && row->skipped)
        say(l->job->comm, "warning: step %" PRId64 " has no targets, so it makes no update",
            row->step);
    return 0;
}

/* If a read fails, the step is not taken, and there is no row. */
static int take_step(struct loop *l, struct step_metrics *row, struct error *err)
{
    struct job *job = l->job;
    const struct config *config = job->config;
    struct progress *progress = &l->training->progress;
    struct training_batch batch = {.step = progress->step + 1,
                                   .consumed = progress->samples,
                                   .loss_scale = fmax(progress->loss_scale, 1),
                                   .squares = l->sums->squares};
    double began = clock_seconds();
    struct batch_result result = feed_training_batch(job, batch);
    double now = clock_seconds();

    l->longest_step = fmax(l->longest_step, now - began);
    l->has_stepped = true;
    sum_over_ranks(l, true, "finish the step");
    if (l->read_failed)
        return 0;
    now = trace_add(&job->trace, (struct trace_span){.activity = job->plan->layout.pp > 1
                                                                     ? ACTIVITY_BUBBLE
                                                                     : ACTIVITY_COMMUNICATION,
                                                     .name = "wait for",
                                                     .subject = "the norm",
                                                     .start = now});

    struct results results = totals_read(&job->totals, job->targets);
    *row = (struct step_metrics){
        .step = batch.step,
        .loss = results.loss,
        .metrics = results.metrics,
        .grad_norm = gradient_norm(l, batch.loss_scale),
        .lr = learning_rate(&config->optimizer, batch.step, l->training->control.steps),
        .has_start_loss = batch.step == 1 && l->training->scores_start,
        .start_valid_loss = l->start_loss,
        .start_sets = l->start_sets,
        .loss_scale = progress->loss_scale,
    };
    l->start_sets.count = 0;

    TRY(decide_on_skip(l, batch, result.targets, row, err));
    if (!row->skipped) {
        double clip = config->optimizer.clip;
        double factor = clip > 0 ? fmin(clip / (row->grad_norm + 1e-6), 1) : 1;

        optimizer_update(&job->executor, job->updates, row->lr, factor / batch.loss_scale);
    }
    now = trace_add(&job->trace, (struct trace_span){.activity = ACTIVITY_OPTIMIZER,
                                                     .name = "update",
                                                     .subject = NULL,
                                                     .start = now});
    progress->step++;
    progress->samples += config->train.batch;
    progress->tokens = MIN(progress->tokens + budget_step_tokens(&l->training->control, batch.step),
                           MOST_SPENT_TOKENS);
    row->step_ms = (now - began) * 1e3;
    row->tokens_per_s = (double)result.tokens / (now - began);
    return 0;
}

static bool stop_is_due(void *owner)
{
    struct loop *l = owner;

    sum_over_ranks(l, false, "go on with validation");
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
              (struct trace_span){
                  .activity = ACTIVITY_VALIDATION, .name = "", .subject = NULL, .start = began});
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

static int score_start(struct loop *l, struct error *err)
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

/* A stop leaves the validation due, for the job that resumes the run. */
static int validate(struct loop *l, struct step_metrics *row, struct error *err)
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

    double loss_scale = manifest.progress.loss_scale;
    manifest.progress = t->progress;
    manifest.progress.loss_scale = loss_scale;
    TRY(manifest_write(folder, &manifest, err));
    scores_link_best(t);
    return 0;
}

static int catch_up_on_validation(struct loop *l, struct error *err)
{
    struct training *t = l->training;
    struct comm *comm = l->job->comm;
    struct step_metrics row = {.step = t->progress.step};
    int status = 0;

    t->progress.validation_due &= l->job->dataset.valid.count > 0;
    if (!t->progress.validation_due)
        return 0;
    comm_set_step(comm, row.step);
    TRY(validate(l, &row, err));
    if (!row.validated)
        return 0;
    say(comm, "step %" PRId64 "/%" PRId64 "  valid %.4f", row.step, t->control.steps,
        row.valid_loss);
    announce_validation(t, row.valid_sets);
    if (comm_rank(comm) == 0)
        status = record_validation(t, &row, err);
    return comm_agree(comm, status, err, "finish validation");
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
    l->last_saved = trace_add(&l->job->trace, (struct trace_span){.activity = ACTIVITY_CHECKPOINTS,
                                                                  .name = "",
                                                                  .subject = NULL,
                                                                  .start = began});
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
        TRY(validate(l, row, err));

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
    int64_t last = t->stop_at ? MIN(t->stop_at, t->control.steps) : t->control.steps;
    struct progress_meter meter = announce_meter(t);

    TRY(score_start(l, err));
    TRY(catch_up_on_validation(l, err));
    while (t->progress.step < last && !scores_exhaust_patience(t) && l->stop == STOP_NONE &&
           !l->read_failed) {
        struct step_metrics row;

        comm_set_step(l->job->comm, t->progress.step + 1);
        train_mix_follow_phases(t);
        record_before_step(t);
        TRY(take_step(l, &row, err));
        if (l->read_failed)
            break;
        TRY(record_after_step(t, err));
        TRY(finish_step(l, &meter, &row, err));
    }
    return l->read_failed ? stop_for_data(l, err) : 0;
}

/* Always fails, with the loss and what became of the run. */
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
