/* test_lifetimes.c: the memory plan against its verifier, and the verifier against bad plans. */
#include "passes/graph_verify.h"
#include "plan/memplan.h"
#include "unit/unit.h"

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

                if (memplan_verify(memory, &f->err) != 0)
                    FAIL_TEST("%s: %s", settings, f->err.message);
            }
        }
}

static const struct value *value_named(const struct plan *plan, const char *name)
{
    EACH (value, plan->graph->values)
        if (same_text(value->name, name) && (value->producer || value->lifetime == LIVES_RUN))
            return value;
    FAIL_TEST("there is no %s", name);
}

TEST(live_tensors_that_overlap_are_found)
{
    const struct plan *plan = MUST(fixture_plan(
        f, small_llama, "parallel.pp=2 parallel.schedule=gpipe train.micro_batches=3", 2));
    struct rank_coords first = layout_coords(&plan->layout, 0);
    int embed = value_named(plan, "embed")->id;

    struct memplan *memory = memplan_build(&f->arena, plan, first);
    memory->values[value_named(plan, "block.0.attn.norm")->id] = memory->values[embed];
    assert_refused(f, memplan_verify(memory, &f->err) != 0,
                   "embed of micro-batch 0 is lost under block.0.attn.norm");

    memory = memplan_build(&f->arena, plan, first);
    int64_t *instances = memory->frames.at[memory->values[embed].frame].instance[PASS_TRAIN];
    instances[2] = instances[1];
    assert_refused(f, memplan_verify(memory, &f->err) != 0, "of micro-batch 1 is lost");

    memory = memplan_build(&f->arena, plan, first);
    memory->values[value_named(plan, "exp_avg/embed.weight")->id] =
        memory->values[value_named(plan, "embed.weight")->id];
    assert_refused(f, memplan_verify(memory, &f->err) != 0, "lost under exp_avg/embed.weight");

    memory = memplan_build(&f->arena, plan, first);
    memory->total_bytes /= 2;
    assert_refused(f, memplan_verify(memory, &f->err) != 0, "misplaces");
}

/* Undoes each fault after it has been found. */
TEST(a_graph_that_breaks_its_rules_is_found)
{
    const struct plan *plan =
        MUST(fixture_plan(f, small_llama, "parallel.mp=2 parallel.pp=2 amp.level=O2", 4));
    struct graph *graph = plan->graph;
    struct value *q = (struct value *)value_named(plan, "block.0.attn.q"), sound = *q;
    struct value *state = (struct value *)value_named(plan, "exp_avg/embed.weight");
    struct value *x = q->producer->in[0];

    q->placement = x->placement;
    assert_refused(f, graph_verify(graph, &f->err) != 0, "block.0.attn.q in the wrong placement");
    *q = sound;
    q->stage = 1;
    assert_refused(f, graph_verify(graph, &f->err) != 0, "block.0.attn.q on another stage");
    *q = sound;
    q->producer->in[0] = q;
    assert_refused(f, graph_verify(graph, &f->err) != 0, "block.0.attn.q too early");
    q->producer->in[0] = x;
    x->dtype = DTYPE_F32;
    assert_refused(f, graph_verify(graph, &f->err) != 0, "in the wrong type");
    x->dtype = DTYPE_BF16;
    state->dtype = DTYPE_BF16;
    assert_refused(f, graph_verify(graph, &f->err) != 0, "state of embed.weight");
    state->dtype = DTYPE_F32;
    assert_int_equal(graph_verify(graph, &f->err), 0);
}

SUITE(lifetimes, CASE(a_graph_that_breaks_its_rules_is_found), CASE(live_tensors_never_overlap),
      CASE(live_tensors_that_overlap_are_found));
