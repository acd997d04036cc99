/* step.c: one step: the gradient, its norm, and the update, or the reason why there is none. */
#include <math.h>

#include "base/clock.h"
#include "job/exact_sums.h"
#include "job/optimizer.h"
#include "report/say.h"
#include "train/loop/loop.h"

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

/* Sets row->skipped if the step is to make no update. One that train.skip names is there to be
 * passed over, so nothing that it gives ends the run or moves the loss scale. */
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

int loop_take_step(struct loop *l, struct step_metrics *row, struct error *err)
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
    loop_sum_over_ranks(l, true, "finish the step");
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
    now = trace_add(
        &job->trace,
        (struct trace_span){.activity = ACTIVITY_OPTIMIZER, .name = "update", .start = now});
    progress->step++;
    progress->samples += config->train.batch;
    progress->tokens = MIN(progress->tokens + budget_step_tokens(&l->training->control, batch.step),
                           MOST_SPENT_TOKENS);
    row->step_ms = (now - began) * 1e3;
    row->tokens_per_s = (double)result.tokens / (now - began);
    return 0;
}
