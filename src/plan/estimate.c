/* estimate.c: adds up the memory plan and the routes. */
#include "plan/estimate.h"

#include "parallel/owners.h"
#include "plan/alike.h"

/* Resident memory, as measured with glibc 2.36 and Open MPI 4.1. */
static const int64_t PROGRAM_BYTES = 10 * MIB, MPI_BYTES = 8 * MIB, THREAD_BYTES = 3 * MIB;
static const int64_t BYTES_PER_NODE = 2400; /* of the graph, with all that is made from it */
static const int64_t BYTES_PER_TOKEN = 320; /* of a tokenizer's vocabulary */
/* Allowances for the CUDA context with its libraries' kernels, and for NCCL's buffers: an axis
 * connects all pairs of its ranks, and a pipeline only a few. */
static const int64_t CONTEXT_BYTES = GIB, AXIS_BYTES = 1536 * MIB, PIPELINE_BYTES = 512 * MIB;

static int64_t threads_on(const struct plan *plan, int mesh)
{
    return MAX(MAX(plan->request.config->train.threads, plan->sites[mesh].machine->threads), 1);
}

/* Beyond what THREAD_BYTES allows for. When generating, the workspaces are sized for the longest
 * text, like the cache of keys and values, and only what the text reaches is ever resident. */
static int64_t thread_workspace_bytes(const struct memplan *m)
{
    if (m->plan->purpose == PURPOSE_GENERATE)
        return 0;
    return threads_on(m->plan, m->coords.mesh) * MAX(m->thread_bytes - THREAD_BYTES, 0);
}

static bool has_owners(const struct plan *plan, int mesh)
{
    EACH (node, plan->residents[mesh].nodes)
        if (runs_on_owner(node))
            return true;
    return false;
}

int64_t estimate_overhead_bytes(const struct plan *plan, int mesh)
{
    const struct layout *layout = &plan->layout;
    const struct axes *axes = layout->meshes[mesh].axes;
    int in_use = 0;

    for (int axis = 0; axis < axes->count; axis++)
        in_use += axes->at[axis].degree > 1;
    in_use += in_use > 1 && has_owners(plan, mesh); /* whose transfers cross all axes at once */
    if (plan_device(plan, mesh) == DEVICE_CUDA)
        return DEVICE_WORKSPACE_BYTES + CONTEXT_BYTES + in_use * AXIS_BYTES +
               (layout->pp > 1) * PIPELINE_BYTES;
    return PROGRAM_BYTES +
           (layout->ranks > 1) * (MPI_BYTES + (1 + MAX(in_use, 1)) * (int64_t)WINDOW_BYTES) +
           threads_on(plan, mesh) * THREAD_BYTES + plan->graph->nodes.count * BYTES_PER_NODE +
           plan->request.data->vocab * BYTES_PER_TOKEN;
}

int64_t estimate_snapshot_bytes(const struct plan *plan, struct rank_coords coords)
{
    int64_t elements = 0;

    EACH (kept, plan->graph->persistent)
        if (!kept.parameter->in_base && plan_holds(plan, coords, kept.value) &&
            kept.value->dtype == DTYPE_F32) {
            struct box owned = plan_owned_piece(plan, coords, kept.value);

            elements += box_count(&owned);
        }
    return elements * (int64_t)sizeof(float);
}

static struct rank_estimate memory_of(const struct memplan *m)
{
    bool copies = plan_holds_snapshots(m->plan, m->coords.mesh);
    struct rank_estimate estimate = {
        .parameter_bytes = m->parameter_bytes,
        .gradient_bytes = m->gradient_bytes,
        .state_bytes = m->state_bytes,
        .activation_bytes = m->activation_bytes,
        .snapshot_bytes = copies ? estimate_snapshot_bytes(m->plan, m->coords) : 0,
        .overhead_bytes =
            estimate_overhead_bytes(m->plan, m->coords.mesh) + thread_workspace_bytes(m),
    };

    estimate.peak_bytes = m->total_bytes + estimate.snapshot_bytes + estimate.overhead_bytes;
    return estimate;
}

int64_t estimate_peak_bytes(const struct memplan *memplan)
{
    return memory_of(memplan).peak_bytes;
}

static struct rank_estimate memory_at(const struct plan *plan, struct rank_coords coords)
{
    struct arena arena = {0};
    struct rank_estimate estimate = memory_of(memplan_build(&arena, plan, coords));

    arena_free(&arena);
    return estimate;
}

static struct rank_coords coords_at(const struct layout *layout, int mesh, int index)
{
    return (struct rank_coords){.rank = layout->meshes[mesh].ranks[index],
                                .mesh = mesh,
                                .at = mesh_coordinates(&layout->meshes[mesh], index)};
}

int64_t estimate_largest_peak(const struct plan *plan)
{
    struct arena arena = {0};
    int64_t largest = 0;

    for (int mesh = 0; mesh < plan->layout.pp; mesh++) {
        const int *firsts = alike_ranks(&arena, plan, mesh);

        for (int i = 0; i < plan->layout.meshes[mesh].size; i++) {
            if (firsts[i] != i)
                continue;

            int64_t peak = memory_at(plan, coords_at(&plan->layout, mesh, i)).peak_bytes;
            largest = MAX(largest, peak);
        }
    }
    arena_free(&arena);
    return largest;
}

bool plan_fits(const struct plan *plan)
{
    return !plan->request.memory_limit || estimate_largest_peak(plan) <= plan->request.memory_limit;
}

/* Traffic */

int64_t estimate_sent_bytes(const struct plan *plan, const struct node *reshard,
                            struct binding binding, int rank)
{
    struct move move = move_of(reshard, &plan->layout);

    return move_sent_bytes(&move, binding, rank);
}

int64_t estimate_sent_over(const struct rank_estimate *rank, const struct axes *axes,
                           const char *name)
{
    axis_set named = axes_named(axes, name);
    int64_t bytes = 0;

    for (int axis = 0; axis < axes->count; axis++)
        bytes += axis_in(named, axis) ? rank->traffic.sent_over[axis] : 0;
    return bytes;
}

struct rank_estimate *estimate_ranks(struct arena *arena, const struct plan *plan)
{
    const struct layout *layout = &plan->layout;
    struct rank_estimate *ranks = NEW_ARRAY(arena, struct rank_estimate, layout->ranks);
    const int **firsts = NEW_ARRAY(arena, const int *, layout->pp);

    for (int m = 0; m < layout->pp; m++) {
        const struct mesh *mesh = &layout->meshes[m];

        firsts[m] = alike_ranks(arena, plan, m);
        for (int i = 0; i < mesh->size; i++)
            ranks[mesh->ranks[i]] = firsts[m][i] < i ? ranks[mesh->ranks[firsts[m][i]]]
                                                     : memory_at(plan, coords_at(layout, m, i));
    }

    const struct rank_traffic *traffic = traffic_count(arena, plan, firsts);
    for (int rank = 0; rank < layout->ranks; rank++)
        ranks[rank].traffic = traffic[rank];
    return ranks;
}
