/* compile.c: runs the passes in order. */
#include "graph/rules.h"
#include "ops/ops.h"
#include "parallel/annotations.h"
#include "parallel/complete.h"
#include "parallel/exact/leaves.h"
#include "parallel/experts/dispatch.h"
#include "parallel/owners.h"
#include "parallel/reshard.h"
#include "parallel/sync.h"
#include "parallel/zero.h"
#include "passes/autodiff.h"
#include "passes/exact/loss_terms.h"
#include "passes/exact/rounding.h"
#include "passes/fusion.h"
#include "passes/padding.h"
#include "passes/positions.h"
#include "passes/recompute.h"
#include "passes/stacking.h"
#include "passes/types/precision.h"
#include "passes/types/storage.h"
#include "passes/types/widening.h"
#include "passes/update.h"
#include "pipeline/cuts.h"
#include "plan/search/choices.h"
#include "plan/timing.h"

enum { PROMPT_POSITIONS = 128 }; /* that a causal model takes at a time when generating */

/* Of gradients that are reduced together: about what is computed while they travel. */
static const int64_t CPU_BUCKET_BYTES = 2 * MIB, GPU_BUCKET_BYTES = 128 * MIB;

/* For most parameters; a group may have another optimizer. */
static int state_count(const struct plan *plan)
{
    const struct optimizer_config *config = &plan->request.config->optimizer;

    return plan->purpose == PURPOSE_TRAIN ? optimizer_kind_of(config->type)->state_count(config)
                                          : 0;
}

static double weight_bytes(const struct plan *plan, const struct mesh *mesh,
                           struct weights_load load, double unsharded)
{
    return sizeof(float) * zero_copies(&plan->layout, mesh, unsharded, state_count(plan)) *
               load.parameters +
           zero_weight_share(&plan->layout, mesh, unsharded) * load.frozen_bytes;
}

/* A rough count that steers automatic cuts. The memory plan has the last word. */
static double stage_bytes(const void *context, int stage, struct load load)
{
    const struct plan *plan = context;
    const struct layout *layout = &plan->layout;
    const struct mesh *mesh = layout_mesh(layout, stage);
    double ep = axes_role_degree(mesh->axes, SPLITS_EXPERTS);
    double weights =
        weight_bytes(plan, mesh, load.dense, 1) + weight_bytes(plan, mesh, load.experts, 1 / ep);
    double kept = load.activation_bytes + MIN(ep * load.picked_bytes, load.pickable_bytes);
    double pieces = axes_role_degree(mesh->axes, SPLITS_WEIGHTS);
    double in_flight = schedule_in_flight(layout, layout_mesh_index(layout, stage));

    return layout->chunks * (weights / pieces + in_flight * kept / mesh->size);
}

/* Each part is handed over where it is made, and as it lies. */
static void add_output(struct graph *graph, const struct graph_output *output)
{
    EACH (part, output->parts)
        node_work_in(graph_append(graph, (struct node){.op = &op_output,
                                                       .layer = part->producer->layer,
                                                       .in = {part},
                                                       .phase = PHASE_FORWARD,
                                                       .stage = part->stage,
                                                       .forward_only = output->forward_only}),
                     part->placement);
}

/* It comes after the rounding of exact sums, which moves them. */
static int add_sums_output(struct graph *graph, struct error *err)
{
    const struct graph_output declared = {.name = OUTPUT_SUMS, .total = TOTAL_NONE};
    struct value *sums;

    TRY(loss_find_sums(graph, &sums, err));
    add_output(graph, graph_report(graph, declared, sums));
    return 0;
}

static const struct axes *const *axes_of_stages(const struct plan *plan)
{
    int stages = layout_stages(&plan->layout);
    const struct axes **axes = NEW_ARRAY(plan->graph->arena, const struct axes *, stages);

    for (int stage = 0; stage < stages; stage++)
        axes[stage] = layout_mesh(&plan->layout, stage)->axes;
    return axes;
}

static const bool *stages_on_gpu(const struct plan *plan)
{
    int stages = layout_stages(&plan->layout);
    bool *on_gpu = NEW_ARRAY(plan->graph->arena, bool, stages);

    for (int stage = 0; stage < stages; stage++)
        on_gpu[stage] = plan_device(plan, layout_mesh_index(&plan->layout, stage)) == DEVICE_CUDA;
    return on_gpu;
}

static const struct expert_link *expert_links(const struct plan *plan)
{
    struct expert_link *links = NEW_ARRAY(plan->graph->arena, struct expert_link, plan->layout.pp);

    for (int mesh = 0; mesh < plan->layout.pp; mesh++)
        links[mesh] = (struct expert_link){.machine = plan->sites[mesh].machine,
                                           .near = plan->sites[mesh].near};
    return links;
}

