/* job.c: set-up in steps, after each of which the ranks agree to go on. */
#include "runtime/job.h"

#include "backend/cpu/cpu.h"
#include "report/progress.h"
#include "report/show.h"
#include "runtime/identity.h"

static int read_own(struct job *job, const struct tokenizer *loaded, struct error *err)
{
    TRY(model_source_read(job->arena, job->config, &job->model, err));
    return dataset_open(job->arena, job->config, loaded, &job->dataset, err);
}

int job_read(struct job *job, const struct tokenizer *loaded, struct error *err)
{
    return comm_agree(job->comm, read_own(job, loaded, err), err, "open the data");
}

static int check_ids(struct job *job, source_list sources, struct error *err)
{
    EACH (source, sources)
        EACH (input, job->plan->graph->inputs)
            TRY(source_check(&job->reader, &source, input, comm_rank(job->comm),
                             comm_size(job->comm), err));
    return 0;
}

static int check_memory(const struct job *job, int64_t limit, struct error *err)
{
    const struct memplan *m = job->memplan;

    if (estimate_peak_bytes(m) <= limit)
        return 0;
    return FAIL(err, config_loc(job->config, "train.memory"),
                "rank %d needs %s of memory (parameters %s, gradients %s, optimizer state %s, "
                "activations %s) and may use %s; use more ranks or micro-batches, or set "
                "parallel.recompute, parallel.zero or amp.level",
                m->seat.rank, format_bytes(estimate_peak_bytes(m)).text,
                format_bytes(m->parameter_bytes).text, format_bytes(m->gradient_bytes).text,
                format_bytes(m->state_bytes).text, format_bytes(m->activation_bytes).text,
                format_bytes(limit).text);
}

static int compile_own(struct job *job, enum purpose purpose, struct error *err)
{
    int64_t limit = job->config->train.memory ? job->config->train.memory : job->resources.memory;
    struct plan_request request = {job->config, &job->model,          &job->dataset.spec,
                                   purpose,     comm_size(job->comm), limit};

    TRY(plan_make(job->arena, &request, &job->plan, err));
    job->memplan =
        memplan_build(job->arena, job->plan, layout_seat(&job->plan->layout, comm_rank(job->comm)));
    TRY(check_memory(job, limit, err));
    if (purpose == PURPOSE_TRAIN)
        TRY(check_ids(job, job->dataset.train, err));
    return check_ids(job, job->dataset.valid, err);
}

int job_compile(struct job *job, enum purpose purpose, struct error *err)
{
    job->resources = resources_find(job->comm);
    if (job->config->train.threads)
        job->resources.threads = (int)job->config->train.threads;
    return comm_agree(job->comm, compile_own(job, purpose, err), err, "compile the model");
}

static int start_own(struct job *job, struct error *err)
{
    struct transfers transfers = {job->arena, job->comm, &job->backend, &job->trace};
    struct cpu_options options;
    int64_t longest_row = 0;

    EACH (input, job->plan->graph->inputs)
        if (input->is_target)
            longest_row = MAX(longest_row, shape_count(&input->value->shape));
    job->row = NEW_ARRAY(job->arena, int32_t, longest_row);
    job->updates = NEW_ARRAY(job->arena, int64_t, job->plan->graph->parameters.count);
    job->targets = NEW_ARRAY(job->arena, int64_t, job->plan->graph->inputs.count);
    TRY(cpu_default_options(job->resources.threads, &options, err));
    TRY(memory_reserve(job->memplan->total_bytes, &job->memory, err));
    job->backend = backend_cpu(job->arena, job->plan->graph, options);
    return executor_init(&job->executor, job->plan, job->memplan, job->memory, transfers, err);
}

int job_start(struct job *job, struct error *err)
{
    return comm_agree(job->comm, start_own(job, err), err, "reserve memory");
}

int job_load(struct job *job, const struct stored_weights *weights, struct error *err)
{
    const char *changes =
        identity_changes(job->arena, weights->manifest.identity, identity_of_model(job));

    TRY(comm_agree(job->comm, weights_load(&job->executor, &weights->pieces, err), err,
                   "load the weights"));
    EACH (notice, weights->notices)
        say(job->comm, "warning: %s", notice);
    if (changes)
        say(job->comm, "warning: the model differs from the one that %s was trained in: %s",
            weights->manifest.folder, changes);
    return 0;
}

void job_announce(const struct job *job)
{
    static const char *const levels[] = {"fp32", "O1", "O2"};
    const struct amp_config *amp = &job->config->amp;
    const char *half = amp->level == AMP_O0 ? "" : amp->dtype == AMP_FP16 ? " fp16" : " bf16";
    int64_t peak = -comm_min(job->comm, -estimate_peak_bytes(job->memplan), "start");

    EACH (notice, job->config->notices)
        say(job->comm, "note: %s", notice);
    say(job->comm, "model:  %s parameters, %s%s",
        format_count((double)graph_parameter_count(job->plan->graph)).text, levels[amp->level],
        half);
    say(job->comm, "layout: %s", layout_describe(job->arena, &job->plan->layout));
    say(job->comm, "rank:   cpu, %s; up to %s", job->backend.description, format_bytes(peak).text);
    if (job->resources.unused_cores > 0)
        say(job->comm,
            "note: no rank may run on %d of this node's cores; if they are this job's, start it "
            "with mpirun --bind-to none",
            job->resources.unused_cores);
}

void job_close(struct job *job)
{
    reader_close(&job->reader);
    if (job->backend.close)
        job->backend.close(&job->backend);
    if (job->memory)
        memory_release(job->memory, job->memplan->total_bytes);
    arena_free(&job->trace.arena);
    job->memory = NULL;
}
