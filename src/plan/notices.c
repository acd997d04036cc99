/* notices.c: what works as it was set, but may not be what the user meant. */
#include "cost/unfused.h"
#include "ops/ops.h"
#include "parallel/experts/dispatch.h"
#include "parallel/zero.h"
#include "passes/positions.h"
#include "passes/update.h"
#include "plan/memplan.h"
#include "plan/search/search.h"

static const char *device_notice(const struct plan *plan)
{
    if (plan->request.machine->device == plan->request.device)
        return NULL;
    return plan->request.device == DEVICE_CUDA
               ? "parallel.cluster describes CPUs, so the layout, its times and the memory limit "
                 "are for those, and not for this job's GPUs"
               : "parallel.cluster describes GPUs, so the layout, its times and the memory limit "
                 "are for those, and not for this job's CPUs";
}

static const char *group_notice(struct arena *arena, const struct plan *plan)
{
    const struct layout *layout = &plan->layout;
    int asked = (int)plan->request.config->parallel.zero_group;

    for (const struct mesh *mesh = layout->meshes; asked && mesh < layout->meshes + layout->pp;
         mesh++) {
        int dp = axes_degree(mesh->axes, "dp"), size = zero_group_size(mesh);

        if (size != asked)
            return arena_printf(
                arena, "parallel.zero_group = %d %s dp %d, so ZeRO splits over %d replica%s", asked,
                asked > dp ? "is above" : "does not divide", dp, size, size > 1 ? "s" : "");
    }
    return NULL;
}

static const char *dispatch_notice(const struct plan *plan)
{
    bool is_idle = plan->request.config->parallel.dispatch != DISPATCH_AUTO &&
                   !dispatch_describe(plan->graph, &plan->layout);

    return is_idle && plan->purpose == PURPOSE_TRAIN
               ? "parallel.dispatch has no effect, as parallel.ep splits no experts in this layout"
               : NULL;
}

static const char *dropout_notice(const struct plan *plan)
{
    if (plan->purpose != PURPOSE_TRAIN || plan_drops(plan))
        return NULL;
    EACH (node, plan->graph->nodes)
        if (node->op->is_random && node->op->is_random(node))
            return "the model's dropout is off under DPO, as the reference is scored without it";
    return NULL;
}

/* An adapter freezes these two kinds with the rest of its base, though nothing has trained them. */
static const char *fresh_notice(struct arena *arena, const struct plan *plan)
{
    struct error told_before;
    bool *is_fresh;

    if (model_match_parameters(plan->graph, "model.fresh", plan->request.config->model.fresh,
                               &is_fresh, &told_before) != 0)
        return NULL;
    EACH (parameter, plan->graph->parameters)
        if (parameter->in_base && is_fresh[parameter->index])
            return arena_printf(
                arena,
                "model.fresh draws %s, which then stays frozen; to train it, add it "
                "to lora.train",
                parameter->name);
    return NULL;
}

static const char *added_tokens_notice(struct arena *arena, const struct plan *plan)
{
    EACH (parameter, plan->graph->parameters)
        if (parameter->in_base && parameter->has_token_rows &&
            plan->request.config->data.add_tokens.count)
            return arena_printf(
                arena,
                "the rows of data.add_tokens in %s stay frozen, so those tokens can "
                "hardly be learned; add it to lora.train",
                parameter->name);
    return NULL;
}

/* By mesh: the axes over which some computation is split. */
static axis_set *working_axes(struct arena *arena, const struct plan *plan)
{
    axis_set *working = NEW_ARRAY(arena, axis_set, plan->layout.pp);

    EACH (node, plan->graph->nodes)
        for (int axis = 0; node->op != &op_reshard && axis < MAX_AXES; axis++)
            if (node->rule[axis].label)
                working[layout_mesh_index(&plan->layout, node->stage)] |= 1U << axis;
    return working;
}

static const char *repetition_notice(struct arena *arena, const struct layout *layout,
                                     const axis_set *working, int axis)
{
    int first = 0, repeating = 0;

    for (int m = layout->pp - 1; m >= 0; m--)
        if (layout->meshes[m].axes->at[axis].degree > 1 && !axis_in(working[m], axis)) {
            first = m;
            repeating++;
        }
    if (!repeating)
        return NULL;

    const struct axis *idle = &layout->meshes[first].axes->at[axis];
    const char *where = repeating == layout->pp ? ""
                        : repeating == 1
                            ? arena_printf(arena, " on mesh %d", first)
                            : arena_printf(arena, " on mesh %d and %d more", first, repeating - 1);
    if (idle->role == SPLITS_POSITIONS)
        return arena_printf(arena,
                            "no layer%s has positions to split over cp, so its %d ranks repeat the "
                            "same work; give them to dp",
                            where, idle->degree);
    return arena_printf(
        arena,
        "no layer%s is split over %s, so its %d ranks repeat the same work; split a "
        "weight over it with parallel.shard, or give its ranks to dp",
        where, idle->name, idle->degree);
}