static int make_exact(const struct plan *plan, struct error *err)
{
    for (int mesh = 0; mesh < plan->layout.pp; mesh++)
        if (plan_device(plan, mesh) == DEVICE_CUDA)
            return FAIL(err, config_loc(plan->request.config, "train.exact"),
                        "train.exact cannot run on a GPU (device \"cuda\"); remove it, or set "
                        "train.device = \"cpu\"");
    return leaves_assign(plan->graph, MOST_LEAF, err);
}

static int transform(struct plan *plan, const struct plan_request *request, struct error *err)
{
    const struct config *config = request->config;
    const struct layout *layout = &plan->layout;
    struct graph *graph = plan->graph;
    const struct axes *const *axes = axes_of_stages(plan);
    const bool *on_gpu = stages_on_gpu(plan);
    struct stage_memory memory = {
        .bytes = stage_bytes, .context = plan, .limit = layout->stage_budget};
    const struct machine **machines = NEW_ARRAY(graph->arena, const struct machine *, layout->pp);

    for (int mesh = 0; mesh < layout->pp; mesh++)
        machines[mesh] = plan->sites[mesh].machine;
    EACH (pattern, layout->recompute)
        TRY(model_check_pattern(graph, pattern, err));
    /* A trained model is scored and sampled without the axes that it was trained on. */
    if (plan->purpose == PURPOSE_TRAIN || config->parallel.shard.count ||
        config->parallel.meshes.count)
        TRY(annotations_check_names(graph, &config->parallel, layout_axes(layout), err));
    TRY(precision_assign(graph, &config->amp, err));
    TRY(storage_assign(graph, config, plan->purpose == PURPOSE_TRAIN, request->stored, err));
    if (config->train.exact && plan->purpose != PURPOSE_GENERATE)
        TRY(make_exact(plan, err));
    TRY(cuts_assign(graph, layout, choice_cuts(request), machines, &memory, err));
    plan->fullest_stage = memory.largest;
    TRY(complete_placements(graph, layout, err));
    if (plan->purpose == PURPOSE_GENERATE)
        TRY(model_keep_logits(graph, err));
    if (graph->is_exact)
        loss_terms_separate(graph);
    EACH (output, graph->outputs)
        add_output(graph, output);
    if (plan->purpose == PURPOSE_TRAIN)
        TRY(autodiff_run(graph, err));
    if (graph->is_exact)
        rounding_insert(graph, layout->micro_batches);
    if (request->data->scores_rows)
        TRY(add_sums_output(graph, err));
    TRY(dispatch_insert(graph, layout, config->parallel.dispatch,
                        config_loc(config, "parallel.dispatch"), expert_links(plan), err));
    if (plan->purpose == PURPOSE_TRAIN) {
        sync_gradients(graph, layout);
        rounding_finish_gradients(graph);
        TRY(update_append(graph, &config->optimizer, err));
        owners_assign(graph, layout);
    }
    widening_insert(graph, axes, on_gpu);
    reshard_insert(graph, layout);

    const int *segment = recompute_segments(graph, layout->recompute);
    fusion_run((struct fusion){.graph = graph,
                               .binding = layout_binding(layout),
                               .axes = axes,
                               .on_gpu = on_gpu,
                               .segment = segment,
                               .generates = plan->purpose == PURPOSE_GENERATE});
    recompute_run(graph, segment);
    reshard_mark_in_place(graph, layout);
    stacking_assign(graph, axes, on_gpu);
    padding_assign(graph, on_gpu);
    return 0;
}

static int schedule(struct arena *arena, struct plan *plan, enum pass pass, struct error *err)
{
    struct schedule actions = schedule_generate(arena, &plan->layout, pass == PASS_FORWARD);
    struct simulation played;

    TRY(schedule_verify(&actions, err));
    plan->timelines[pass] = timeline_build(arena, &actions, &plan->programs);
    return timeline_simulate(arena, &plan->timelines[pass], (struct unit_costs){0}, &played, err);
}

static struct residents *residents_beside(const struct plan *plan, const struct value *value)
{
    return &plan->residents[layout_mesh_index(&plan->layout, value->stage)];
}

/* So that the work for a rank grows with its mesh's part of the graph, and not with the whole. */
static void list_residents(struct arena *arena, struct plan *plan)
{
    plan->residents = NEW_ARRAY(arena, struct residents, plan->layout.pp);
    EACH (value, plan->graph->values) {
        struct residents *there = residents_beside(plan, value);

        PUSH(arena, there->values, value);
    }
    EACH (node, plan->graph->nodes)
        if (node->noutputs > 0) {
            struct residents *there = residents_beside(plan, node->out[0]);

            PUSH(arena, there->nodes, node);
        }
    EACH (bucket, plan->programs.buckets) {
        struct residents *there = residents_beside(plan, bucket->reshards.at[0]->out[0]);

        PUSH(arena, there->buckets, bucket);
    }
}

