/* make.c: settles what a plan is for, runs the search, and sees whether saves have room. */
#include "passes/graph_verify.h"
#include "plan/estimate.h"
#include "plan/search/search.h"

static int fill_in(struct arena *arena, struct plan_request *request, struct error *err)
{
    const struct config *config = request->config;
    struct machine *described = config->parallel.cluster ? NEW(arena, struct machine) : NULL;

    request->model = arena_copy(arena, request->model, 1, sizeof *request->model);
    request->data = arena_copy(arena, request->data, 1, sizeof *request->data);
    if (described) {
        TRY(machine_read(arena, config->parallel.cluster, described, err));
        machine_share(described, request->ranks, config->train.threads);
    }
    if (request->device == DEVICE_AUTO)
        request->device = config->train.device;
    if (request->device == DEVICE_AUTO)
        request->device = described ? described->device : DEVICE_CPU;
    request->machine =
        machine_for_job(arena, described ? described : machine_built_in(request->device), config);
    if (!request->memory_limit)
        request->memory_limit = request->machine->memory;
    return 0;
}

/* Recomputation changes no bit, so asking for it should not tip the other choices either. Takes
 * the layout that would be chosen without it, unless that is clearly slower. */
static int prefer_plain_choice(struct arena *arena, const struct plan_request *request,
                               struct plan **best, struct error *err)
{
    const double clearly_slower = 1.05;
    struct config plain_config = *request->config;
    struct plan_request plain_request = *request;
    struct time_estimate best_time, time;
    struct plan *plain;

    plain_config.parallel.recompute = (setting_list){0};
    plain_request.config = &plain_config;
    TRY(search_layouts(arena, &plain_request, &plain, err));

    struct layout layout = plain->layout;
    layout.recompute = request->config->parallel.recompute;
    TRY(plan_compile(arena, request, &layout, &plain, err));
    TRY(estimate_time(arena, plain, &time, err));
    TRY(estimate_time(arena, *best, &best_time, err));
    if (time.seconds > clearly_slower * best_time.seconds || !plan_fits(plain))
        return 0;
    EACH (trial, (*best)->runners_up)
        if (trial.seconds > time.seconds)
            PUSH(arena, plain->runners_up, trial);
    *best = plain;
    return 0;
}

static bool falls_early(const struct config *config, struct interval every)
{
    if (every.is_epoch)
        return config->train.epochs == 0 || config->train.epochs > 1;
    return every.steps > 0 && (!config->train.steps || every.steps < config->train.steps);
}

/* The last step's save has nothing to hide behind. */
static bool saves_before_the_end(const struct config *config, double step_seconds)
{
    int64_t steps = config->train.steps;
    double every = config->checkpoint.every.seconds;

    return config->checkpoint.keep != KEEP_NONE &&
           (falls_early(config, config->checkpoint.every) ||
            (config->checkpoint.best && falls_early(config, config->eval.every)) ||
            (every > 0 && (!steps || every < (double)steps * step_seconds)));
}

static bool snapshots_fit(const struct plan *plan)
{
    for (int mesh = 0; mesh < plan->layout.pp; mesh++)
        if (plan_holds_snapshots(plan, mesh))
            return plan_fits(plan);
    return true;
}

int plan_make(struct arena *arena, const struct plan_request *request, struct plan **made,
              struct error *err)
{
    struct plan_request filled = *request;
    struct time_estimate time;
    struct plan *plan;

    TRY(fill_in(arena, &filled, err));
    TRY(search_layouts(arena, &filled, &plan, err));
    filled = plan->request;
    if (request->config->parallel.recompute.count && plan->runners_up.count)
        TRY(prefer_plain_choice(arena, &filled, &plan, err));
    TRY(graph_verify(plan->graph, err));
    TRY(estimate_time(arena, plan, &time, err));
    plan->snapshots =
        plan->purpose == PURPOSE_TRAIN && saves_before_the_end(request->config, time.seconds);
    plan->snapshots = plan->snapshots && snapshots_fit(plan);
    *made = plan;
    return 0;
}

int plan_time_on(struct arena *arena, struct plan *plan, struct machine cpu, struct error *err)
{
    const struct machine *typical = plan->request.machine;
    const struct machine *kept = arena_copy(arena, &cpu, 1, sizeof cpu);
    struct time_estimate before, after;

    if (plan->request.config->parallel.cluster || typical->device != DEVICE_CPU)
        return 0;
    TRY(estimate_time(arena, plan, &before, err));
    plan->request.machine = kept;
    for (int mesh = 0; mesh < plan->layout.pp; mesh++)
        if (plan->sites[mesh].machine == typical)
            plan->sites[mesh].machine = kept;
    TRY(estimate_time(arena, plan, &after, err));
    for (int i = 0; i < plan->runners_up.count; i++)
        plan->runners_up.at[i].seconds *= after.seconds / before.seconds;
    return 0;
}
