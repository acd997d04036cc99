/* main.c: checks drawn runs against one rank. Each must have the same starting weights, and the
 * same loss, gradients and update to rounding; and another schedule and recompute must give the
 * same bits.
 *
 * In 16 bits, splitting a product moves its roundings, so a gradient may differ from one rank's by
 * a few times what 16 bits cost that very gradient on one rank. Splitting only the samples moves
 * none of them, since gradients are summed in fp32, so that is held to the bound of fp32.
 *
 *     mpirun -n N random-layouts FIRST COUNT        those seeds; from 100000 on, with ep and cp
 *     mpirun -n N random-layouts FIRST COUNT exact  under train.exact, to the bit
 *     mpirun -n N random-layouts schedules          each on N stages, with 1 to 9 micro-batches
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "family/family.h"
#include "job/optimizer.h"
#include "layouts/exact.h"
#include "layouts/faults.h"

enum { LOSS_SCALE = 64 };
/* Tests name some of the lower seeds for what they draw, so those must not change. */
enum { FIRST_WITH_EP_AND_CP = 100000 };

/* No drawn model has a family, and looking for one would take half of the time. */
/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's name */
__typeof__(hf_model_match) __wrap_hf_model_match;

int __wrap_hf_model_match(struct arena *arena, const char *name, const struct model_source *source,
                          int64_t seq_len, json_t *config, struct hf_model *model,
                          struct error *err)
{
    (void)arena, (void)source, (void)seq_len, (void)config, (void)model;
    return FAIL(err, IN_FILE(name), "a drawn model has no family");
}
/* NOLINTEND(bugprone-reserved-identifier) */

struct outcome {
    struct job *job;
    double loss;
};

/* How far two outcomes may differ. */
struct bound {
    const char *subject;       /* for messages */
    double loss, gradient;     /* relative; the second to the tensor's largest element */
    const struct job *in_fp32; /* if set, what 16 bits cost each gradient counts too */
};

/* Sums in another order. */
static const double FP32_DOUBT = 1e-4;
/* Multiples of the unit roundoff, and of a gradient's own error. */
static const double LOSS_ROUNDINGS = 0.5, GRADIENT_ROUNDINGS = 8, OWN_ERRORS = 4;

static int run(struct fixture *f, const char *run_file, const char *settings, struct comm *comm,
               struct outcome *outcome)
{
    outcome->job = fixture_job(f, run_file, settings, comm);
    if (!outcome->job)
        return -1;
    TRY(draw_adapters(outcome->job, &f->err));
    fault_before_steps(outcome->job);
    /* The first step shows that nothing is carried over into the second. */
    for (int64_t step = 1; step <= 2; step++)
        outcome->loss =
            feed_training_batch(outcome->job, (struct training_batch){.step = step,
                                                                      .consumed = 5 * step,
                                                                      .loss_scale = LOSS_SCALE})
                .loss;
    fault_after_steps(outcome->job);
    comm_sum(outcome->job->comm, &outcome->loss, 1, "add up the loss");
    return 0;
}

static double largest_magnitude(struct tensor t)
{
    double largest = 0;

    for (int64_t i = 0; i < tensor_count(&t); i++)
        largest = fmax(largest, fabsf(((const float *)t.data)[i]));
    return largest;
}

/* NaN if either has one. */
static double largest_difference(struct tensor piece, struct tensor whole)
{
    double largest = 0;

    for (struct box_walk walk = box_walk_start(&piece.box, &piece.box, &whole.box);
         box_walk_next(&walk);)
        for (int64_t i = 0; i < walk.length; i++) {
            double difference = fabsf(element_get(piece.data, piece.dtype, walk.offset[0] + i) -
                                      element_get(whole.data, whole.dtype, walk.offset[1] + i));

            if (isnan(difference))
                return NAN;
            largest = fmax(largest, difference);
        }
    return largest;
}

static int require(struct bound bound, const char *name, double difference, double allowed,
                   struct error *err)
{
    if (!(difference <= allowed) || isinf(allowed))
        return FAIL(err, NOWHERE, "%s: %s is off by %.3g, and may be by %.3g", bound.subject, name,
                    difference, allowed);
    return 0;
}

static struct tensor gradient_in(const struct job *job, int parameter)
{
    return executor_tensor(&job->executor, job->plan->graph->parameters.at[parameter]->gradient);
}

static struct tensor master_in(const struct job *job, int parameter)
{
    return executor_tensor(&job->executor, job->plan->graph->parameters.at[parameter]->master);
}

