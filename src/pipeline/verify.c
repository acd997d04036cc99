/* verify.c: plays a schedule at unit costs. It shares no code with the generators. */
#include "pipeline/schedule.h"

struct player {
    const struct schedule *schedule;
    int stages, micro_batches;
    int *done; /* [stage][kind]: how many have run */
    int *ends; /* [stage][kind][micro]: the tick at which it ended */
};

static int expected_count(const struct player *p, enum action_kind kind)
{
    if (kind == ACTION_UPDATE || (kind > ACTION_FORWARD && p->schedule->forward_only))
        return 0;
    if (kind == ACTION_WEIGHT && !schedule_defers_weights(p->schedule->layout->schedule))
        return 0;
    return kind == ACTION_PROLOGUE || kind == ACTION_EPILOGUE ? 1 : p->micro_batches;
}

static int *done(const struct player *p, int stage, enum action_kind kind)
{
    return &p->done[stage * ACTION_KINDS + (int)kind];
}

static int *end_of(const struct player *p, int stage, enum action_kind kind, int micro)
{
    return &p->ends[(int64_t)(stage * ACTION_KINDS + (int)kind) * p->micro_batches + micro];
}

/* Raises *tick to that action's end; false if it has not run. */
static bool after(const struct player *p, int stage, enum action_kind kind, int micro, int *tick)
{
    if (stage < 0 || stage >= p->stages)
        return true;
    if (*done(p, stage, kind) <= micro)
        return false;
    *tick = MAX(*tick, *end_of(p, stage, kind, micro));
    return true;
}

static bool is_ready(const struct player *p, const struct action *a, int *tick)
{
    enum action_kind last = expected_count(p, ACTION_WEIGHT) ? ACTION_WEIGHT : ACTION_BACKWARD;
    bool ready = true;

    switch (a->kind) {
    case ACTION_PROLOGUE:
        return after(p, a->stage - 1, ACTION_PROLOGUE, 0, tick);
    case ACTION_FORWARD:
        return after(p, p->stages - 1, ACTION_PROLOGUE, 0, tick) &&
               after(p, a->stage - 1, ACTION_FORWARD, a->micro, tick);
    case ACTION_BACKWARD:
        return after(p, a->stage, ACTION_FORWARD, a->micro, tick) &&
               after(p, a->stage + 1, ACTION_BACKWARD, a->micro, tick);
    case ACTION_WEIGHT:
        return after(p, a->stage, ACTION_BACKWARD, a->micro, tick);
    default:
        for (int stage = 0; stage < p->stages; stage++)
            ready &= after(p, stage, last, p->micro_batches - 1, tick);
        return ready;
    }
}

static int fault(const struct action *a, int mesh, const char *what, struct error *err)
{
    return FAIL(err, NOWHERE, "invalid schedule: on mesh %d, %s %d of stage %d %s", mesh,
                action_name(a->kind), a->micro, a->stage, what);
}

/* Runs the mesh's actions from *next on, for as long as they are ready. */
static int advance(struct player *p, int mesh, int *next, struct error *err)
{
    action_list actions = p->schedule->actions[mesh];

    for (; *next < actions.count; ++*next) {
        struct action *a = &actions.at[*next];
        int tick = *next ? a[-1].end : 0;

        if (a->stage < 0 || a->stage >= p->stages ||
            layout_mesh_index(p->schedule->layout, a->stage) != mesh)
            return fault(a, mesh, "belongs to another mesh", err);
        if (a->micro != *done(p, a->stage, a->kind) || a->micro >= expected_count(p, a->kind))
            return fault(a, mesh, "is repeated or out of order", err);
        if (!is_ready(p, a, &tick))
            break;
        a->start = tick;
        a->end = tick + (a->kind == ACTION_BACKWARD && !expected_count(p, ACTION_WEIGHT) ? 2 : 1);
        *end_of(p, a->stage, a->kind, a->micro) = a->end;
        ++*done(p, a->stage, a->kind);
    }
    return 0;
}

static int play(struct player *p, int *next, struct error *err)
{
    int meshes = p->schedule->layout->pp;

    for (bool moved = true; moved;) {
        moved = false;
        for (int mesh = 0; mesh < meshes; mesh++) {
            int before = next[mesh];

            TRY(advance(p, mesh, &next[mesh], err));
            moved |= next[mesh] > before;
        }
    }
    for (int mesh = 0; mesh < meshes; mesh++)
        if (next[mesh] < p->schedule->actions[mesh].count)
            return fault(&p->schedule->actions[mesh].at[next[mesh]], mesh, "waits for ever", err);
    for (int stage = 0; stage < p->stages; stage++)
        for (enum action_kind kind = 0; kind < ACTION_KINDS; kind++)
            if (*done(p, stage, kind) < expected_count(p, kind))
                return fault(
                    &(struct action){.kind = kind, .stage = stage, .micro = *done(p, stage, kind)},
                    layout_mesh_index(p->schedule->layout, stage), "is missing", err);
    return 0;
}

int schedule_verify(struct schedule *schedule, struct error *err)
{
    struct arena arena = {0};
    struct player p = {.schedule = schedule,
                       .stages = layout_stages(schedule->layout),
                       .micro_batches = schedule->layout->micro_batches};

    p.done = NEW_ARRAY(&arena, int, (int64_t)p.stages *ACTION_KINDS);
    p.ends = NEW_ARRAY(&arena, int, (int64_t)p.stages *ACTION_KINDS *p.micro_batches);

    int status = play(&p, NEW_ARRAY(&arena, int, schedule->layout->pp), err);
    arena_free(&arena);
    return status;
}
