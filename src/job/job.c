/* job.c: starts and closes the back end, the transfers, the memory and the executor. */
#include "job/job.h"

#include "console/console.h"
#include "host/device_open.h"
#include "ops/ops.h"
#include "plan/estimate.h"
#include "report/say.h"

static int prepare_kernels(struct job *job, struct error *err)
{
    EACH (node, job->plan->residents[job->memplan->coords.mesh].nodes) {
        if (node->op->has_no_kernel)
            continue;

        struct call call = planned_call(job->plan, job->memplan->coords, node);
        const char *warning;
        TRY(backend_prepare(&job->backend, &call, &warning, err));
        if (warning)
            console_from_any_rank(
                arena_printf(job->arena, "warning: on rank %d, %s", comm_rank(job->comm), warning));
    }
    return 0;
}

static int64_t memory_bytes(const struct job *job)
{
    return memplan_bytes(job->memplan, job->backend.threads);
}

/* Activations are planned for the longest examples, and most batches fill only the start of each.
 */
static void spare_unused_activations(const struct job *job)
{
    const struct plan *plan = job->plan;

    if (job->backend.gpu || plan->batching == BATCHING_WHOLE)
        return;
    EACH (frame, job->memplan->frames)
        for (int micro = 0; !frame.per_step && micro < plan->layout.micro_batches; micro++)
            memory_use_small_pages(
                (char *)job->memory + frame.instance[plan_pass_count(plan) - 1][micro], frame.size);
}

static int start_own(struct job *job, struct error *err)
{
    int64_t longest_row = 0;

    EACH (input, job->plan->graph->inputs)
        if (input->is_target)
            longest_row = MAX(longest_row, shape_count(&input->value->shape));
    job->row = NEW_ARRAY(job->arena, int32_t, longest_row);
    job->updates = NEW_ARRAY(job->arena, int64_t, job->plan->graph->parameters.count);
    job->targets = NEW_ARRAY(job->arena, int64_t, job->plan->graph->inputs.count);
    job->totals =
        totals_make(job->arena, job->plan->graph, comm_rank(job->comm), comm_size(job->comm));
    TRY(backend_open(job->arena, job->config, &job->resources, job->plan->graph, &job->backend,
                     err));
    TRY(prepare_kernels(job, err));
    TRY(backend_reserve(&job->backend, memory_bytes(job), &job->memory, err));
    spare_unused_activations(job);
    job->executor = executor_make(job->plan, job->memplan, job->memory,
                                  (struct transfers){.arena = job->arena,
                                                     .comm = job->comm,
                                                     .backend = &job->backend,
                                                     .trace = &job->trace});
    if (!plan_caches_keys(job->plan))
        return 0;

    struct kv_cache *cache = &job->executor.cache;
    *cache = kv_cache_plan(job->arena, job->plan->graph, MAX(job->texts, 1));
    return backend_reserve(&job->backend, cache->bytes, (void **)&cache->memory, err);
}

/* A GPU's checkpoint is written from a copy in the host's memory. Collective. */
static int check_room_to_save(const struct job *job, struct error *err)
{
    bool on_gpu = job->resources.devices.card != NO_CARD;
    int node_mib =
        on_gpu ? (int)(estimate_snapshot_bytes(job->plan, job->memplan->coords) / MIB) : 0;
    int64_t room = job->resources.host_memory * comm_node_size(job->comm);

    comm_node_sum(job->comm, &node_mib, 1, "check the memory");
    if (node_mib * MIB <= room)
        return 0;
    return FAIL(err, NOWHERE,
                "saving takes %s of host memory on rank %d's node, and the job has %s there; ask "
                "for more, or use more nodes",
                format_bytes(node_mib * MIB).text, comm_rank(job->comm), format_bytes(room).text);
}

int job_start(struct job *job, struct error *err)
{
    if (job->plan->purpose == PURPOSE_TRAIN && job->config->checkpoint.keep != KEEP_NONE)
        TRY(comm_agree(job->comm, check_room_to_save(job, err), err, "check the memory"));
    TRY(comm_agree(job->comm, start_own(job, err), err, "reserve memory"));
    TRY(transfers_open(&job->executor.transfers, &job->resources.devices,
                       job->plan->programs.buckets, layout_binding(&job->plan->layout), err));
    if (job->executor.transfers.why_no_nccl)
        say(job->comm, "note: GPUs exchange through MPI and the host's memory, which is slow: %s",
            job->executor.transfers.why_no_nccl);
    return 0;
}

void job_close(struct job *job)
{
    reader_close(&job->reader);
    originals_close(&job->originals);
    margins_free(&job->reference);
    transfers_close(&job->executor.transfers);
    backend_release(&job->backend, job->executor.cache.memory, job->executor.cache.bytes);
    if (job->memory)
        backend_release(&job->backend, job->memory, memory_bytes(job));
    if (job->backend.close)
        job->backend.close(&job->backend);
    arena_free(&job->trace.arena);
    job->memory = job->executor.cache.memory = NULL;
}
