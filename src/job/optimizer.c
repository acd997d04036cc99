/* optimizer.c: the numbers that change from step to step. */
#include "job/optimizer.h"

#include <math.h>

#include "base/math/portable.h"

/* 0.07 of 100 is 7, though the product of the doubles is a little more. */
int64_t period_steps(struct period period, int64_t steps)
{
    return period.share > 0 ? (int64_t)ceil(period.share * (double)steps * (1 - 1e-15))
                            : period.steps;
}

double learning_rate(const struct optimizer_config *o, int64_t step, int64_t steps)
{
    int64_t warmup = period_steps(o->warmup, steps), decay = period_steps(o->decay_steps, steps);
    int64_t length = decay ? decay : steps - warmup;
    int64_t start = o->schedule == RATE_WSD ? steps - length : warmup;

    if (step <= warmup)
        return o->lr * (double)step / (double)warmup;
    if (o->schedule == RATE_CONSTANT || step <= start)
        return o->lr;

    double ahead = 1 - fmin((double)(step - start) / (double)length, 1);
    double sine = portable_sin(M_PI / 2 * ahead); /* its square is the cosine's half wave */
    double left = o->schedule == RATE_COSINE ? sine * sine : ahead;
    return o->min_lr + (o->lr - o->min_lr) * left;
}

void optimizer_update(struct executor *executor, int64_t *updates, double lr, double gradient_scale)
{
    EACH (parameter, executor->plan->graph->parameters)
        updates[parameter->index] += parameter->gradient != NULL;
    executor_update(executor, &(struct batch_context){
                                  .lr = lr, .gradient_scale = gradient_scale, .updates = updates});
}

bool loss_scale_adjust(const struct amp_config *amp, bool overflowed, struct progress *progress)
{
    const double largest = 0x1p100; /* far inside fp32's range */

    if (overflowed && progress->loss_scale <= 1)
        return false;
    progress->clean_steps++;
    if (overflowed || progress->clean_steps >= amp->growth_interval) {
        progress->loss_scale =
            fmin(fmax(progress->loss_scale * (overflowed ? 0.5 : 2), 1), largest);
        progress->clean_steps = 0;
    }
    return true;
}
