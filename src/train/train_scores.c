/* train_scores.c: keeps, forgets and tells a run's validation losses. */
#include "train/train_scores.h"

#include <math.h>
#include <xxhash.h>

#include "checkpoint/run_folder.h"
#include "data/valid_sets.h"
#include "os/file.h"
#include "report/say.h"

static int64_t validated_samples(const struct job *job)
{
    return valid_sets_count_rows(&job->dataset, job->config->eval.samples);
}

/* The sources' order, and their sets, matter only to a choice among their samples, and their
 * weights never. */
static uint64_t validation_checksum(const struct job *job)
{
    const struct dataset *data = &job->dataset;
    const char *tokenizer = tokenizer_identity(job->arena, &data->tokenizer);
    int64_t samples = validated_samples(job);
    bool takes_all = samples == sources_samples(data->valid);
    uint64_t checksum = XXH3_64bits_withSeed(tokenizer, strlen(tokenizer), (uint64_t)samples);

    EACH (source, data->valid) {
        const int64_t parts[] = {source.units.begin, source.units.end, source.seq_len,
                                 takes_all ? 0 : source_index};

        checksum += XXH3_64bits_withSeed(parts, sizeof parts, source.fingerprint);
    }
    EACH (set, data->valid_sets)
        checksum += takes_all ? 0 : (uint64_t)set.sources.begin << set_index;
    if (data->spec.is_paired)
        checksum += XXH3_64bits(&job->config->objective.beta, sizeof(double));
    return checksum + job->config->data.document_mask;
}

/* Before format 3, only the settings tell. */
static bool settings_give_same_samples(const struct training *t, const struct manifest *saved)
{
    const char *const basis[] = {"data.valid", "data.holdout", "data.seq_len",
                                 t->job.dataset.holds_out ? "data.train" : "data.valid"};

    for (int i = 0; i < COUNT(basis); i++) {
        const char *old = table_find(saved->identity, basis[i]);

        if (!old || !same_text(old, table_find(t->identity, basis[i])))
            return false;
    }
    return !t->job.config->data.document_mask &&
           saved->progress.best_samples == validated_samples(&t->job);
}

/* Leaving out eval.patience is a way to go on, and must not cost a run its best checkpoint. */
static bool keeps_best(const struct training *t)
{
    const struct config *config = t->job.config;

    return config->checkpoint.best ||
           (t->progress.best_step && config->checkpoint.keep != KEEP_NONE &&
            !config_given(config, "checkpoint.best"));
}

static void settle(struct training *t, const struct manifest *saved)
{
    const struct job *job = &t->job;
    struct progress *progress = &t->progress;
    uint64_t before = progress->scored_on;

    progress->scored_on = validation_checksum(job);
    if (!saved)
        return;
    if (before ? before != progress->scored_on : !settings_give_same_samples(t, saved)) {
        if (progress->has_start_loss || progress->best_step ||
            (progress->lowest_step && job->config->eval.patience))
            say(job->comm,
                "note: the validation samples have changed, so earlier validation "
                "losses are no longer compared with%s",
                progress->best_step ? ", and the best checkpoint so far may be pruned" : "");
        progress->has_start_loss = false;
        progress->best_step = progress->lowest_step = progress->stale_validations = 0;
    }
    if (!progress->lowest_step) { /* older checkpoints know only their best */
        progress->lowest_step = progress->best_step;
        progress->lowest_loss = progress->best_loss;
    }
    if (!keeps_best(t) || !path_exists(checkpoint_path(job->arena, t->run, progress->best_step)))
        progress->best_step = 0;
    if (progress->best_step && !job->config->checkpoint.best)
        say(job->comm, "note: this run goes on keeping its best checkpoint; to have it pruned, set "
                       "checkpoint.best = false");
}

void scores_settle(struct training *t, const struct manifest *saved)
{
    t->last_loss = NAN;
    if (comm_rank(t->job.comm) == 0)
        settle(t, saved);
    comm_broadcast(t->job.comm, &t->progress, sizeof t->progress, 0, "compare settings");
}

void scores_add(struct training *t, double loss)
{
    struct progress *progress = &t->progress;

    t->last_loss = loss;
    progress->stale_validations++;
    if (isfinite(loss) && (!progress->lowest_step || loss < progress->lowest_loss)) {
        progress->lowest_step = progress->step;
        progress->lowest_loss = loss;
        progress->stale_validations = 0;
    }
    if (!keeps_best(t) || !isfinite(loss) || (progress->best_step && loss >= progress->best_loss))
        return;
    progress->best_step = progress->step;
    progress->best_loss = loss;
    progress->best_samples = validated_samples(&t->job);
}

/* In a run that never had a best, such a link is the user's. */
void scores_link_best(const struct training *t)
{
    struct error err;

    if ((t->job.config->checkpoint.best || t->progress.best_samples) &&
        run_link_best(t->folder.path, t->progress.best_step, &err) != 0)
        say(t->job.comm, "warning: %s", err.message);
}

bool scores_exhaust_patience(const struct training *t)
{
    int64_t patience = t->job.config->eval.patience;

    return patience && t->progress.stale_validations >= patience;
}

bool training_is_done(const struct training *t)
{
    return (t->progress.step >= t->control.steps || scores_exhaust_patience(t)) &&
           !t->progress.validation_due;
}

void scores_announce(const struct training *t)
{
    const struct job *job = &t->job;
    const struct progress *progress = &t->progress;
    bool best_is_worse = progress->best_step && progress->best_loss > progress->start_loss;

    if (progress->has_start_loss)
        say(job->comm, "start: valid %.4f", progress->start_loss);
    if (progress->best_step)
        say(job->comm, "best: valid %.4f, in %s", progress->best_loss,
            checkpoint_path(job->arena, t->run, progress->best_step));
    if (scores_exhaust_patience(t) && progress->step < t->control.steps)
        say(job->comm,
            "note: the last %s gave no new best, so the run ends here; to go on, raise "
            "eval.patience",
            progress->stale_validations == 1
                ? "validation"
                : arena_printf(job->arena, "%" PRId64 " validations", progress->stale_validations));
    if (progress->has_start_loss && (best_is_worse || t->last_loss > progress->start_loss))
        say(job->comm,
            "warning: the %s validation loss, %.6g, is worse than the starting model's, %.6g; %s",
            best_is_worse ? "best" : "last", best_is_worse ? progress->best_loss : t->last_loss,
            progress->start_loss,
            progress->best_step && !best_is_worse
                ? "use the best checkpoint"
                : "lower optimizer.lr, train for fewer steps, or check the data");
}
