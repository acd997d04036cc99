/* show_summary.c: a plan on one screen. */
#include "parallel/experts/dispatch.h"
#include "parallel/zero.h"
#include "pipeline/cuts.h"
#include "report/show/show.h"
#include "text/escape.h"

enum { MOST_MESH_ROWS = 16 };

static bool meshes_are_equal(const struct layout *layout)
{
    for (int m = 1; m < layout->pp; m++)
        if (!axes_same_degrees(layout->meshes[m].axes, layout_axes(layout)))
            return false;
    return true;
}

static const char *mesh_describe(struct arena *arena, const struct axes *axes)
{
    const char *text = arena_printf(arena, "mp %d", axes_degree(axes, "mp"));

    for (const struct axis *axis = axes->at; axis < axes->at + axes->count; axis++)
        if (axis_is_optional(axis))
            text = arena_printf(arena, "%s x %s %d", text, axis->name, axis->degree);
    return arena_printf(arena, "%s x dp %d", text, axes_degree(axes, "dp"));
}

static bool has_zero_groups(const struct layout *layout)
{
    return __builtin_popcount(axes_named(layout_axes(layout), "dp")) > 1;
}

const char *layout_describe(struct arena *arena, const struct layout *layout)
{
    bool equal = meshes_are_equal(layout);
    const char *text = "";

    for (int m = 0; m < (equal ? 1 : layout->pp); m++)
        text = arena_printf(arena, "%s%s%s", text, m ? " | " : "",
                            mesh_describe(arena, layout->meshes[m].axes));
    if (equal)
        text = arena_printf(arena, "%s x pp %d", text, layout->pp);
    if (layout_stages(layout) > 1)
        text = arena_printf(arena, "%s, %s over %d stages", text, schedule_name(layout->schedule),
                            layout_stages(layout));
    text = arena_printf(arena, "%s, %d micro-batch%s", text, layout->micro_batches,
                        layout->micro_batches > 1 ? "es" : "");
    if (layout->zero)
        text = arena_printf(arena, "%s, ZeRO %d", text, layout->zero);
    for (int m = 0; has_zero_groups(layout) && m < (equal ? 1 : layout->pp); m++)
        text = arena_printf(arena, "%s%s%d", text, m ? " | " : " in groups of ",
                            zero_group_size(&layout->meshes[m]));
    if (layout->sequence)
        text = arena_printf(arena, "%s, sequence parallel", text);
    EACH (pattern, layout->recompute)
        text = arena_printf(arena, "%s%s %s", text, pattern_index ? "" : ", recomputing",
                            pattern->text);
    return text;
}

static struct label format_step(double seconds)
{
    struct label label;

    snprintf(label.text, sizeof label.text, seconds < 1 ? "%.1f ms" : "%.2f s",
             seconds < 1 ? seconds * 1e3 : seconds);
    return label;
}

static void print_machines(FILE *out, const struct plan *plan)
{
    for (int mesh = 0; mesh < plan->layout.pp; mesh++) {
        const struct machine *machine = plan->sites[mesh].machine;
        int first = 0;

        while (plan->sites[first].machine != machine)
            first++;
        if (first == mesh)
            fprintf(out, "machine  %s; %s\n", escape_line(plan->graph->arena, machine->name),
                    machine->measured ? "measured" : "not measured, so times are estimates");
    }
}

/* As many as fit on a line. */
static void print_stages(FILE *out, const struct plan *plan)
{
    int stages = layout_stages(&plan->layout);

    for (int stage = 0, column = 0; stages > 1 && stage < stages; stage++) {
        const char *first = stage_first_layer(plan->graph, stage);

        if (stage && column + strlen(first) + strlen(", , and 999 more") > SCREEN_COLUMNS) {
            fprintf(out, ", and %d more\n", stages - stage);
            return;
        }
        column += fprintf(out, "%s%s%s", stage ? ", " : "stages   from ", first,
                          stage + 1 < stages ? "" : "\n");
    }
}

static void print_times(FILE *out, const struct plan *plan, const struct planned_run *run,
                        const struct time_estimate *time)
{
    int64_t shown = run->steps ? run->steps - run->taken : 1000;

    fprintf(out, "step     %s, %s %s/s, bubble %.0f%%\n", format_step(time->seconds).text,
            format_count(time->tokens_per_second).text,
            plan->request.data->seq_len ? "tokens" : "samples", time->bubble * 100);
    fprintf(out, "run      %s for %s%" PRId64 " %ssteps, without validation and saving\n",
            format_duration((double)shown * time->seconds).text, run->steps ? "" : "every ", shown,
            run->steps && run->taken ? "more " : "");
    if (plan->request.data->is_paired)
        fprintf(out, "scoring  %s for each batch of new pairs, before the first step\n",
                format_step(time->forward_seconds).text);
    EACH (line, run->lines)
        fprintf(out, "%-9s%s\n", line.name, line.text);
}