/* The largest difference; for quantized ones, 1 if there is any. */
static double weights_differ(const struct job *got, const struct job *expected, int parameter)
{
    const struct value *blocks = got->plan->graph->parameters.at[parameter]->blocks;

    if (!blocks)
        return largest_difference(master_in(got, parameter), master_in(expected, parameter));

    struct tensor piece = executor_tensor(&got->executor, blocks);
    struct tensor whole = executor_tensor(&expected->executor,
                                          expected->plan->graph->parameters.at[parameter]->blocks);
    for (struct box_walk walk = box_walk_start(&piece.box, &piece.box, &whole.box);
         box_walk_next(&walk);)
        if (memcmp((uint32_t *)piece.data + walk.offset[0], (uint32_t *)whole.data + walk.offset[1],
                   (size_t)walk.length * sizeof(uint32_t)) != 0)
            return 1;
    return 0;
}

/* A gradient that is zero in exact arithmetic, as a key bias's is, has the noise of the largest. */
static int compare(struct outcome got, struct outcome expected, struct bound bound,
                   struct error *err)
{
    const struct executor *a = &got.job->executor, *b = &expected.job->executor;
    double largest = 0;

    TRY(require(bound, "the loss", fabs(got.loss - expected.loss), bound.loss * fabs(expected.loss),
                err));
    EACH (parameter, b->plan->graph->parameters)
        if (parameter->gradient)
            largest = fmax(largest, largest_magnitude(gradient_in(expected.job, parameter->index)));
    EACH (own, a->plan->graph->parameters) {
        const struct parameter *other = b->plan->graph->parameters.at[own->index];

        TRY(require(bound, own->name, weights_differ(got.job, expected.job, own->index), 0, err));
        if (!own->gradient != !other->gradient)
            return FAIL(err, NOWHERE, "%s has a gradient in one layout only", own->name);
        if (!own->gradient)
            continue;

        struct tensor whole = gradient_in(expected.job, own->index);
        double allowed = bound.gradient * (largest_magnitude(whole) + largest / 10);
        if (bound.in_fp32)
            allowed +=
                OWN_ERRORS * largest_difference(whole, gradient_in(bound.in_fp32, own->index));
        TRY(require(bound, own->gradient->name,
                    largest_difference(gradient_in(got.job, own->index), whole), allowed, err));
    }
    return 0;
}

/* Muon and AdamW magnify what is nearly zero, so both sides are given the same gradients. */
static void copy_gradients(struct job *to, const struct job *from)
{
    EACH (own, to->plan->graph->parameters) {
        if (!own->gradient)
            continue;

        struct tensor piece = gradient_in(to, own->index), whole = gradient_in(from, own->index);
        for (struct box_walk walk = box_walk_start(&piece.box, &piece.box, &whole.box);
             box_walk_next(&walk);)
            memcpy((float *)piece.data + walk.offset[0], (const float *)whole.data + walk.offset[1],
                   (size_t)walk.length * sizeof(float));
    }
}

/* Under plain SGD at a rate of 1, the weights come to differ as much as the gradients do. */
static int compare_updates(struct arena *arena, struct job *got, struct job *expected,
                           struct error *err)
{
    const struct graph *graph = got->plan->graph;
    double *gradients_differ = NEW_ARRAY(arena, double, graph->parameters.count);

    EACH (own, graph->parameters)
        if (own->gradient)
            gradients_differ[own->index] =
                largest_difference(gradient_in(got, own->index), gradient_in(expected, own->index));
    optimizer_update(&got->executor, got->updates, 1, 1);
    optimizer_update(&expected->executor, expected->updates, 1, 1);
    EACH (own, graph->parameters) {
        struct tensor whole = master_in(expected, own->index);
        double rounding = own->gradient ? FP32_DOUBT * largest_magnitude(whole) : 0;

        TRY(require((struct bound){.subject = "after the update"}, own->name,
                    weights_differ(got, expected, own->index),
                    (1 + FP32_DOUBT) * gradients_differ[own->index] + rounding, err));
    }
    return 0;
}

/* All run before any is compared, since a rank that fails a comparison leaves at once. */
struct outcomes {
    struct outcome alone, spread, reordered;
    struct outcome in_fp32, bare, by_samples; /* of a draw in 16 bits */
};

static int run_all(struct fixture *f, const struct drawn_run *draw, struct comm *comm,
                   struct outcomes *o)
{
    struct arena *arena = &f->arena;
    const char *types = arena_printf(arena, "%s %s", draw->amp, draw->storage);
    const char *layout = arena_printf(arena, "%s %s", types, draw->layout);

    TRY(run(f, draw->run_file, arena_printf(arena, "%s %s", types, draw->on_one_rank), NULL,
            &o->alone));
    TRY(run(f, draw->run_file, arena_printf(arena, "%s %s", layout, draw->plain_order), comm,
            &o->spread));
    TRY(run(f, draw->run_file, arena_printf(arena, "%s %s", layout, draw->other_order), comm,
            &o->reordered));
    if (!*draw->amp)
        return 0;
    TRY(run(f, draw->run_file, arena_printf(arena, "%s %s", draw->storage, draw->on_one_rank), NULL,
            &o->in_fp32));
    TRY(run(f, draw->bare_run_file, types, NULL, &o->bare));
    return run(f, draw->bare_run_file, arena_printf(arena, "%s %s", types, draw->by_samples), comm,
               &o->by_samples);
}

