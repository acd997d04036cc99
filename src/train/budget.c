/* budget.c: from epochs or tokens to steps. A schedule needs the last step before the first, so
 * examples are charged their mean length. A step's charge is a whole number, and therefore the end
 * comes out the same from whichever step it is worked out. */
#include <math.h>

#include "data/phases.h"
#include "train/control.h"

double budget_epoch_steps(const struct dataset *dataset, double epochs, int64_t batch,
                          struct progress done)
{
    double samples = ceil(epochs * (double)sources_samples(dataset->train) * (1 - 1e-15));

    return fmax((double)done.step + ceil((samples - (double)done.samples) / (double)batch), 1);
}

static struct progress progress_so_far(const struct control *c)
{
    return c->saved ? c->saved->progress : (struct progress){0};
}

int64_t budget_samples(const struct control *c)
{
    struct progress done = progress_so_far(c);

    return done.samples + (c->steps - done.step) * c->config->train.batch;
}

int64_t budget_step_tokens(const struct control *c, int64_t step)
{
    return llround((double)c->config->train.batch * phase_mean_length(c->config, c->dataset, step));
}

/* Formats 1 and 2 count only samples. */
int64_t budget_spent(const struct control *c)
{
    if (!c->saved || c->saved->progress.tokens)
        return c->saved ? c->saved->progress.tokens : 0;

    double mean = c->dataset->spec.mean_length,
           length = mean > 0 ? mean : (double)c->saved->seq_len;
    return llround(fmin((double)c->saved->progress.samples * length, (double)MOST_SPENT_TOKENS));
}

static int64_t steps_for_tokens(const struct control *c)
{
    int64_t step = progress_so_far(c).step;

    for (int64_t left = c->config->train.tokens - budget_spent(c); left > 0;) {
        int64_t each = MAX(budget_step_tokens(c, step + 1), 1);
        int64_t count = MIN(ceil_div(left, each), phase_end(c->config, step + 1) - (step + 1));

        step += count;
        left -= count * each;
    }
    return step;
}

int budget_settle(struct control *c, struct error *err)
{
    const struct config *config = c->config;
    const char *key = config_budget_key(config);
    double steps = (double)config->train.steps;

    if (config->train.tokens && !c->dataset->spec.seq_len)
        return FAIL(err, config_loc(config, key),
                    "train.tokens cannot be counted, as the data's samples have no positions; set "
                    "train.steps or train.epochs");
    if (config->train.tokens)
        steps = (double)steps_for_tokens(c);
    else if (config->train.epochs > 0 && !c->dataset->is_unread)
        steps = budget_epoch_steps(c->dataset, config->train.epochs, config->train.batch,
                                   progress_so_far(c));
    if (steps > INT32_MAX)
        return FAIL(err, config_loc(config, key),
                    "%s makes %.0f steps; at most 2147483647 are allowed", key, steps);
    c->steps = (int64_t)steps;
    return 0;
}
