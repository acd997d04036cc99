/* timeline.c: gives each start and finish a tick, and sorts. */
#include "pipeline/timeline.h"

#include <stdlib.h>

int event_compare(const struct event *a, const struct event *b)
{
    if (a->tick != b->tick)
        return a->tick - b->tick;
    if (a->kind != b->kind)
        return (int)a->kind - (int)b->kind;
    if (a->made != b->made)
        return a->made - b->made;
    return a->unit != b->unit ? a->unit - b->unit : a->micro - b->micro;
}

static int compare_events(const void *left, const void *right)
{
    return event_compare(left, right);
}

/* The start of the last action to begin before `tick`, or else that tick. */
static int start_before(action_list actions, int tick)
{
    int low = 0, high = actions.count;

    while (low < high) {
        int middle = (low + high) / 2;

        if (actions.at[middle].start < tick)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? actions.at[low - 1].start : tick;
}

static void add_link(struct arena *arena, const struct schedule *schedule, event_list *events,
                     int link, const struct action *writer, const struct action *reader)
{
    int sender = layout_mesh_index(schedule->layout, writer->stage), made = writer->end;
    int receiver = layout_mesh_index(schedule->layout, reader->stage), micro = reader->micro;
    int posted = start_before(schedule->actions[receiver], made);

    assert(made <= reader->start);
    PUSH(arena, events[sender],
         (struct event){
             .kind = EVENT_START, .unit = link, .micro = micro, .tick = made, .made = made});
    PUSH(arena, events[receiver],
         (struct event){
             .kind = EVENT_START, .unit = link, .micro = micro, .tick = posted, .made = made});
    PUSH(arena, events[receiver],
         (struct event){.kind = EVENT_FINISH,
                        .unit = link,
                        .micro = micro,
                        .tick = reader->start,
                        .made = made});
    PUSH(arena, events[sender],
         (struct event){.kind = EVENT_FINISH,
                        .unit = link,
                        .micro = micro,
                        .tick = reader->start + 1,
                        .made = made});
}

struct timeline timeline_build(struct arena *arena, const struct schedule *schedule,
                               const struct programs *programs)
{
    const struct layout *layout = schedule->layout;
    struct timeline timeline = {
        .layout = layout, .programs = programs, .events = NEW_ARRAY(arena, event_list, layout->pp)};
    action_list *runs = NEW_ARRAY(arena, action_list, programs->count); /* by micro-batch */

    for (int mesh = 0; mesh < layout->pp; mesh++)
        EACH (action, schedule->actions[mesh]) {
            int program = program_index(action.stage, action.kind);

            PUSH(arena, runs[program], action);
            PUSH(arena, timeline.events[mesh],
                 (struct event){.kind = EVENT_RUN,
                                .unit = program,
                                .micro = action.micro,
                                .tick = action.start});
        }
    for (int l = 0; l < programs->links.count; l++) {
        const struct link *link = &programs->links.at[l];
        action_list writers = runs[link->from], readers = runs[link->to];

        for (int micro = 0; micro < readers.count; micro++)
            add_link(arena, schedule, timeline.events, l,
                     &writers.at[link->per_step ? writers.count - 1 : micro], &readers.at[micro]);
    }
    for (int mesh = 0; mesh < layout->pp; mesh++)
        qsort(timeline.events[mesh].at, (size_t)timeline.events[mesh].count, sizeof(struct event),
              compare_events);
    return timeline;
}
