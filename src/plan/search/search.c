/* search.c: a best-first search, with sketches as its guesses. */
#include "plan/search/search.h"

#include <float.h>
#include <math.h>

#include "plan/estimate.h"
#include "plan/search/choices.h"
#include "plan/search/sketch.h"

enum {
    RUNNERS_UP = 3,
    MOST_TRIALS = 24,
    MOST_EXTRA_TRIALS = 5,
    MOST_RECUTS = 6, /* of one layout */
    MOST_FAILURES = 64
};

/* How far a sketch may be too high: in time, in memory, and in memory where cuts can move. */
static const double TIME_DOUBT = 1.02, MEMORY_DOUBT = 1.05, CUTS_DOUBT = 1.35;
static const double FAR_SLOWER = 1.25, FAR_TOO_LARGE = 1.5;

struct guess {
    double seconds, bytes;
};

/* Of one layout. */
struct guesses {
    struct guess *at;  /* by count of micro-batches, and then by schedule */
    double held_bytes; /* by the mean rank, whatever is recomputed; 0 if none was weighed */
};

struct candidate {
    struct layout layout;
    struct guess sketched, corrected;
    int recuts;
    bool tried;
};

struct search {
    struct arena *arena, scratch; /* the first is the caller's, for what layouts point to */
    struct plan_request *request;
    const struct setting *cuts; /* NULL if they are open */
    struct folded_model folded;
    LIST(struct candidate) candidates;
    double roomy[1 + RUNNERS_UP]; /* the seconds of the fastest sketches that fit with ease */
    LIST(struct trial) fitting;   /* fastest first */
    int trials, extra_trials, failures;
    struct error first_failure;

    struct arena kept; /* holds `plan`, which is the best so far */
    struct plan *plan;
    struct trial best;
};

static double fullness(const struct search *s, double bytes)
{
    return s->request->memory_limit ? bytes / (double)s->request->memory_limit : 0;
}

static bool fits(const struct search *s, const struct trial *trial)
{
    return !s->request->memory_limit || trial->peak_bytes <= s->request->memory_limit;
}

/* Candidates */

static struct layout variant_of(struct layout layout, struct layout batching,
                                struct layout schedule)
{
    layout.micro_batches = batching.micro_batches;
    layout.schedule = schedule.schedule;
    layout.chunks = schedule.chunks;
    return layout;
}

static void rank_roomy(struct search *s, double seconds)
{
    for (int i = 0; i < COUNT(s->roomy); i++) {
        double slower = MAX(seconds, s->roomy[i]);

        s->roomy[i] = MIN(seconds, s->roomy[i]);
        seconds = slower;
    }
}

/* Memory takes most of a sketch's time. It is left infinite where the layout is far slower than
 * enough others that have plenty, and for larger micro-batches once it is far too much. */
static struct guesses guess_all(struct search *s, struct arena *arena, struct layout layout,
                                layout_list batchings, layout_list schedules)
{
    struct guesses all = {
        .at = NEW_ARRAY(arena, struct guess, (int64_t)batchings.count * schedules.count)};
    struct plan *compiled = sketch_compile(arena, &s->folded, &layout);
    bool may_fit = true;

    for (int64_t b = batchings.count - 1; b >= 0; b--) {
        struct guess *guesses = all.at + b * schedules.count, least = {INFINITY, INFINITY};
        struct layout variant = variant_of(layout, batchings.at[b], layout);
        struct sketch sketch =
            compiled ? sketch_take(&s->folded, compiled, &variant) : (struct sketch){0};

        EACH (schedule, schedules) {
            variant = variant_of(layout, batchings.at[b], schedule);
            guesses[schedule_index].seconds =
                compiled ? sketch_seconds(&sketch, &variant) : INFINITY;
            guesses[schedule_index].bytes = compiled && s->request->memory_limit ? INFINITY : 0;
            least.seconds = MIN(least.seconds, guesses[schedule_index].seconds);
        }
        if (!compiled || !may_fit || least.seconds > FAR_SLOWER * s->roomy[RUNNERS_UP])
            continue;
        sketch_weigh(&s->folded, compiled, &sketch);
        all.held_bytes = sketch.held_bytes / layout.pp;
        EACH (schedule, schedules) {
            variant = variant_of(layout, batchings.at[b], schedule);
            guesses[schedule_index].bytes = sketch_bytes(&sketch, &variant);
            least.bytes = MIN(least.bytes, guesses[schedule_index].bytes);
        }
        may_fit = fullness(s, least.bytes) <= FAR_TOO_LARGE;
    }
    return all;
}

