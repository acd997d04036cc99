/* test_lifetimes.c: plays each rank's step, and checks that tensors which are live together share
 * no byte. It knows nothing of the memory plan's buffers, frames or packing. */
#include <limits.h>

#include "ops/ops.h"
#include "parallel/route.h"
#include "plan/memplan.h"
#include "unit/unit.h"

/* One micro-batch's value, a transfer's staging, or a moment. */
struct use {
    const char *name;
    const struct value *origin; /* shared by values that in-place nodes make of each other */
    int micro;
    struct range bytes;
    int first, last; /* instructions since the step began */
};

struct step {
    struct arena *arena;
    const struct memplan *memory;
    enum pass pass;
    int now;
    LIST(struct use) uses;
    int *use_of; /* [value, then its staging][micro]: one more than the index in `uses` */
};

static const struct value *origin_of(const struct value *value)
{
    while (value->producer && value->producer->in_place)
        value = value->producer->in[0];
    return value;
}

static void touch(struct step *s, const struct value *value, bool staging, int64_t size, int micro)
{
    const struct plan *plan = s->memory->plan;
    struct location location = (staging ? s->memory->staging : s->memory->values)[value->id];
    int instance = value->lifetime == LIVES_MICRO_BATCH ? micro : 0;
    int *index = &s->use_of[(2 * value->id + staging) * plan->layout.micro_batches + instance];

    if (!size)
        return;

    int64_t offset = memplan_offset(s->memory, location, s->pass, micro);
    if (!*index) {
        PUSH(s->arena, s->uses,
             (struct use){.name = value->name,
                          .origin = staging ? NULL : origin_of(value),
                          .micro = instance,
                          .bytes = {offset, offset + size},
                          .first = s->now});
        *index = s->uses.count;
    }
    assert_int_equal(s->uses.at[*index - 1].bytes.begin, offset);
    s->uses.at[*index - 1].last = s->now;
}

static int64_t size_of(const struct memplan *memory, const struct value *value)
{
    const struct plan *plan = memory->plan;

    if (!plan_holds(plan, memory->coords, value))
        return 0;

    struct box piece = plan_piece(plan, memory->coords, value, layout_binding(&plan->layout));
    return value_storage(value, &piece);
}

static void play_node(struct step *s, const struct node *node, int micro)
{
    const struct plan *plan = s->memory->plan;

    if (node->phase == PHASE_REDUCE && micro + 1 < plan->layout.micro_batches)
        return;
    s->now++;
    for (int i = 0; i < node_operand_count(node); i++)
        touch(s, node_operand(node, i), false, size_of(s->memory, node_operand(node, i)), micro);
    if (node->op == &op_reshard && plan_holds(plan, s->memory->coords, node->out[0])) {
        struct move move = move_of(node, &plan->layout);

        touch(s, node->out[0], true,
              move_staging_bytes(&move, layout_binding(&plan->layout), s->memory->coords.at),
              micro);
    }
}

/* The masters and moments, which must outlast the step; after it, also the gradients. */
static void touch_state(struct step *s, bool after)
{
    EACH (parameter, s->memory->plan->graph->parameters) {
        int64_t size = size_of(s->memory, parameter->master);

        touch(s, parameter->master, false, size, 0);
        if (!after || !size || !parameter->gradient)
            continue;
        if (s->pass == PASS_TRAIN)
            touch(s, parameter->gradient, false, size, 0);
    }
    EACH (kept, s->memory->plan->graph->persistent)
        touch(s, kept.value, false, size_of(s->memory, kept.value), 0);
}

static bool clash(const struct use *a, const struct use *b)
{
    return a->first <= b->last && b->first <= a->last && a->bytes.begin < b->bytes.end &&
           b->bytes.begin < a->bytes.end &&
           !(a->origin && a->origin == b->origin && a->micro == b->micro);
}

static void check_step(struct arena *arena, const struct memplan *memory, enum pass pass)
{
    const struct plan *plan = memory->plan;
    struct step s = {.arena = arena, .memory = memory, .pass = pass};

    s.use_of = NEW_ARRAY(arena, int, 2LL * plan->graph->values.count * plan->layout.micro_batches);
    touch_state(&s, false);
    EACH (event, plan->timelines[pass].events[memory->coords.mesh])
        if (event.kind == EVENT_RUN)
            EACH (instruction, plan->programs.at[event.unit].instructions)
                play_node(&s, instruction.node, event.micro);
        else
            play_node(&s, plan->programs.links.at[event.unit].node, event.micro);
    s.now++;
    touch_state(&s, true);

    assert_true(s.uses.count > 0);
    for (const struct use *a = s.uses.at; a < s.uses.at + s.uses.count; a++) {
        assert_true(a->bytes.begin >= 0 && a->bytes.end <= memory->total_bytes);
        for (const struct use *b = s.uses.at; b < a; b++)
            if (clash(a, b))
                FAIL_TEST("rank %d: %s of micro-batch %d overlaps %s of micro-batch %d",
                          memory->coords.rank, a->name, a->micro, b->name, b->micro);
    }
}

TEST(live_tensors_never_overlap)
{
    static const char *const savers[] = {"parallel.zero=0",
                                         "parallel.zero=1 amp.level=O2 train.device=cuda",
                                         "parallel.zero=2 parallel.recompute=block.*",
                                         "parallel.zero=3 parallel.sequence=true amp.level=O1"};

    for (enum schedule_kind kind = SCHEDULE_1F1B; kind <= SCHEDULE_ZB_V; kind++)
        for (int i = 0; i < COUNT(savers); i++) {
            const char *settings = arena_printf(
                &f->arena,
                "parallel.mp=2 parallel.dp=2 parallel.pp=3 parallel.schedule=%s %s train.batch=23 "
                "train.micro_batches=%d",
                schedule_name(kind), savers[i], draw_int(f, 2, 9));
            const struct plan *plan =
                MUST(fixture_plan(f, draw_int(f, 0, 1) ? small_gpt2 : small_llama, settings, 12));

            for (int rank = i; rank < 12; rank += 4) {
                const struct memplan *memory =
                    memplan_build(&f->arena, plan, layout_coords(&plan->layout, rank));

                check_step(&f->arena, memory, PASS_FORWARD);
                check_step(&f->arena, memory, PASS_TRAIN);
            }
        }
}

SUITE(lifetimes, CASE(live_tensors_never_overlap));
