/* show_estimates.c: a plan's layout, memory and time, as text, as JSON and as a picture. */
#include <jansson.h>
#include <math.h>

#include "pipeline/cuts.h"
#include "report/show.h"

static bool meshes_are_equal(const struct layout *layout)
{
    for (int m = 1; m < layout->pp; m++)
        if (memcmp(&layout->meshes[m].degrees, &layout->meshes[0].degrees,
                   sizeof(struct mesh_point)) != 0)
            return false;
    return true;
}

const char *layout_describe(struct arena *arena, const struct layout *layout)
{
    bool equal = meshes_are_equal(layout);
    const char *text = "";

    for (int m = 0; m < (equal ? 1 : layout->pp); m++)
        text = arena_printf(arena, "%s%smp %d x dp %d", text, m ? " | " : "",
                            layout->meshes[m].degrees.on[AXIS_MP],
                            layout->meshes[m].degrees.on[AXIS_DP]);
    if (equal)
        text = arena_printf(arena, "%s x pp %d", text, layout->pp);
    if (layout_stages(layout) > 1)
        text = arena_printf(arena, "%s, %s over %d stages", text, schedule_name(layout->schedule),
                            layout_stages(layout));
    text = arena_printf(arena, "%s, %d micro-batch%s", text, layout->micro_batches,
                        layout->micro_batches > 1 ? "es" : "");
    if (layout->zero)
        text = arena_printf(arena, "%s, ZeRO %d", text, layout->zero);
    return layout->sequence ? arena_printf(arena, "%s, sequence parallel", text) : text;
}

static void print_rank(FILE *out, int rank, const struct rank_estimate *estimate)
{
    const int64_t columns[] = {estimate->peak_bytes,       estimate->parameter_bytes,
                               estimate->gradient_bytes,   estimate->state_bytes,
                               estimate->activation_bytes, estimate->sent_bytes};

    fprintf(out, "%4d", rank);
    for (int i = 0; i < COUNT(columns); i++)
        fprintf(out, "%12s", format_bytes(columns[i]).text);
    fputc('\n', out);
}

int show_summary(FILE *out, const struct plan *plan, struct error *err)
{
    struct arena *arena = plan->graph->arena;
    const struct layout *layout = &plan->layout;
    const struct rank_estimate *ranks = estimate_ranks(arena, plan);
    struct time_estimate time;

    TRY(estimate_time(arena, plan, &time, err));
    fprintf(out, "model   %s parameters\n",
            format_count((double)graph_parameter_count(plan->graph)).text);
    fprintf(out, "layout  %s\n", layout_describe(arena, layout));
    fprintf(out, "step    about %.1f ms on a typical CPU rank, bubble %.0f%%\n", time.seconds * 1e3,
            time.bubble * 100);
    for (int stage = 0; layout_stages(layout) > 1 && stage < layout_stages(layout); stage++)
        fprintf(out, "stage %d from %s\n", stage, stage_first_layer(plan->graph, stage));

    fprintf(out, "\nThe largest rank of each mesh:\nrank%12s%12s%12s%12s%12s%12s\n", "peak",
            "parameters", "gradients", "state", "activations", "sent");
    for (int m = 0; m < layout->pp; m++) {
        int largest = layout->meshes[m].ranks[0];

        for (int i = 0; i < layout->meshes[m].size; i++)
            if (ranks[layout->meshes[m].ranks[i]].peak_bytes > ranks[largest].peak_bytes)
                largest = layout->meshes[m].ranks[i];
        print_rank(out, largest, &ranks[largest]);
    }
    return 0;
}

static json_t *stage_json(const struct plan *plan, int stage)
{
    const struct mesh *mesh = layout_mesh(&plan->layout, stage);
    json_t *ranks = json_array();

    for (int i = 0; i < mesh->size; i++)
        json_array_append_new(ranks, json_integer(mesh->ranks[i]));
    return json_pack("{s:s, s:i, s:i, s:o}", "first", stage_first_layer(plan->graph, stage), "mp",
                     mesh->degrees.on[AXIS_MP], "dp", mesh->degrees.on[AXIS_DP], "ranks", ranks);
}

