/* control_changes.c: holds a run's new steps and rates against those that its checkpoint had. */
#include <math.h>

#include "config/keys.h"
#include "data/phases.h"
#include "job/optimizer.h"
#include "train/control.h"

/* Of the rate. A smaller change is lost in the noise of the gradients. */
static const double LEAST_JUMP = 0.01;

/* An identity writes a key that was not given as a 0, which may be out of the key's range. Such a
 * key stays 0 here, as does one from before there was such a key. */
static void read_saved_key(const struct control *c, const char *path, struct config *config)
{
    const char *text = table_find(c->saved->identity, path);
    struct setting root = {.type = SETTING_GROUP};
    struct config read = *config;
    struct error not_given;

    if (text &&
        setting_override(c->arena, &root, arena_printf(c->arena, "%s=%s", path, text),
                         &not_given) == 0 &&
        key_read(c->arena, key_find(path), setting_find(&root, path), &read, &not_given) == 0)
        *config = read;
}

/* Only as far as they bear on steps and rates. */
static struct config saved_settings(const struct control *c)
{
    static const char *const paths[] = {
        "data.phases",        "train.steps",          "train.epochs",     "train.batch",
        "train.skip",         "optimizer.lr",         "optimizer.min_lr", "optimizer.warmup",
        "optimizer.schedule", "optimizer.decay_steps"};
    struct config config = {0};
    struct error damaged;

    for (int i = 0; i < COUNT(paths); i++)
        read_saved_key(c, paths[i], &config);
    phases_read(c->arena, &config.data, &damaged);
    skip_read(c->arena, config.train.skip, &config.train.skipped_steps, &damaged);
    return config;
}

/* The first of the span's steps that is not among `skipped`; its end if all are. */
static int64_t first_unskipped(struct range span, range_list skipped)
{
    EACH (old, skipped)
        if (range_holds(old, span.begin))
            return MIN(old.end, span.end);
    return span.begin;
}

int control_check_past(const struct control *c, struct error *err)
{
    struct config old = saved_settings(c);
    int64_t taken = c->saved->progress.step;

    EACH (span, c->config->train.skipped_steps) {
        int64_t step = first_unskipped(span, old.train.skipped_steps);

        if (step < span.end && step <= taken)
            return FAIL(err, config_loc(c->config, "train.skip"),
                        "train.skip names step %" PRId64 ", whose update is already in %s; start a "
                        "new run, with --from and a checkpoint from before that step",
                        step, c->saved->folder);
    }
    EACH (phase, c->config->data.parsed_phases) {
        const struct mix_phase *known = phase_at(&old, phase.from);

        if (phase.from <= taken && (!known || known->from != phase.from))
            return FAIL(err, phase.loc,
                        "data.phases has a new phase from step %" PRId64 ", which %s is past; "
                        "start it at step %" PRId64
                        " or later, or give --from an earlier checkpoint",
                        phase.from, c->saved->folder, taken + 1);
    }
    return 0;
}

/* Formats 1 and 2 have only the settings that led to it. */
static int64_t saved_steps(const struct control *c, const struct config *old)
{
    if (c->saved->steps || old->train.steps)
        return c->saved->steps ? c->saved->steps : old->train.steps;
    if (c->dataset->is_unread || !old->train.batch)
        return 0;
    return (int64_t)fmin(
        budget_epoch_steps(c->dataset, old->train.epochs, old->train.batch, (struct progress){0}),
        INT32_MAX);
}

/* Both schedules are asked for the same step, so that a steep one is no jump. */
const char *control_rate_jump(const struct control *c)
{
    struct config old = saved_settings(c);
    const struct optimizer_config *now = &c->config->optimizer;
    int64_t step = c->saved->progress.step, steps = saved_steps(c, &old);

    if (steps == 0 || step == 0 || step >= c->steps)
        return NULL;

    double had = learning_rate(&old.optimizer, step, steps);
    if (fabs(learning_rate(now, step, c->steps) - had) <= LEAST_JUMP * had)
        return NULL;
    return arena_printf(c->arena, "from %.3g at step %" PRId64 " to %.3g at step %" PRId64, had,
                        step, learning_rate(now, step + 1, c->steps), step + 1);
}
