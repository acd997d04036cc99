/* schedule.c: the generators. Each writes one mesh's actions for a convenient number of
 * micro-batches; those past the real count are dropped, which cannot introduce a deadlock. */
#include "pipeline/schedule.h"

const char *schedule_name(enum schedule_kind kind)
{
    static const char *const names[] = {"1f1b", "gpipe", "interleaved", "zb-h1", "zb-v"};

    return names[kind];
}

const char *action_name(enum action_kind kind)
{
    static const char *const names[] = {"prologue", "forward",  "backward",
                                        "weight",   "epilogue", "update"};

    return names[kind];
}

static int looped_steps(const struct layout *layout)
{
    return (int)round_up(layout->micro_batches, layout->pp) * layout->chunks;
}

/* Forwards before the mesh starts to alternate. */
static int warmup_steps(const struct layout *layout, int mesh)
{
    int behind = layout->pp - 1 - mesh;

    if (layout->schedule == SCHEDULE_GPIPE)
        return looped_steps(layout);
    return layout->chunks == 1 ? behind : 2 * behind + (layout->chunks - 1) * layout->pp;
}

double schedule_in_flight(const struct layout *layout, int mesh)
{
    int lag = layout->schedule == SCHEDULE_ZB_H1 ? mesh : 0;
    double held = layout->schedule == SCHEDULE_ZB_V
                      ? layout->pp
                      : (warmup_steps(layout, mesh) + 1.0 + lag) / layout->chunks;

    return MIN(held, layout->micro_batches);
}

struct generator {
    struct arena *arena;
    const struct layout *layout;
    int mesh;
    int (*emitted)[ACTION_KINDS]; /* by chunk */
    action_list actions;
};

/* The chunk's next micro-batch. */
static void emit(struct generator *g, enum action_kind kind, int chunk)
{
    int micro = g->emitted[chunk][kind]++;

    if (micro < g->layout->micro_batches)
        PUSH(g->arena, g->actions,
             (struct action){.kind = kind,
                             .stage = layout_stage_of(g->layout, g->mesh, chunk),
                             .micro = micro});
}

/* Step i of a pass that takes pp micro-batches through each chunk in turn. */
static void emit_looped(struct generator *g, enum action_kind kind, int i)
{
    int chunk = i / g->layout->pp % g->layout->chunks;

    emit(g, kind, kind == ACTION_FORWARD ? chunk : g->layout->chunks - 1 - chunk);
}

/* `warmup` forwards, then one forward and one backward in turn. ZB-H1 lets each mesh run as many
 * weight gradients behind as it is from the front, so all hold pp micro-batches. */
static void generate_looped(struct generator *g)
{
    const struct layout *layout = g->layout;
    int total = looped_steps(layout), warmup = warmup_steps(layout, g->mesh), lag = g->mesh;

    for (int i = -warmup; i < total + lag; i++) {
        if (i + warmup < total)
            emit_looped(g, ACTION_FORWARD, i + warmup);
        if (i >= 0 && i < total)
            emit_looped(g, ACTION_BACKWARD, i);
        if (i >= lag && schedule_defers_weights(layout->schedule))
            emit_looped(g, ACTION_WEIGHT, i - lag);
    }
}

/* `times` rounds of a pattern such as "F1 B1 W1": a kind and a chunk each. */
static void emit_pattern(struct generator *g, int times, const char *pattern)
{
    for (; times > 0; times--)
        for (const char *at = pattern; *at; at += at[2] ? 3 : 2)
            emit(g,
                 *at == 'F'   ? ACTION_FORWARD
                 : *at == 'B' ? ACTION_BACKWARD
                              : ACTION_WEIGHT,
                 at[1] - '0');
}

/* ZB-V, from Qi, Wan, Huang and Lin, "Zero Bubble Pipeline Parallelism" (2024). */
static void generate_v(struct generator *g)
{
    int from_front = g->mesh, to_turn = g->layout->pp - g->mesh;
    int total = MAX(g->layout->micro_batches, 2 * g->layout->pp - 1);

    emit_pattern(g, 2 * to_turn - 1, "F0");
    emit_pattern(g, from_front, "F1 F0");
    emit_pattern(g, to_turn, "F1 B1 W1");
    emit_pattern(g, total - g->layout->pp, "F0 B0 W0 F1 B1 W1");
    emit_pattern(g, from_front, "B0 B1");
    emit_pattern(g, to_turn, "B0 W0");
    emit_pattern(g, from_front, "W1");
    emit_pattern(g, from_front, "W0");
}

/* Micro-batches set out at a fixed period and move one stage a tick. Sorting by that time is a
 * valid order for any mapping of stages to meshes. */
static void generate_periodic(struct generator *g, bool forward_only)
{
    const struct layout *layout = g->layout;
    int stages = layout_stages(layout), period = layout->chunks * (forward_only ? 1 : 2);

    for (int time = 0; time < 2 * stages + period * layout->micro_batches; time++)
        for (int chunk = 0; chunk < layout->chunks; chunk++) {
            int there = layout_stage_of(layout, g->mesh, chunk), back = 2 * stages - 1 - there;

            if (time >= there && (time - there) % period == 0)
                emit(g, ACTION_FORWARD, chunk);
            if (!forward_only && time >= back && (time - back) % period == 0) {
                emit(g, ACTION_BACKWARD, chunk);
                emit(g, ACTION_WEIGHT, chunk);
            }
        }
}

struct schedule schedule_generate(struct arena *arena, const struct layout *layout,
                                  bool forward_only)
{
    struct schedule schedule = {.layout = layout,
                                .forward_only = forward_only,
                                .actions = NEW_ARRAY(arena, action_list, layout->pp)};

    for (int mesh = 0; mesh < layout->pp; mesh++) {
        struct generator g = {.arena = arena, .layout = layout, .mesh = mesh};

        g.emitted = arena_alloc(arena, layout->chunks, sizeof *g.emitted);
        for (int chunk = 0; chunk < layout->chunks; chunk++)
            emit(&g, ACTION_PROLOGUE, chunk);
        if (!forward_only && layout->schedule != SCHEDULE_ZB_V)
            generate_looped(&g);
        else if (!forward_only && layout->chunks == 2)
            generate_v(&g);
        else
            generate_periodic(&g, forward_only);
        for (int chunk = 0; !forward_only && chunk < layout->chunks; chunk++)
            emit(&g, ACTION_EPILOGUE, chunk);
        schedule.actions[mesh] = g.actions;
    }
    return schedule;
}