static void add_notice(struct arena *arena, name_list *notices, const char *notice)
{
    if (notice)
        PUSH(arena, *notices, notice);
}

static const char *long_rope_notice(struct arena *arena, const struct graph *graph)
{
    if (!graph->short_positions)
        return NULL;
    return arena_printf(arena,
                        "texts may pass %" PRId64 " tokens, so LongRoPE's long factors apply to "
                        "all; transformers takes the short ones for a batch that stays within that",
                        graph->short_positions);
}

static bool runs_on_gpu(const struct plan *plan, const struct node *node)
{
    return plan_device(plan, layout_mesh_index(&plan->layout, node->stage)) == DEVICE_CUDA;
}

static const char *unfused_notice(struct arena *arena, const struct plan *plan)
{
    EACH (node, plan->graph->nodes) {
        if (!node->op->unfused_for || !runs_on_gpu(plan, node))
            continue;

        struct rank_coords first = {.mesh = layout_mesh_index(&plan->layout, node->stage)};
        struct call call = planned_call(plan, first, node);
        struct box pieces[MAX_INPUTS + MAX_OUTPUTS];

        call_pieces(&call, pieces);

        const char *setting =
            unfused_reason(plan->sites[first.mesh].machine, node, pieces, plan_drops(plan));
        if (setting)
            return arena_printf(
                arena,
                "cuDNN is not used for attention with %s, so %s and those like it will be slow",
                setting, node->layer->path);
    }
    return NULL;
}

static const char *precision_notice(const struct plan *plan)
{
    const struct amp_config *amp = &plan->request.config->amp;

    EACH (node, plan->graph->nodes)
        if (amp->level == AMP_O0 && !amp->tf32 && node->op->flops && runs_on_gpu(plan, node))
            return "fp32 leaves the GPU's tensor cores idle; amp.level = \"O2\" uses them, in bf16";
    return NULL;
}

name_list plan_notices(struct arena *arena, const struct plan *plan)
{
    const struct axes *axes = layout_axes(&plan->layout);
    const axis_set *working = working_axes(arena, plan);
    name_list notices = {0};

    if (plan->purpose == PURPOSE_TRAIN) {
        notices = update_notices(arena, plan->graph, plan->request.config);
        add_notice(arena, &notices, fresh_notice(arena, plan));
        add_notice(arena, &notices, added_tokens_notice(arena, plan));
        add_notice(arena, &notices, precision_notice(plan));
    }
    add_notice(arena, &notices, device_notice(plan));
    add_notice(arena, &notices, group_notice(arena, plan));
    add_notice(arena, &notices, dispatch_notice(plan));
    add_notice(arena, &notices, search_advise_cp(arena, plan));
    add_notice(arena, &notices, dropout_notice(plan));
    add_notice(arena, &notices, unfused_notice(arena, plan));
    add_notice(arena, &notices, long_rope_notice(arena, plan->graph));
    for (int axis = 0; axis < axes->count; axis++)
        if (!axis_in(axes_of_samples(axes), axis))
            add_notice(arena, &notices, repetition_notice(arena, &plan->layout, working, axis));
    return notices;
}

const char *plan_warning(struct arena *arena, const struct plan *plan)
{
    const struct data_input *next_tokens = graph_input(plan->graph, INPUT_TARGETS);

    if (plan->purpose == PURPOSE_GENERATE || !next_tokens || !next_tokens->is_target)
        return NULL;
    EACH (node, plan->graph->nodes)
        if (node->op->is_causal && !node->op->is_causal(node))
            return arena_printf(arena,
                                "%s is not causal, and a text's targets are its next tokens, so "
                                "the model reads its own targets; remove causal = false, or give "
                                "the targets in a tensors file",
                                node->layer->path);

    const struct node *sum = positions_first_summed(plan->graph);
    return sum ? arena_printf(
                     arena,
                     "%s works over all positions, and a text's targets are its next tokens, so "
                     "unless later positions are masked, the model reads its own targets",
                     sum->layer->path)
               : NULL;
}