/* Adds the layout with each count of micro-batches and each schedule. True if more recomputation
 * could help: if one of them is short of memory, and not far slower than one that has plenty.
 * Where the weights alone do not fit, it can only help to find the smallest if no layout fits. */
static bool add_sketches(struct search *s, struct layout layout, layout_list batchings,
                         layout_list schedules)
{
    struct arena arena = {0};
    const struct guesses all = guess_all(s, &arena, layout, batchings, schedules);
    const struct guess *guess = all.at;
    bool wants_memory = false;

    EACH (batching, batchings)
        EACH (schedule, schedules) {
            if (fullness(s, guess->bytes) * CUTS_DOUBT <= 1)
                rank_roomy(s, guess->seconds);
            else
                wants_memory |= guess->seconds < FAR_SLOWER * s->roomy[0];
            PUSH(&s->scratch, s->candidates,
                 (struct candidate){.layout = variant_of(layout, batching, schedule),
                                    .sketched = *guess,
                                    .corrected = *guess});
            guess++;
        }
    arena_free(&arena);
    return wants_memory && (isinf(s->roomy[0]) || fullness(s, all.held_bytes) <= MEMORY_DOUBT);
}

/* Those whose stages the model can fill, and parallel.cuts names. `any` takes the first anyway,
 * for the sake of its error. */
static layout_list possible_schedules(struct search *s, struct layout meshes, bool any)
{
    layout_list all = choices_of_schedule(&s->scratch, s->request, meshes), possible = {0};
    int named = setting_items(&s->scratch, s->cuts).count + 1;

    EACH (layout, all)
        if (any ? !possible.count
                : layout_stages(&layout) <= s->folded.layers &&
                      (!s->cuts || layout_stages(&layout) == named))
            PUSH(&s->scratch, possible, layout);
    return possible;
}

static int add_meshes(struct search *s, struct layout meshes, bool any, struct error *err)
{
    layout_list schedules = possible_schedules(s, meshes, any), batchings;
    layout_list placements = choices_of_placement(s->arena, s->request, meshes);

    if (!schedules.count)
        return 0;
    TRY(choices_of_micro_batches(&s->scratch, s->request, meshes, &batchings, err));
    EACH (placement, placements) {
        layout_list variants = choices_of_recompute(s->arena, s->request, placement);

        EACH (variant, variants)
            if (!add_sketches(s, variant, batchings, schedules))
                break;
    }
    return 0;
}

static int fold(struct search *s, struct error *err)
{
    TRY(fold_model(&s->scratch, s->request, &s->folded, err));
    s->request->experts = s->folded.request.experts;
    s->cuts = choice_cuts(s->request);
    for (int i = 0; i < COUNT(s->roomy); i++)
        s->roomy[i] = INFINITY;
    return 0;
}

static void add_each(struct search *s, layout_list all)
{
    struct error unused;

    EACH (meshes, all)
        add_meshes(s, meshes, false, &unused);
}

static bool some_sketch_fits(const struct search *s)
{
    EACH (c, s->candidates)
        if (isfinite(c.sketched.seconds) && fullness(s, c.sketched.bytes) * MEMORY_DOUBT <= 1)
            return true;
    return false;
}

static int list_candidates(struct search *s, struct error *err)
{
    layout_list likely, unlikely = {0};

    TRY(fold(s, err));
    TRY(choices_of_meshes(s->arena, s->request, false, &likely, err));
    add_each(s, likely);
    if (!some_sketch_fits(s))
        TRY(choices_of_meshes(s->arena, s->request, true, &unlikely, err));
    add_each(s, unlikely);
    if (s->candidates.count)
        return 0;
    assert(likely.at || unlikely.at);
    return add_meshes(s, (likely.at ? likely : unlikely).at[0], true, err);
}

