/* choose.c: fills in what the settings leave open.
 *
 * Every grid of degrees that agrees with the settings is compiled and simulated. For each, ZeRO
 * and the micro-batch count rise from their usual values, and then the cuts move, until the plan
 * fits in memory. The fastest that fits wins, and a grid with more dp keeps its place unless it is
 * clearly beaten. */
#include "plan/estimate.h"

enum {
    MICRO_BATCHES_PER_STAGE = 4, /* leaves a bubble of under a fifth */
    ROWS_PER_MICRO_BATCH = 2048, /* on one rank: more makes no product faster */
    MOST_CHOSEN_MP = 8,
};
static const double CLEARLY_FASTER = 0.9;

struct candidate {
    struct layout layout;
    int64_t peak_bytes;
    double seconds, fullest_stage;
};

static int most_dp(const struct layout *layout)
{
    int most = 1;

    for (int m = 0; m < layout->pp; m++)
        most = MAX(most, layout->meshes[m].degrees.on[AXIS_DP]);
    return most;
}

static int64_t rows_per_sample(const struct data_spec *data)
{
    int64_t rows = 1;

    EACH (input, data->inputs)
        if (input.shape.ndims > 1 && input.shape.kind[1] == EXTENT_POSITIONS)
            rows = MAX(rows, input.shape.dim[1]);
    return rows;
}

/* More than this would leave dp ranks without a sample. */
static int64_t most_micro_batches(const struct layout *layout)
{
    return MIN(ceil_div(layout->batch, most_dp(layout)), MOST_MICRO_BATCHES);
}

static int set_micro_batches(const struct plan_request *request, struct layout *layout,
                             struct error *err)
{
    const struct config *config = request->config;
    int64_t per_rank = ceil_div(layout->batch, most_dp(layout)),
            count = config->train.micro_batches;

    if (config->train.micro_batch_size) {
        count = ceil_div(per_rank, config->train.micro_batch_size);
        if (count > MOST_MICRO_BATCHES)
            return FAIL(err, config_loc(config, "train.micro_batch_size"),
                        "train.micro_batch_size makes %" PRId64
                        " micro-batches; at most %d are allowed",
                        count, MOST_MICRO_BATCHES);
    } else if (!count) {
        count = ceil_div(per_rank, MAX(ROWS_PER_MICRO_BATCH / rows_per_sample(request->data), 1));
        if (layout->pp > 1)
            count = MAX(count, MICRO_BATCHES_PER_STAGE * (int64_t)layout->pp);
        count = MIN(count, most_micro_batches(layout));
    }
    layout->micro_batches = (int)count;
    return 0;
}

/* The next, slower, way to use less memory; false if nothing is left to choose. */
static bool economise(const struct config *config, struct layout *layout)
{
    if (!config->train.micro_batches && !config->train.micro_batch_size &&
        layout->micro_batches < most_micro_batches(layout)) {
        layout->micro_batches =
            (int)MIN(2 * (int64_t)layout->micro_batches, most_micro_batches(layout));
        return true;
    }
    if (!config_given(config, "parallel.zero") && layout->zero < 3 && most_dp(layout) > 1) {
        layout->zero++;
        return true;
    }
    return false;
}

static bool fits(const struct plan_request *request, const struct candidate *candidate)
{
    return !request->memory_limit || candidate->peak_bytes <= request->memory_limit;
}

static int measure(const struct plan_request *request, struct candidate *candidate,
                   struct error *err)
{
    struct arena arena = {0};
    struct time_estimate time;
    struct plan *plan;
    int status = plan_compile(&arena, request, &candidate->layout, &plan, err);

    if (status == 0)
        status = estimate_time(&arena, plan, &time, err);
    if (status == 0) {
        candidate->seconds = time.seconds;
        candidate->fullest_stage = plan->fullest_stage;
        candidate->peak_bytes = request->memory_limit ? estimate_largest_peak(plan) : 0;
    }
    arena_free(&arena);
    return status;
}

/* Automatic cuts have only a rough count of memory, so their budget is lowered by as much as the
 * real peak is too high, a few times over. */
static int move_cuts(const struct plan_request *request, struct candidate *best, struct error *err)
{
    enum { MOST_TRIES = 8 };
    struct candidate next = *best;

    for (int try = 0; try < MOST_TRIES && !fits(request, best) && next.fullest_stage > 0; try++) {
        next.layout.stage_budget =
            0.99 * next.fullest_stage * (double)request->memory_limit / (double)next.peak_bytes;
        TRY(measure(request, &next, err));
        if (next.peak_bytes < best->peak_bytes)
            *best = next;
    }
    return 0;
}

/* Completes a layout whose meshes are set. */
static int settle(const struct plan_request *request, struct candidate *candidate,
                  struct error *err)
{
    struct layout *layout = &candidate->layout;

