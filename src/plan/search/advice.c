/* advice.c: when nothing fits, looks for the least change that would; and sees whether cp helps. */
#include "plan/estimate.h"
#include "plan/search/choices.h"
#include "plan/search/search.h"

enum { MOST_DOUBLINGS = 6 }; /* of the rank count */
enum { LONG_SAMPLE = 1024 }; /* positions; below that, cp is not worth the search */

static const unsigned DEGREES_AND_CUTS =
    1U << CHOICE_MP | 1U << CHOICE_DP | 1U << CHOICE_EP | 1U << CHOICE_PP | 1U << CHOICE_CUTS;

static bool has_long_samples(const struct plan *plan)
{
    return data_spec_positions(plan->request.data) >= LONG_SAMPLE;
}

/* "parallel.zero = 3, train.micro_batches = 8": the settings that must change for the layout. */
static const char *changes_for(struct arena *arena, const struct plan *plan,
                               const struct plan_request *relaxed, const struct layout *layout)
{
    const char *text = "";

    for (enum choice c = 0; c < CHOICES; c++) {
        const char *value = choice_format(arena, layout, c);
        enum origin origin = choice_origin(&plan->request, c);

        if (origin == ORIGIN_CHOSEN || choice_origin(relaxed, c) != ORIGIN_CHOSEN)
            continue;
        if (c == CHOICE_CUTS || (c <= CHOICE_PP && plan->request.config->parallel.meshes.count) ||
            !same_text(value, choice_format(arena, &plan->layout, c)))
            text =
                arena_printf(arena, "%s%s%s = %s", text, *text ? ", " : "", choice_key(c), value);
    }
    return text;
}

/* NULL if it does not help. */
static const char *remedy_within(struct arena *arena, const struct plan *plan, int ranks,
                                 unsigned reopened)
{
    struct plan_request relaxed = plan->request;
    struct trial found;

    relaxed.ranks = ranks;
    relaxed.reopened = reopened;
    if (!search_any_fit(arena, &relaxed, &found))
        return NULL;

    const char *changes = changes_for(arena, plan, &relaxed, &found.layout);
    if (ranks == plan->request.ranks && !*changes)
        return NULL;
    return arena_printf(arena, "it would fit in %s%s%s%s", format_bytes(found.peak_bytes).text,
                        ranks > plan->request.ranks ? arena_printf(arena, " on %d ranks", ranks)
                                                    : "",
                        *changes ? " with " : "", changes);
}

static const char *remedy(struct arena *arena, const struct plan *plan)
{
    const unsigned groups = plan->request.config->parallel.zero_group ? 1U << CHOICE_ZERO_GROUP : 0;
    const unsigned savers = 1U << CHOICE_MICRO_BATCHES | 1U << CHOICE_ZERO | groups |
                            1U << CHOICE_SEQUENCE | 1U << CHOICE_RECOMPUTE;
    const unsigned layout = savers | DEGREES_AND_CUTS;
    int ranks = plan->request.ranks;
    const char *text = remedy_within(arena, plan, ranks, savers);

    for (int i = 0; !text && i <= MOST_DOUBLINGS && ranks <= MOST_RANKS; i++, ranks *= 2) {
        text = remedy_within(arena, plan, ranks, layout);
        if (!text && has_long_samples(plan) &&
            choice_origin(&plan->request, CHOICE_CP) != ORIGIN_CHOSEN)
            text = remedy_within(arena, plan, ranks, layout | 1U << CHOICE_CP);
    }
    return text ? text
                : arena_printf(arena,
                               "no layout was found to fit on up to %d ranks either, so allow "
                               "more memory or make the model smaller",
                               ranks / 2);
}

const char *search_advise_cp(struct arena *arena, const struct plan *plan)
{
    const double clearly_faster = 0.9;
    struct plan_request relaxed = plan->request;
    struct time_estimate time;
    struct error unused;
    struct trial found;

    if (plan->purpose != PURPOSE_TRAIN || plan->layout.ranks == 1 || !has_long_samples(plan) ||
        choice_origin(&plan->request, CHOICE_CP) != ORIGIN_DEFAULT ||
        estimate_time(arena, plan, &time, &unused) != 0)
        return NULL;
    relaxed.reopened = DEGREES_AND_CUTS | 1U << CHOICE_CP;
    if (!search_faster(arena, &relaxed, choices_of_cp(arena, &relaxed, &plan->layout),
                       clearly_faster * time.seconds, &found))
        return NULL;
    return arena_printf(arena,
                        "a step would take about %.0f%% less time with %s; parallel.cp = \"auto\" "
                        "leaves that to the planner",
                        100 * (1 - found.seconds / time.seconds),
                        changes_for(arena, plan, &relaxed, &found.layout));
}

int plan_check_memory(const struct plan *plan, struct error *err)
{
    const struct config *config = plan->request.config;
    int64_t limit = plan->request.memory_limit;

    if (plan_fits(plan))
        return 0;

    struct arena arena = {0};
    const struct rank_estimate *ranks = estimate_ranks(&arena, plan), *r = ranks;
    for (int rank = 0; rank < plan->layout.ranks; rank++)
        r = ranks[rank].peak_bytes > r->peak_bytes ? &ranks[rank] : r;

    int status = FAIL(
        err, config_loc(config, "train.memory"),
        "rank %d needs %s of memory (parameters %s, gradients %s, optimizer state %s, activations "
        "%s), which is %s more than %s %s; %s",
        (int)(r - ranks), format_bytes(r->peak_bytes).text, format_bytes(r->parameter_bytes).text,
        format_bytes(r->gradient_bytes).text, format_bytes(r->state_bytes).text,
        format_bytes(r->activation_bytes).text, format_bytes(r->peak_bytes - limit).text,
        config->train.memory ? "train.memory," : "the machine's", format_bytes(limit).text,
        remedy(&arena, plan));
    arena_free(&arena);
    return status;
}
