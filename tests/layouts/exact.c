/* exact.c: trains both sides as the training loop does, and compares bytes. */
#include "layouts/exact.h"

#include <math.h>

#include "job/exact_sums.h"
#include "job/optimizer.h"
#include "parallel/exact/leaves.h"

enum { STEPS = 3, LOSS_SCALE = 64 };

static int most_leaf = MOST_LEAF;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
int __real_leaves_assign(struct graph *graph, int64_t most, struct error *err);
int __wrap_leaves_assign(struct graph *graph, int64_t most, struct error *err);

int __wrap_leaves_assign(struct graph *graph, int64_t most, struct error *err)
{
    return __real_leaves_assign(graph, MIN(most, most_leaf), err);
}
/* NOLINTEND(bugprone-reserved-identifier) */

int draw_leaves(struct fixture *f)
{
    static const int sizes[] = {1, 2, 2, 2, 3, 3, 4, MOST_LEAF};

    return most_leaf = sizes[draw_int(f, 0, COUNT(sizes) - 1)];
}

struct history {
    struct job *job;
    struct results results[STEPS];
    double norms[STEPS];
    int steps;           /* that ended */
    const char *failure; /* why the next did not; or empty */
};

static int train(struct fixture *f, const char *run_file, const char *settings, struct comm *comm,
                 struct history *h)
{
    struct job *job = h->job = fixture_job(f, run_file, settings, comm);

    if (!job)
        return -1;
    TRY(draw_adapters(job, &f->err));
    h->failure = "";
    for (h->steps = 0; h->steps < STEPS; h->steps++) {
        int64_t step = h->steps;
        struct training_batch batch = {.step = 1 + step,
                                       .consumed = 5 * step,
                                       .loss_scale = LOSS_SCALE,
                                       .squares = &h->norms[step]};

        feed_training_batch(job, batch);
        comm_sum(job->comm, job->totals.slots, job->totals.slot_count, "add up the outputs");
        if (exact_sums_failed(job)) {
            h->failure = exact_sums_describe_failure(job, NULL);
            break;
        }
        h->results[step] = totals_read(&job->totals, job->targets);
        h->norms[step] = exact_sums_norm(job);
        optimizer_update(&job->executor, job->updates, 0.01, 1 / fmax(h->norms[step], 1));
    }
    return 0;
}

/* NaN is not equal to itself. */
static int require_equal(const char *name, int step, double got, double expected, struct error *err)
{
    if (got == expected)
        return 0;
    return FAIL(err, NOWHERE, "at step %d the %s is %a, and on one rank %a", 1 + step, name, got,
                expected);
}

static bool has_same_bytes(struct tensor piece, struct tensor whole)
{
    int64_t size = dtype_size(piece.dtype);

    for (struct box_walk walk = box_walk_start(&piece.box, &piece.box, &whole.box);
         box_walk_next(&walk);)
        if (memcmp((char *)piece.data + walk.offset[0] * size,
                   (char *)whole.data + walk.offset[1] * size, (size_t)(walk.length * size)) != 0)
            return false;
    return true;
}

static int compare(const struct history *got, const struct history *expected, struct error *err)
{
    if (got->steps != expected->steps || !same_text(got->failure, expected->failure))
        return FAIL(err, NOWHERE, "it ends after %d steps (%s), and on one rank after %d (%s)",
                    got->steps, got->failure, expected->steps, expected->failure);
    for (int step = 0; step < got->steps; step++) {
        const struct results *own = &got->results[step], *other = &expected->results[step];

        TRY(require_equal("loss", step, own->loss, other->loss, err));
        TRY(require_equal("norm", step, got->norms[step], expected->norms[step], err));
        for (int i = 0; i < own->metrics.count; i++)
            TRY(require_equal(own->metrics.at[i].name, step, own->metrics.at[i].value,
                              other->metrics.at[i].value, err));
    }
    EACH (kept, got->job->plan->graph->persistent) {
        struct persistent other = expected->job->plan->graph->persistent.at[kept_index];

        if (!has_same_bytes(executor_tensor(&got->job->executor, persistent_bytes(kept)),
                            executor_tensor(&expected->job->executor, persistent_bytes(other))))
            return FAIL(err, NOWHERE, "%s has other bits than on one rank", kept.value->name);
    }
    return 0;
}

int check_exact(struct fixture *f, const struct drawn_run *draw, struct comm *comm,
                const struct layout **layout, int *stopped)
{
    struct arena *arena = &f->arena;
    const char *common = arena_printf(arena, "train.exact=true %s %s %s", draw->amp, draw->storage,
                                      draw->uses_muon ? "" : "optimizer.type=adamw");
    const char *order = draw_int(f, 0, 2) ? draw->other_order : draw->plain_order;
    struct history alone, spread;

    TRY(train(f, draw->bare_run_file, arena_printf(arena, "%s train.micro_batches=1", common), NULL,
              &alone));
    TRY(train(f, draw->run_file, arena_printf(arena, "%s %s %s", common, draw->layout, order), comm,
              &spread));
    *layout = &spread.job->plan->layout;
    *stopped += alone.steps < STEPS;
    return compare(&spread, &alone, &f->err);
}
