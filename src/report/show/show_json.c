/* show_json.c: a plan's layout, time and memory, for programs. */
#include "parallel/experts/dispatch.h"
#include "parallel/zero.h"
#include "pipeline/cuts.h"
#include "report/show/show.h"
#include "text/json_text.h"

static json_t *degrees_json(const struct mesh *mesh)
{
    const struct axes *axes = mesh->axes;
    json_t *further = json_object();

    for (const struct axis *axis = axes->at; axis < axes->at + axes->count; axis++)
        if (axis_is_further(axis))
            json_object_set_new(further, axis->name, json_integer(axis->degree));
    return json_pack("{s:i, s:i, s:i, s:i, s:o, s:i}", "mp", axes_degree(axes, "mp"), "dp",
                     axes_degree(axes, "dp"), "ep", axes_degree(axes, "ep"), "cp",
                     axes_degree(axes, "cp"), "axes", further, "zero_group", zero_group_size(mesh));
}

json_t *mesh_json(const struct mesh *mesh)
{
    json_t *json = degrees_json(mesh), *ranks = json_array();

    for (int i = 0; i < mesh->size; i++)
        json_array_append_new(ranks, json_integer(mesh->ranks[i]));
    json_object_set_new(json, "ranks", ranks);
    return json;
}

static json_t *stage_json(const struct plan *plan, int stage)
{
    json_t *json = json_pack("{s:s}", "first", stage_first_layer(plan->graph, stage));

    json_object_update_new(json, mesh_json(layout_mesh(&plan->layout, stage)));
    return json;
}

static json_t *rank_json(struct arena *arena, const struct rank_estimate *r,
                         const struct axes *axes)
{
    const struct {
        const char *key;
        int64_t count;
    } fields[] = {
        {"peak_bytes", r->peak_bytes},
        {"parameter_bytes", r->parameter_bytes},
        {"gradient_bytes", r->gradient_bytes},
        {"state_bytes", r->state_bytes},
        {"activation_bytes", r->activation_bytes},
        {"snapshot_bytes", r->snapshot_bytes},
        {"overhead_bytes", r->overhead_bytes},
        {"sent_bytes", r->traffic.sent_bytes},
        {"sent_mp_bytes", estimate_sent_over(r, axes, "mp")},
        {"sent_dp_bytes", estimate_sent_over(r, axes, "dp")},
        {"sent_pp_bytes", r->traffic.sent_between_meshes},
        {"calls", r->traffic.calls},
    };
    json_t *rank = json_object();

    for (int i = 0; i < COUNT(fields); i++)
        json_object_set_new(rank, fields[i].key, json_integer(fields[i].count));
    for (int axis = 0; axis < axes->count; axis++)
        if (axis_is_optional(&axes->at[axis]))
            json_object_set_new(rank, arena_printf(arena, "sent_%s_bytes", axes->at[axis].name),
                                json_integer(r->traffic.sent_over[axis]));
    return rank;
}

static json_t *layout_json(const struct layout *layout, double seconds)
{
    json_t *json = degrees_json(&layout->meshes[0]), *recompute = json_array();

    EACH (pattern, layout->recompute)
        json_array_append_new(recompute, json_legible(pattern->text));
    json_object_update_new(
        json, json_pack("{s:i, s:s, s:i, s:i, s:i, s:b, s:o, s:f}", "pp", layout->pp, "schedule",
                        schedule_name(layout->schedule), "chunks", layout->chunks, "micro_batches",
                        layout->micro_batches, "zero", layout->zero, "sequence", layout->sequence,
                        "recompute", recompute, "step_ms", seconds * 1e3));
    return json;
}

static json_t *runners_up_json(const struct plan *plan)
{
    json_t *all = json_array();

    EACH (trial, plan->runners_up) {
        json_t *one = layout_json(&trial.layout, trial.seconds);

        json_object_set_new(one, "peak_bytes", json_integer(trial.peak_bytes));
        json_array_append_new(all, one);
    }
    return all;
}

int show_json(FILE *out, const struct plan *plan, const struct planned_run *run, struct error *err)
{
    const struct layout *layout = &plan->layout;
    const struct machine *machine = plan->request.machine;
    const struct rank_estimate *estimates = estimate_ranks(plan->graph->arena, plan);
    struct time_estimate time;

    TRY(estimate_time(plan->graph->arena, plan, &time, err));

    json_t *root = layout_json(layout, time.seconds), *stages = json_array(), *ranks = json_array();
    for (int stage = 0; stage < layout_stages(layout); stage++)
        json_array_append_new(stages, stage_json(plan, stage));
    for (int rank = 0; rank < layout->ranks; rank++)
        json_array_append_new(ranks,
                              rank_json(plan->graph->arena, &estimates[rank], layout_axes(layout)));
    json_object_set_new(root, "steps", run->steps ? json_integer(run->steps) : json_null());
    json_object_set_new(root, "dispatch", json_pack("s?", dispatch_describe(plan->graph, layout)));
    json_object_set_new(root, "bubble", json_real(time.bubble));
    json_object_set_new(root, "tokens_per_s", json_real(time.tokens_per_second));
    if (plan->request.data->is_paired)
        json_object_set_new(root, "scoring_ms", json_real(time.forward_seconds * 1e3));
    json_object_set_new(root, "parameters", json_integer(graph_parameter_count(plan->graph)));
    json_object_set_new(root, "precision", json_string(config_precision(plan->request.config)));
    json_object_set_new(root, "machine", json_legible(machine->name));
    json_object_set_new(root, "measured", json_boolean(machine->measured));
    json_object_set_new(root, "runners_up", runners_up_json(plan));
    json_object_set_new(root, "stages", stages);
    json_object_set_new(root, "ranks", ranks);
    json_print_line(out, root, JSON_REAL_PRECISION(6));
    json_decref(root);
    return 0;
}
