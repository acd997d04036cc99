/* job_compile.c: makes the plan for the ranks at hand, and checks that it fits them. */
#include "host/cpu_ranks.h"
#include "job/job.h"
#include "plan/estimate.h"
#include "report/say.h"
#include "weights/file_types.h"

static int compile_own(struct job *job, const struct plan_request *request, struct error *err)
{
    TRY(plan_make(job->arena, request, &job->plan, err));
    job->memplan = memplan_build(job->arena, job->plan,
                                 layout_coords(&job->plan->layout, comm_rank(job->comm)));
    return memplan_verify(job->memplan, err);
}

/* Each rank reads these for itself, perhaps from a copy on its own node. */
static int check_same_everywhere(const struct job *job, struct error *err)
{
    struct arena *arena = job->arena;
    const struct named_text readings[] = {
        {"machine descriptions", machine_format(arena, job->plan->request.machine)},
        {"models", arena_printf(arena, "%s%s", setting_format(arena, job->model.layers),
                                job->model.vars ? setting_format(arena, job->model.vars) : "")},
        {"data or tokenizers",
         arena_printf(arena, "%" PRId64 " %" PRId64 " %" PRIx64 " %s",
                      sources_samples(job->dataset.train), sources_samples(job->dataset.valid),
                      dataset_checksum(&job->dataset),
                      tokenizer_identity(arena, &job->dataset.tokenizer))},
    };

    for (int i = 0; i < COUNT(readings); i++) {
        int other =
            comm_first_differing(job->comm, readings[i].text, "compare what they have read");

        if (other)
            return FAIL(err, NOWHERE, "ranks 0 and %d read different %s; give every node the same",
                        other, readings[i].name);
    }
    return 0;
}

static bool all_fit(const struct job *job, int64_t limit)
{
    return comm_min(job->comm, estimate_peak_bytes(job->memplan) <= limit, "check the memory");
}

static bool all_fit_somehow(const struct job *job, int64_t limit)
{
    job->plan->snapshots &= all_fit(job, limit);
    return all_fit(job, limit);
}

/* The choice goes by the settings alone, as `plan` makes it. Only where the job would otherwise be
 * refused does the memory at hand have a say. */
static int compile(struct job *job, struct plan_request request, struct error *err)
{
    TRY(comm_agree(job->comm, compile_own(job, &request, err), err, "compile the model"));
    TRY(check_same_everywhere(job, err));

    int64_t stated = job->plan->request.memory_limit, limit = job->resources.memory;
    if (stated && !all_fit_somehow(job, stated)) {
        int status = comm_rank(job->comm) == 0 ? plan_check_memory(job->plan, err) : 0;

        return comm_agree(job->comm, status, err, "check the memory");
    }
    if (request.memory_limit || all_fit_somehow(job, limit))
        return 0;
    request.memory_limit = limit;
    TRY(compile(job, request, err));
    say(job->comm,
        "note: the fastest layout needs more than the %s that a rank has here; set train.memory "
        "for plan to make this job's choice",
        format_bytes(limit).text);
    return 0;
}

int job_compile(struct job *job, enum purpose purpose, struct error *err)
{
    TRY(resources_find(job->arena, job->comm, job->config, &job->resources, err));
    TRY(compile(job,
                (struct plan_request){.config = job->config,
                                      .model = &job->model,
                                      .data = &job->dataset.spec,
                                      .stored = weights_types(job->weights),
                                      .purpose = purpose,
                                      .ranks = comm_size(job->comm),
                                      .memory_limit = job->config->train.memory,
                                      .device = job->resources.device},
                err));

    if (purpose == PURPOSE_TRAIN && !job->config->train.exact)
        agree_on_threads(job->arena, job->comm, job->memplan->coords.mesh, &job->resources);
    EACH (notice, job->resources.notices)
        say(job->comm, "note: %s", notice);

    name_list notices = plan_notices(job->arena, job->plan);
    EACH (notice, notices)
        say(job->comm, "note: %s", notice);

    const char *warning = plan_warning(job->arena, job->plan);
    if (warning)
        say(job->comm, "warning: %s", warning);
    return comm_agree(job->comm, job_check_data(job, err), err, "check the data");
}
