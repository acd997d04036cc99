/* show_schedule.c: a simulated step as a picture. */
#include <math.h>

#include "report/show/show.h"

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
