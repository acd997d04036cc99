/* main.c: checks drawn runs against one rank. Each must have the same starting weights, and the
 * same loss and gradients to rounding; and another schedule and recompute must give the same bits.
 *
 *     mpirun -n N random-layouts FIRST COUNT     those seeds
 *     mpirun -n N random-layouts schedules       each schedule on N stages, 1 to 9 micro-batches
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "layouts/draw.h"

enum { LOSS_SCALE = 64 };

struct outcome {
    struct job *job;
    double loss;
};

static int run(struct fixture *f, const struct draw *draw, const char *settings, struct comm *comm,
               struct outcome *outcome)
{
    outcome->job = fixture_job(f, draw->run_file, settings, comm);
    if (!outcome->job)
        return -1;
    /* The first step shows that nothing is carried over into the second. */
    for (int64_t step = 1; step <= 2; step++)
        outcome->loss =
            feed_training_batch(outcome->job, (struct training_batch){step, 5 * step, LOSS_SCALE})
                .loss;
    comm_sum(outcome->job->comm, &outcome->loss, 1, "add up the loss");
    return 0;
}

static double largest_magnitude(const struct tensor *t)
{
    double largest = 0;

    for (int64_t i = 0; i < tensor_count(t); i++)
        largest = fmax(largest, fabsf(((const float *)t->data)[i]));
    return largest;
}

static int compare(const char *name, struct tensor piece, struct tensor whole, double tolerance,
                   struct error *err)
{
    for (struct box_walk walk = box_walk_start(&piece.box, &piece.box, &whole.box);
         box_walk_next(&walk);)
        for (int64_t i = 0; i < walk.length; i++) {
            double got = ((const float *)piece.data)[walk.offset[0] + i];
            double expected = ((const float *)whole.data)[walk.offset[1] + i];

            if (!(fabs(got - expected) <= tolerance))
                return FAIL(err, NOWHERE, "%s has %.9g for %.9g", name, got, expected);
        }
    return 0;
}

/* A gradient that is zero in exact arithmetic, as a key bias's is, has the noise of the largest. */
static int compare_outcomes(struct outcome got, struct outcome expected, double tolerance,
                            struct error *err)
{
    const struct executor *a = &got.job->executor, *b = &expected.job->executor;
    double largest = 0;

    if (!(fabs(got.loss - expected.loss) <= tolerance * fabs(expected.loss)))
        return FAIL(err, NOWHERE, "the loss is %.9g for %.9g", got.loss, expected.loss);
    EACH (parameter, b->plan->graph->parameters)
        if (parameter->gradient) {
            struct tensor gradient = executor_tensor(b, parameter->gradient);

            largest = fmax(largest, largest_magnitude(&gradient));
        }
    EACH (own, a->plan->graph->parameters) {
        const struct parameter *other = b->plan->graph->parameters.at[own->index];

        TRY(compare(own->name, executor_tensor(a, own->master), executor_tensor(b, other->master),
                    0, err));
        if (!own->gradient != !other->gradient)
            return FAIL(err, NOWHERE, "%s has a gradient in one layout only", own->name);
        if (!own->gradient)
            continue;

        struct tensor whole = executor_tensor(b, other->gradient);
        TRY(compare(own->gradient->name, executor_tensor(a, own->gradient), whole,
                    tolerance * (largest_magnitude(&whole) + largest / 10), err));
    }
    return 0;
}

static int check(struct fixture *f, const struct draw *draw, struct comm *comm)
{
    struct outcome alone, spread, reordered;
    struct error *err = &f->err;

    TRY(run(f, draw, "", NULL, &alone));
    TRY(run(f, draw, arena_printf(&f->arena, "%s %s", draw->layout, draw->plain_order), comm,
            &spread));
    TRY(run(f, draw, arena_printf(&f->arena, "%s %s", draw->layout, draw->other_order), comm,
            &reordered));
    TRY(compare_outcomes(spread, alone, draw->is_half ? 1e-1 : 1e-4, err));
    return compare_outcomes(reordered, spread, 0, err);
}

enum { SCHEDULES = 5, MOST_SWEPT_MICRO_BATCHES = 9 };

static struct draw swept_pipeline(struct fixture *f, int ranks, int index)
{
    struct draw draw = draw_run(f, 1, MOST_SWEPT_MICRO_BATCHES);

    draw.layout = arena_printf(&f->arena, "parallel.pp=%d train.micro_batches=%d", ranks,
                               1 + index / SCHEDULES);
    draw.plain_order = arena_printf(&f->arena, "parallel.schedule=%s",
                                    schedule_name((enum schedule_kind)(index % SCHEDULES)));
    draw.other_order = arena_printf(&f->arena, "%s parallel.recompute=net", draw.plain_order);
    return draw;
}

int main(int argc, char **argv)
{
    struct arena arena = {0};
    struct comm *comm = comm_open(&arena);
    bool sweeps = argc == 2 && same_text(argv[1], "schedules");
    int first = argc == 3 ? (int)strtol(argv[1], NULL, 10) : 0, failed = 0;
    int count =
        argc == 3 ? (int)strtol(argv[2], NULL, 10) : sweeps * SCHEDULES * MOST_SWEPT_MICRO_BATCHES;
    struct fixture f;

    comm_set_timeout(comm, 60);
    fixture_open(&f);
    fixture_write_tokens(&f, 400, DRAWN_VOCAB);
    for (int seed = first; seed < first + count; seed++) {
        fixture_reset(&f);
        f.draws = (uint64_t)seed << 20;
        comm_set_step(comm, seed);

        struct draw draw =
            sweeps ? swept_pipeline(&f, comm_size(comm), seed) : draw_run(&f, comm_size(comm), 1);
        if (comm_agree(comm, check(&f, &draw, comm), &f.err, "compare") == 0)
            continue;
        failed++;
        if (comm_rank(comm) == 0)
            printf("seed %d: %s\n%s%s\n%s | %s\n\n", seed, f.err.message, draw.run_file,
                   draw.layout, draw.plain_order, draw.other_order);
    }
    if (comm_rank(comm) == 0)
        printf("%d of %d draws match on %d ranks\n", count - failed, count, comm_size(comm));
    fixture_close(&f);
    comm_close(comm);
    arena_free(&arena);
    return count > 0 && failed == 0 ? 0 : 1;
}