static const struct rank_estimate *fullest_of(const struct mesh *mesh,
                                              const struct rank_estimate *ranks)
{
    const struct rank_estimate *fullest = &ranks[mesh->ranks[0]];

    for (int i = 1; i < mesh->size; i++)
        if (ranks[mesh->ranks[i]].peak_bytes > fullest->peak_bytes)
            fullest = &ranks[mesh->ranks[i]];
    return fullest;
}

/* The other axes come after pp, in columns as wide as their names need. */
static int column_width(const struct axis *axis)
{
    return MAX((int)strlen(axis->name) + 1, 10);
}

static void print_heading(FILE *out, const struct axes *axes)
{
    fprintf(out, "%4s%10s%11s%10s%10s%12s%10s%10s%10s%10s", "mesh", "peak", "parameters",
            "gradients", "state", "activations", "other", "sent: mp", "dp", "pp");
    for (const struct axis *axis = axes->at; axis < axes->at + axes->count; axis++)
        if (axis_is_optional(axis))
            fprintf(out, "%*s", column_width(axis), axis->name);
    fputc('\n', out);
}

static void print_bytes(FILE *out, int width, int64_t bytes)
{
    fprintf(out, "%*s", width, bytes ? format_bytes(bytes).text : "-");
}

static void print_mesh(FILE *out, int mesh, const struct axes *axes, const struct rank_estimate *r)
{
    const int64_t columns[] = {r->peak_bytes,
                               r->parameter_bytes,
                               r->gradient_bytes,
                               r->state_bytes,
                               r->activation_bytes,
                               r->snapshot_bytes + r->overhead_bytes,
                               estimate_sent_over(r, axes, "mp"),
                               estimate_sent_over(r, axes, "dp"),
                               r->traffic.sent_between_meshes};
    const int widths[COUNT(columns)] = {10, 11, 10, 10, 12, 10, 10, 10, 10};

    fprintf(out, "%4d", mesh);
    for (int i = 0; i < COUNT(columns); i++)
        print_bytes(out, widths[i], columns[i]);
    for (int axis = 0; axis < axes->count; axis++)
        if (axis_is_optional(&axes->at[axis]))
            print_bytes(out, column_width(&axes->at[axis]), r->traffic.sent_over[axis]);
    fputc('\n', out);
}

/* A long pipeline shows its first meshes, its fullest and its last. */
static void print_meshes(FILE *out, const struct plan *plan)
{
    const struct layout *layout = &plan->layout;
    const struct rank_estimate *ranks = estimate_ranks(plan->graph->arena, plan);
    int64_t limit = plan->request.memory_limit, peak = 0;
    bool skipping = false;

    for (int rank = 0; rank < layout->ranks; rank++)
        peak = MAX(peak, ranks[rank].peak_bytes);
    fprintf(out, "memory   up to %s on a rank", format_bytes(peak).text);
    if (limit)
        fprintf(out, ", %s %s", peak > limit ? "OVER the limit of" : "of",
                format_bytes(limit).text);
    fprintf(out, "%s\n\n",
            ranks[0].snapshot_bytes ? ", with a copy for saving in the background" : "");
    print_heading(out, layout_axes(layout));
    for (int m = 0; m < layout->pp; m++) {
        const struct rank_estimate *fullest = fullest_of(&layout->meshes[m], ranks);
        bool shown = layout->pp <= MOST_MESH_ROWS || m < MOST_MESH_ROWS / 2 ||
                     m == layout->pp - 1 || fullest->peak_bytes == peak;

        if (shown)
            print_mesh(out, m, layout->meshes[m].axes, fullest);
        else if (!skipping)
            fprintf(out, " ...\n");
        skipping = !shown;
    }
}

static void print_runners_up(FILE *out, const struct plan *plan)
{
    if (plan->runners_up.count)
        fprintf(out, "\nrunners-up\n");
    EACH (trial, plan->runners_up)
        fprintf(out, "%10s%10s  %s\n", format_step(trial.seconds).text,
                format_bytes(trial.peak_bytes).text,
                layout_describe(plan->graph->arena, &trial.layout));
}

int show_summary(FILE *out, const struct plan *plan, const struct planned_run *run,
                 struct error *err)
{
    const char *dispatch = dispatch_describe(plan->graph, &plan->layout);
    struct time_estimate time;

    TRY(estimate_time(plan->graph->arena, plan, &time, err));
    fprintf(out, "model    %s parameters, %s\n",
            format_count((double)graph_parameter_count(plan->graph)).text,
            config_precision(plan->request.config));
    print_machines(out, plan);
    fprintf(out, "layout   %s\n", layout_describe(plan->graph->arena, &plan->layout));
    if (dispatch)
        fprintf(out, "dispatch %s; memory is for the worst routing, and time for an even one\n",
                dispatch);
    print_stages(out, plan);
    print_times(out, plan, run, &time);
    print_meshes(out, plan);
    print_runners_up(out, plan);
    show_settings(out, plan);
    return 0;
}