    if (!config_given(request->config, "parallel.zero"))
        layout->zero = most_dp(layout) > 1; /* the same traffic as 0, and less of all else */
    TRY(set_micro_batches(request, layout, err));
    do
        TRY(measure(request, candidate, err));
    while (!fits(request, candidate) && economise(request->config, layout));
    return move_cuts(request, candidate, err);
}

static bool is_better(const struct plan_request *request, const struct candidate *a,
                      const struct candidate *b)
{
    if (!fits(request, a) || !fits(request, b))
        return a->peak_bytes < b->peak_bytes;
    return a->seconds < CLEARLY_FASTER * b->seconds;
}

static bool agrees(int64_t given, int degree)
{
    return !given || given == degree;
}

static int wrong_rank_count(const struct plan_request *request, struct arena *arena,
                            struct error *err)
{
    const struct parallel_config *given = &request->config->parallel;
    const int64_t degrees[] = {given->mp, given->dp, given->pp};
    const char *const names[] = {"mp", "dp", "pp"}, *terms = "", *key = "parallel.mp";
    double product = 1;

    for (int i = 0; i < COUNT(degrees); i++)
        if (degrees[i]) {
            terms = arena_printf(arena, "%s%s%s %" PRId64, terms, *terms ? " x " : "", names[i],
                                 degrees[i]);
            key = arena_printf(arena, "parallel.%s", names[i]);
            product *= (double)degrees[i];
        }
    return FAIL(err, config_loc(request->config, key),
                "%s needs %s%.0f ranks, but the job has %d; change a degree or mpirun's -n", terms,
                given->mp && given->dp && given->pp ? "" : "a multiple of ", product,
                request->ranks);
}

/* The pipeline degree that parallel.cuts implies, if it is the only hint and it is possible. */
static int64_t wanted_pp(const struct plan_request *request, struct arena *arena, int chunks)
{
    const struct config *config = request->config;
    const struct setting *cuts = config_given(config, "parallel.cuts");
    int stages = setting_items(arena, cuts).count + 1;

    if (config->parallel.pp || !cuts || stages % chunks != 0 ||
        request->ranks % (stages / chunks) != 0)
        return config->parallel.pp;
    return stages / chunks;
}

static int search_grids(struct arena *arena, const struct plan_request *request,
                        struct candidate *best, struct error *err)
{
    const struct parallel_config *given = &request->config->parallel;
    int64_t hinted_pp = wanted_pp(request, arena, best->layout.chunks);
    struct candidate blank = *best;
    int tried = 0;

    for (int dp = request->ranks; dp >= 1; dp--) {
        int rest = request->ranks / dp;

        for (int mp = 1; request->ranks % dp == 0 && mp <= rest; mp++) {
            struct candidate candidate = blank;
            struct error later_error;

            if (rest % mp != 0 || !agrees(given->dp, dp) || !agrees(given->mp, mp) ||
                !agrees(hinted_pp, rest / mp) || (!given->mp && mp > MOST_CHOSEN_MP && tried))
                continue;
            TRY(layout_set_grid(arena, &candidate.layout, request->config, mp, dp, rest / mp, err));
            if (settle(request, &candidate, tried++ ? &later_error : err) == 0 &&
                (!best->layout.pp || is_better(request, &candidate, best)))
                *best = candidate;
        }
    }
    if (!tried && hinted_pp != given->pp)
        return FAIL(err, config_loc(request->config, "parallel.cuts"),
                    "parallel.cuts needs pp = %" PRId64
                    ", which the other degrees and the job's %d ranks do not allow",
                    hinted_pp, request->ranks);
    if (!tried)
        return wrong_rank_count(request, arena, err);
    return best->layout.pp ? 0 : -1; /* with the first grid's error */
}

int plan_make(struct arena *arena, const struct plan_request *request, struct plan **plan,
              struct error *err)
{
    const struct config *config = request->config;
    const struct parallel_config *given = &config->parallel;
    bool two_chunks = given->schedule == SCHEDULE_INTERLEAVED || given->schedule == SCHEDULE_ZB_V;
    struct candidate best = {{
        .ranks = request->ranks,
        .schedule = given->schedule,
        .chunks = given->chunks ? (int)given->chunks : 1 + two_chunks,
        .zero = (int)given->zero,
        .sequence = given->sequence,
        .batch = config->train.batch,
    }};

    if (config_given(config, "parallel.meshes")) {
        TRY(layout_set_meshes(arena, &best.layout, config, err));
        TRY(settle(request, &best, err));
    } else {
        TRY(search_grids(arena, request, &best, err));
    }
    return plan_compile(arena, request, &best.layout, plan, err);
}