static bool generates_with_cache(const struct graph *graph)
{
    return model_logits(graph) && positions_may_be_cached(graph, model_logits(graph));
}

/* Origins have 32 bits. */
static bool can_number_tokens(const struct plan *plan)
{
    const struct shape *sample = &graph_input(plan->graph, INPUT_TOKENS)->value->shape;

    return plan->request.config->train.batch * shape_count(sample) <= INT32_MAX;
}

static enum batching choose_batching(struct plan *plan)
{
    if (plan->purpose == PURPOSE_GENERATE || !(plan->request.data->mean_length > 0))
        return BATCHING_WHOLE;
    if (can_number_tokens(plan) && positions_separate_examples(plan->graph, plan_drops(plan)))
        return BATCHING_PACKED;
    return positions_may_be_padded(plan->graph) ? BATCHING_SORTED : BATCHING_WHOLE;
}

static int score_pairs(struct graph *graph, const struct config *config, struct error *err)
{
    TRY(dpo_replace_loss(graph, config->objective.beta, err));
    if (!positions_separate_examples(graph, false)) {
        const struct layer *layer = positions_joining_examples(graph, false)->layer;

        return FAIL(
            err, layer->loc,
            "%s: objective.type = \"dpo\" needs a causal model, in which a pair's answers do "
            "not see each other; remove causal = false, and any other layer that works "
            "across positions",
            layer->path);
    }
    return 0;
}

/* So that bytes can be counted in 64 bits. */
static int check_batch_size(const struct graph *graph, const struct config *config,
                            struct error *err)
{
    EACH (layer, graph->layers) {
        const struct shape *shape = &layer->result->shape;

        if (shape_has_samples(shape) &&
            shape_count(shape) > ((int64_t)1 << 60) / config->train.batch)
            return FAIL(err, config_loc(config, "train.batch"),
                        "%s is %s; over train.batch's %" PRId64
                        " samples a tensor holds at most 2^60 elements",
                        layer->path, shape_format(shape).text, config->train.batch);
    }
    return 0;
}

/* A mesh that names another device than the described one gets a typical one. */
static const struct machine *machine_for(struct arena *arena, const struct plan_request *request,
                                         const struct mesh *mesh)
{
    bool differs = mesh->device != DEVICE_AUTO && mesh->device != request->machine->device;

    return differs ? machine_for_job(arena, machine_built_in(mesh->device), request->config)
                   : request->machine;
}

int plan_compile(struct arena *arena, const struct plan_request *request,
                 const struct layout *layout, struct plan **compiled, struct error *err)
{
    const struct config *config = request->config;
    struct plan *plan = NEW(arena, struct plan);

    *plan = (struct plan){.purpose = request->purpose,
                          .request = *request,
                          .layout = *layout,
                          .sites = NEW_ARRAY(arena, struct site, layout->pp)};
    for (int mesh = 0; mesh < layout->pp; mesh++)
        plan->sites[mesh] =
            site_of(&layout->meshes[mesh], machine_for(arena, request, &layout->meshes[mesh]));
    TRY(model_build(arena, request->model, request->data, config->parallel.shard,
                    config->train.freeze, &plan->graph, err));
    TRY(check_batch_size(plan->graph, config, err));
    if (plan->purpose == PURPOSE_GENERATE && generates_with_cache(plan->graph)) {
        plan->layout.positions = PROMPT_POSITIONS;
        positions_separate_texts(plan->graph);
    }
    if (plan->purpose != PURPOSE_GENERATE && request->data->has_documents)
        TRY(positions_separate_documents(plan->graph, err));
    if (request->data->is_paired)
        TRY(score_pairs(plan->graph, config, err));
    plan->batching = choose_batching(plan);
    if (plan->purpose != PURPOSE_GENERATE && request->data->mean_length > 0)
        positions_give_lengths(plan->graph);
    TRY(transform(plan, request, err));
    plan->programs = programs_build(plan->graph, &plan->layout,
                                    request->machine->device == DEVICE_CUDA ? GPU_BUCKET_BYTES
                                                                            : CPU_BUCKET_BYTES);
    list_residents(arena, plan);
    for (int pass = 0; pass < plan_pass_count(plan); pass++)
        TRY(schedule(arena, plan, (enum pass)pass, err));
    *compiled = plan;
    return 0;
}