static json_t *rank_json(const struct rank_estimate *r)
{
    return json_pack("{s:I, s:I, s:I, s:I, s:I, s:I}", "peak_bytes", (json_int_t)r->peak_bytes,
                     "parameter_bytes", (json_int_t)r->parameter_bytes, "gradient_bytes",
                     (json_int_t)r->gradient_bytes, "state_bytes", (json_int_t)r->state_bytes,
                     "activation_bytes", (json_int_t)r->activation_bytes, "sent_bytes",
                     (json_int_t)r->sent_bytes);
}

int show_json(FILE *out, const struct plan *plan, struct error *err)
{
    const struct layout *layout = &plan->layout;
    const struct rank_estimate *estimates = estimate_ranks(plan->graph->arena, plan);
    struct time_estimate time;

    TRY(estimate_time(plan->graph->arena, plan, &time, err));

    json_t *stages = json_array(), *ranks = json_array();
    for (int stage = 0; stage < layout_stages(layout); stage++)
        json_array_append_new(stages, stage_json(plan, stage));
    for (int rank = 0; rank < layout->ranks; rank++)
        json_array_append_new(ranks, rank_json(&estimates[rank]));

    json_t *root = json_pack(
        "{s:i, s:i, s:i, s:s, s:i, s:i, s:i, s:b, s:I, s:f, s:f, s:o, s:o}", "mp",
        layout->meshes[0].degrees.on[AXIS_MP], "dp", layout->meshes[0].degrees.on[AXIS_DP], "pp",
        layout->pp, "schedule", schedule_name(layout->schedule), "chunks", layout->chunks,
        "micro_batches", layout->micro_batches, "zero", layout->zero, "sequence", layout->sequence,
        "parameters", (json_int_t)graph_parameter_count(plan->graph), "step_ms", time.seconds * 1e3,
        "bubble", time.bubble, "stages", stages, "ranks", ranks);
    json_dumpf(root, out, JSON_REAL_PRECISION(6));
    fputc('\n', out);
    json_decref(root);
    return 0;
}

enum { PICTURE_COLUMNS = 96 };

/* A letter, the micro-batch's number if it fits, and a fill. Odd chunks are in lower case. */
static void draw_action(char *row, struct range columns, const struct program *program, int micro,
                        bool odd_chunk)
{
    static const char letters[2][ACTION_KINDS + 1] = {"PFBWE", "pfbwe"}, fills[] = "#-=~#";
    char label[16];
    int length = snprintf(label, sizeof label, "%c%d", letters[odd_chunk][program->kind], micro);

    memset(row + columns.begin, fills[program->kind], (size_t)range_size(columns));
    if (range_size(columns) > 0)
        memcpy(row + columns.begin, label, length <= range_size(columns) ? (size_t)length : 1);
}

int show_schedule(FILE *out, const struct plan *plan, struct error *err)
{
    const struct layout *layout = &plan->layout;
    struct time_estimate time;

    TRY(estimate_time(plan->graph->arena, plan, &time, err));
    fprintf(out, "%s\n\n", layout_describe(plan->graph->arena, layout));
    for (int mesh = 0; mesh < layout->pp; mesh++) {
        event_list events = plan->timelines[PASS_TRAIN].events[mesh];
        double columns_per_second = PICTURE_COLUMNS / time.simulation.seconds;
        char row[PICTURE_COLUMNS + 1] = "";

        memset(row, ' ', PICTURE_COLUMNS);
        for (int e = 0; e < events.count; e++) {
            struct span span = time.simulation.spans[mesh][e];

            if (events.at[e].kind != EVENT_RUN)
                continue;

            const struct program *program = &plan->programs.at[events.at[e].unit];
            draw_action(row,
                        (struct range){llround(span.start * columns_per_second),
                                       llround(span.end * columns_per_second)},
                        program, events.at[e].micro, program->stage / layout->pp % 2);
        }
        fprintf(out, "%3d |%s|\n", mesh, row);
    }
    fprintf(
        out,
        "\nA row is a mesh, and a blank is a wait. F- forward, B= backward, W~ weight gradients,\n"
        "P# and E# prologue and epilogue, each with its micro-batch where that fits.\n"
        "Lower case is every second chunk. About %.1f ms, bubble %.1f%%.\n",
        time.seconds * 1e3, time.bubble * 100);
    return 0;
}