/* The most axes that one mesh has with several ranks on each. */
static int axes_in_use(const struct layout *layout)
{
    int most = 0;

    for (const struct mesh *mesh = layout->meshes; mesh < layout->meshes + layout->pp; mesh++) {
        int count = 0;

        for (int axis = 0; axis < mesh->axes->count; axis++)
            count += mesh->axes->at[axis].degree > 1;
        most = MAX(most, count);
    }
    return most;
}

/* *layout is the one that was run. */
static int check(struct fixture *f, const struct drawn_run *draw, struct comm *comm,
                 const struct layout **layout)
{
    struct bound bound = {.subject = "in fp32", .loss = FP32_DOUBT, .gradient = FP32_DOUBT};
    struct outcomes o = {0};
    struct error *err = &f->err;

    TRY(run_all(f, draw, comm, &o));
    *layout = &o.spread.job->plan->layout;
    TRY(compare(o.reordered, o.spread, (struct bound){.subject = "in another order"}, err));
    if (*draw->amp) {
        bound.subject = "split by samples";
        TRY(compare(o.by_samples, o.bare, bound, err));
        bound = (struct bound){.subject = "in 16 bits",
                               .loss = LOSS_ROUNDINGS * draw->unit_roundoff,
                               .gradient = GRADIENT_ROUNDINGS * draw->unit_roundoff,
                               .in_fp32 = o.in_fp32.job};
    }
    TRY(compare(o.spread, o.alone, bound, err));
    if (draw->uses_muon)
        copy_gradients(o.spread.job, o.alone.job);
    return compare_updates(&f->arena, o.spread.job, o.alone.job, err);
}

enum { SCHEDULES = 5, MOST_SWEPT_MICRO_BATCHES = 9 };

static struct drawn_run swept_pipeline(struct fixture *f, int ranks, int index)
{
    struct drawn_run draw = draw_run(f, 1, MOST_SWEPT_MICRO_BATCHES, DRAW_PLAIN);

    draw.layout = arena_printf(&f->arena, "parallel.pp=%d train.micro_batches=%d %s", ranks,
                               1 + index / SCHEDULES, draw.on_one_rank);
    draw.by_samples = arena_printf(&f->arena, "parallel.dp=%d train.micro_batches=%d", ranks,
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
    bool is_exact = argc == 4 && same_text(argv[3], "exact"), has_seeds = argc == 3 || is_exact;
    int first = has_seeds ? (int)strtol(argv[1], NULL, 10) : 0, failed = 0;
    int count =
        has_seeds ? (int)strtol(argv[2], NULL, 10) : sweeps * SCHEDULES * MOST_SWEPT_MICRO_BATCHES;
    int by_axes[MAX_AXES + 1] = {0}, stopped = 0;
    struct fixture f;

    comm_set_timeout(comm, 60);
    fixture_open(&f);
    fixture_write_tokens(&f, 400, DRAWN_VOCAB);
    for (int seed = first; seed < first + count; seed++) {
        fixture_reset(&f);
        f.draws = (uint64_t)seed << SEED_SHIFT;
        comm_set_step(comm, seed);

        enum repertoire kind = is_exact                       ? DRAW_FOR_EXACT
                               : seed >= FIRST_WITH_EP_AND_CP ? DRAW_WITH_EP_AND_CP
                                                              : DRAW_PLAIN;
        const char *leaves =
            is_exact ? arena_printf(&f.arena, " with leaves of %d", draw_leaves(&f)) : "";
        struct drawn_run draw = sweeps ? swept_pipeline(&f, comm_size(comm), seed)
                                       : draw_run(&f, comm_size(comm), 1, kind);
        const struct layout *layout = NULL;
        int status = is_exact ? check_exact(&f, &draw, comm, &layout, &stopped)
                              : check(&f, &draw, comm, &layout);

        by_axes[layout ? axes_in_use(layout) : 0]++;
        if (comm_agree(comm, status, &f.err, "compare") == 0)
            continue;
        failed++;
        if (comm_rank(comm) == 0)
            printf("seed %d%s: %s\n%s%s %s %s\n%s | %s\n\n", seed, leaves, f.err.message,
                   draw.run_file, draw.amp, draw.storage, draw.layout, draw.plain_order,
                   draw.other_order);
    }
    if (comm_rank(comm) == 0)
        printf("%d of %d draws match on %d ranks; with 2, 3 and 4 axes in use: %d, %d and %d\n",
               count - failed, count, comm_size(comm), by_axes[2], by_axes[3], by_axes[4]);
    if (comm_rank(comm) == 0 && stopped > 0)
        printf("%d of them stop out of range\n", stopped);
    fixture_close(&f);
    comm_close(comm);
    arena_free(&arena);
    return count > 0 && failed == 0 ? 0 : 1;
}