/* Trials */

static bool cuts_can_move(const struct search *s, const struct layout *layout)
{
    return layout->pp > 1 && !s->cuts;
}

/* The time that it may come to. Moving cuts to save memory costs about as much as it saves. */
static double promise(const struct search *s, const struct candidate *c)
{
    double excess = fullness(s, c->corrected.bytes);

    if (excess > (cuts_can_move(s, &c->layout) ? CUTS_DOUBT : MEMORY_DOUBT))
        return INFINITY;
    return c->corrected.seconds * MAX(excess, 1);
}

static double time_if_it_surely_fits(const struct search *s, const struct candidate *c)
{
    return fullness(s, c->corrected.bytes) * MEMORY_DOUBT <= 1 ? c->corrected.seconds : INFINITY;
}

/* One whose sketch did not compile will most likely fail, so it comes last. */
static double size(const struct search *s, const struct candidate *c)
{
    return isinf(c->sketched.seconds) ? DBL_MAX : fullness(s, c->corrected.bytes);
}

/* NULL if all that are left score infinity. */
static struct candidate *least_untried(const struct search *s,
                                       double (*score)(const struct search *,
                                                       const struct candidate *))
{
    struct candidate *best = NULL;
    double least = INFINITY;

    for (int i = 0; i < s->candidates.count; i++) {
        struct candidate *c = &s->candidates.at[i];

        if (!c->tried && score(s, c) < least) {
            best = c;
            least = score(s, c);
        }
    }
    return best;
}

/* First whatever may be the best; then the runners-up, or else anything that fits. */
static struct candidate *next_candidate(struct search *s)
{
    struct candidate *next = s->trials < MOST_TRIALS ? least_untried(s, promise) : NULL;

    if (s->failures >= MOST_FAILURES)
        return NULL;
    if (next && (!s->fitting.count || promise(s, next) < TIME_DOUBT * s->best.seconds))
        return next;
    s->extra_trials += s->plan != NULL;
    if (s->extra_trials > MOST_EXTRA_TRIALS || s->fitting.count > RUNNERS_UP)
        return NULL;
    next = least_untried(s, time_if_it_surely_fits);
    return next || s->fitting.count ? next : least_untried(s, size);
}

static bool are_related(const struct layout *a, const struct layout *b)
{
    return a->meshes == b->meshes && a->schedule == b->schedule && a->chunks == b->chunks;
}

/* A folded model is too short for transfers to queue up, and how much that hides differs with the
 * level of ZeRO. */
static void correct_relatives(struct search *s, const struct candidate *tried,
                              const struct trial *trial)
{
    for (int i = 0; i < s->candidates.count && isfinite(tried->sketched.seconds); i++) {
        struct candidate *c = &s->candidates.at[i];

        if (c->tried || c->recuts || !are_related(&c->layout, &tried->layout))
            continue;
        if (c->layout.zero == tried->layout.zero)
            c->corrected.seconds = c->sketched.seconds * trial->seconds / tried->sketched.seconds;
        if (s->request->memory_limit)
            c->corrected.bytes =
                c->sketched.bytes * (double)trial->peak_bytes / tried->sketched.bytes;
    }
}

/* Automatic cuts have only a rough count of memory, so their budget is lowered by as much as the
 * real peak is too high, for as long as that helps. */
static void queue_recut(struct search *s, struct candidate *c, const struct trial *trial,
                        double fullest_stage)
{
    double bytes = (double)trial->peak_bytes;

    if (!cuts_can_move(s, &c->layout) || c->recuts == MOST_RECUTS ||
        (c->recuts && bytes >= c->corrected.bytes))
        return;
    c->layout.stage_budget = 0.99 * fullest_stage / fullness(s, bytes);
    c->corrected = (struct guess){trial->seconds, bytes};
    c->recuts++;
    c->tried = false;
}

static void rank_fitting(struct search *s, struct trial trial)
{
    int at = s->fitting.count;

    PUSH(&s->scratch, s->fitting, trial);
    for (; at > 0 && s->fitting.at[at - 1].seconds > trial.seconds; at--)
        s->fitting.at[at] = s->fitting.at[at - 1];
    s->fitting.at[at] = trial;
}

static bool beats_the_best(const struct search *s, const struct trial *trial)
{
    if (!s->plan)
        return true;
    return fits(s, trial) && fits(s, &s->best) ? trial->seconds < s->best.seconds
                                               : trial->peak_bytes < s->best.peak_bytes;
}

static int try_candidate(struct search *s, struct candidate *c, struct arena *arena,
                         struct error *err)
{
    struct time_estimate time;
    struct plan *plan;

    c->tried = true;
    TRY(plan_compile(arena, s->request, &c->layout, &plan, err));
    TRY(estimate_time(arena, plan, &time, err));

    struct trial trial = {
        .layout = c->layout, .seconds = time.seconds, .peak_bytes = estimate_largest_peak(plan)};
    s->trials++;
    if (!c->recuts)
        correct_relatives(s, c, &trial);
    if (fits(s, &trial))
        rank_fitting(s, trial);
    else
        queue_recut(s, c, &trial, plan->fullest_stage);
    if (beats_the_best(s, &trial)) {
        arena_free(&s->kept);
        arena_adopt(&s->kept, arena);
        s->plan = plan;
        s->best = trial;
    }
    return 0;
}

/* What keeps a layout from compiling, such as a pin, lies in its meshes and stages. */
static void run_trial(struct search *s, struct candidate *c)
{
    struct arena arena = {0};
    struct error later;

    if (try_candidate(s, c, &arena, s->failures ? &later : &s->first_failure) != 0) {
        s->failures++;
        for (int i = 0; i < s->candidates.count; i++)
            s->candidates.at[i].tried |= are_related(&s->candidates.at[i].layout, &c->layout);
    }
    arena_free(&arena);
}

int search_layouts(struct arena *arena, const struct plan_request *request, struct plan **plan,
                   struct error *err)
{
    struct plan_request own = *request;
    struct search s = {.arena = arena, .request = &own};
    int status = list_candidates(&s, err);

    for (struct candidate *next; status == 0 && (next = next_candidate(&s));)
        run_trial(&s, next);
    if (s.plan) {
        arena_adopt(arena, &s.kept);
        s.plan->graph->arena = arena;
        for (int i = 1; i < MIN(s.fitting.count, 1 + RUNNERS_UP); i++)
            PUSH(arena, s.plan->runners_up, s.fitting.at[i]);
        *plan = s.plan;
    } else if (status == 0) {
        *err = s.first_failure;
    }
    arena_free(&s.scratch);
    return s.plan ? 0 : -1;
}

bool search_any_fit(struct arena *arena, const struct plan_request *request, struct trial *found)
{
    struct plan_request own = *request;
    struct search s = {.arena = arena, .request = &own};
    struct error unused;
    int status = list_candidates(&s, &unused);

    for (struct candidate *next; status == 0 && !s.fitting.count && s.trials < MOST_TRIALS / 2 &&
                                 (next = least_untried(&s, promise));)
        run_trial(&s, next);
    *found = s.best;
    arena_free(&s.kept);
    arena_free(&s.scratch);
    return s.fitting.count > 0;
}

bool search_faster(struct arena *arena, const struct plan_request *request, layout_list meshes,
                   double seconds, struct trial *found)
{
    struct plan_request own = *request;
    struct search s = {.arena = arena, .request = &own};
    struct error unused;

    if (meshes.count && fold(&s, &unused) == 0)
        add_each(&s, meshes);
    for (struct candidate *next;
         s.trials + s.failures < MOST_EXTRA_TRIALS && (next = least_untried(&s, promise)) &&
         promise(&s, next) < (s.fitting.count ? MIN(seconds, s.best.seconds) : seconds);)
        run_trial(&s, next);
    *found = s.best;
    arena_free(&s.kept);
    arena_free(&s.scratch);
    return s.fitting.count > 0 && found->seconds < seconds;
}
