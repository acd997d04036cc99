/* test_memory.c: the packer, and the sizes that memory plans come to. */
#include <limits.h>

#include "ops/ops.h"
#include "parallel/reshard.h"
#include "plan/estimate.h"
#include "plan/pack.h"
#include "unit/unit.h"

TEST(packed_blocks_never_overlap)
{
    enum { BLOCKS = 60 };

    for (int draw = 0; draw < 200; draw++) {
        int64_t offsets[BLOCKS], all = 0;
        block_list blocks = {0};

        for (int i = 0; i < BLOCKS; i++) {
            int first = draw_int(f, 0, 50), last = first + draw_int(f, 0, 9);

            PUSH(&f->arena, blocks,
                 (struct block){.size = draw_int(f, 0, 5000),
                                .first = first,
                                .last = last,
                                .offset = &offsets[i]});
            all += blocks.at[i].size;
        }

        int64_t total = pack_blocks(blocks);
        assert_true(total < all / 2);
        EACH (a, blocks) {
            assert_true(*a.offset % BLOCK_ALIGNMENT == 0 && *a.offset + a.size <= total);
            EACH (b, blocks)
                assert_true(a.offset == b.offset || a.last < b.first || b.last < a.first ||
                            *a.offset + a.size <= *b.offset || *b.offset + b.size <= *a.offset);
        }
    }
}

/* Each block, in the order of size, moves up past whichever placed block is in its way. */
TEST(blocks_take_the_lowest_gap)
{
    enum { BLOCKS = 40 };

    for (int draw = 0; draw < 300; draw++) {
        int64_t offsets[BLOCKS], size = 20LL * BLOCK_ALIGNMENT;
        block_list blocks = {0};
        int latest = draw_int(f, 0, 70);

        for (int i = 0; i < BLOCKS; i++) {
            int first = draw_int(f, 0, latest);
            int last = draw_int(f, 0, 9) ? first + draw_int(f, 0, 30) : INT_MAX;

            size -= size > BLOCK_ALIGNMENT && draw_int(f, 0, 1) ? BLOCK_ALIGNMENT : 0;
            PUSH(&f->arena, blocks,
                 (struct block){.size = size, .first = first, .last = last, .offset = &offsets[i]});
        }
        pack_blocks(blocks);
        EACH (a, blocks) {
            int64_t lowest = 0;

            for (int i = 0; i < a_index; i++) {
                struct block b = blocks.at[i];

                if (a.first <= b.last && b.first <= a.last && lowest < *b.offset + b.size &&
                    *b.offset < lowest + a.size) {
                    lowest = *b.offset + b.size;
                    i = -1;
                }
            }
            assert_int_equal(*a.offset, lowest);
        }
    }
}

static struct rank_estimate first_rank(struct fixture *f, const char *settings, int ranks)
{
    const char *run =
        "model = { use = \"gpt2\"; vars = { vocab = 64; width = 64; heads = 4; depth = 16; }; };"
        "data = { seq_len = 64; }; train = { batch = 64; micro_batches = 16; };";

    return estimate_ranks(&f->arena, MUST(fixture_plan(f, run, settings, ranks)))[0];
}

TEST(zero_divides_state_then_gradients_then_parameters)
{
    int64_t whole = first_rank(f, "", 1).parameter_bytes;

    for (int zero = 0; zero <= 3; zero++) {
        struct rank_estimate rank =
            first_rank(f, arena_printf(&f->arena, "parallel.dp=4 parallel.zero=%d", zero), 4);

        assert_int_equal(rank.state_bytes, 2 * whole / (zero >= 1 ? 4 : 1));
        assert_int_equal(rank.gradient_bytes, whole / (zero >= 2 ? 4 : 1));
        assert_int_equal(rank.parameter_bytes, whole / (zero >= 3 ? 4 : 1));
    }
}

static double activations(struct fixture *f, const char *settings, int ranks)
{
    return (double)first_rank(f, settings, ranks).activation_bytes;
}

TEST(activations_take_a_slot_for_each_live_micro_batch)
{
    double one = activations(f, "", 1);

    assert_near(activations(f, "parallel.pp=4", 4) / one, 1, 0.15);
    assert_near(activations(f, "parallel.pp=4 parallel.schedule=zb-v", 4) / one, 1.05, 0.2);
    assert_near(activations(f, "parallel.pp=4 parallel.schedule=gpipe", 4) / one, 4, 0.5);
    assert_true(activations(f, "parallel.recompute=block.*", 1) < 0.2 * one);
    assert_true(activations(f, "parallel.mp=4 parallel.sequence=true", 4) < 0.3 * one);
}

/* Each node's copy needs the one before, which a recursion would follow until the stack ran out. */
TEST(one_recomputed_segment_may_be_as_deep_as_a_model)
{
    enum { DEPTH = 20000 };
    const char *run =
        arena_printf(&f->arena,
                     "data = { seq_len = 2; }; train = { batch = 1; }; model = { layers = ("
                     "{ op = \"embedding\"; in = \"tokens\"; rows = 2; size = 2; },"
                     "{ name = \"deep\"; repeat = %d; layers = ({ op = \"tanh\"; }); },"
                     "{ op = \"cross_entropy\"; in = [\"deep\", \"targets\"]; }); };",
                     DEPTH);
    const struct plan *plan = MUST(fixture_plan(f, run, "parallel.recompute=deep", 1));
    int copies = 0;

    EACH (node, plan->graph->nodes)
        copies += node->recomputes;
    assert_in_range(copies, DEPTH - 1, DEPTH);
}

TEST(open_choices_give_way_to_the_memory_limit)
{
    const char *run =
        "model = { use = \"gpt2\"; }; data = { seq_len = 256; }; train = { batch = 32; };";
    const struct plan *roomy = MUST(fixture_plan(f, run, "", 4));
    const struct plan *tight = MUST(fixture_plan(f, run, "parallel.dp=4 train.memory=1300MiB", 4));

    assert_int_equal(axes_degree(layout_axes(&roomy->layout), "dp"), 4);
    assert_true(estimate_largest_peak(roomy) > 1300 * MIB);
    assert_true(estimate_largest_peak(tight) <= 1300 * MIB);
    assert_int_equal(MUST(fixture_plan(f, run, "parallel.dp=4 train.micro_batch_size=3", 4))
                         ->layout.micro_batches,
                     3);
}

static const struct {
    const char *settings;
    int ranks;
} awkward[] = {
    {"parallel.mp=3 parallel.dp=5 parallel.pp=1 parallel.zero=3 parallel.sequence=true", 15},
    {"parallel.mp=4 parallel.dp=3 parallel.pp=2 parallel.zero=1 checkpoint.every=1", 24},
    {"parallel.meshes=({mp=2;dp=2;},{mp=3;dp=1;},{dp=4;}) parallel.zero=2", 11},
    {"parallel.mp=3 parallel.dp=6 parallel.zero=3 parallel.zero_group=3", 18},
    {"parallel.mp=3 parallel.axes.x=3 parallel.dp=2 parallel.zero=1 "
     "parallel.shard={layer=\"block.*.mlp.up\";weight=[\"mp+x\",\"-\"];}",
     18},
};

static int64_t sent_by(const struct plan *plan, struct rank_coords coords)
{
    const struct layout *layout = &plan->layout;
    int64_t bytes = 0;

    EACH (node, plan->graph->nodes)
        for (int micro = 0; node->op == &op_reshard && !reshard_is_idle(node, layout) &&
                            micro < (phase_is_per_step(node->phase) ? 1 : layout->micro_batches);
             micro++) {
            struct range samples = even_piece(layout->batch, layout->micro_batches, micro);

            if (plan_holds(plan, coords, node->in[0]))
                bytes += estimate_sent_bytes(
                    plan, node, (struct binding){.samples = range_size(samples)}, coords.rank);
        }
    return bytes;
}

TEST(ranks_worked_out_once_match_ranks_worked_out_alone)
{
    for (int i = 0; i < 3 * COUNT(awkward); i++) {
        const char *settings =
            arena_printf(&f->arena, "%s train.batch=23 train.micro_batches=2 %s",
                         awkward[i / 3].settings, i % 3 == 2 ? "optimizer.type=muon" : "");
        const struct plan *plan =
            MUST(fixture_plan(f, i % 3 ? small_llama : small_gpt2, settings, awkward[i / 3].ranks));
        const struct rank_estimate *ranks = estimate_ranks(&f->arena, plan);

        for (int rank = 0; rank < plan->layout.ranks; rank++) {
            struct rank_coords coords = layout_coords(&plan->layout, rank);
            double sent = (double)sent_by(plan, coords);

            assert_int_equal(ranks[rank].peak_bytes,
                             estimate_peak_bytes(memplan_build(&f->arena, plan, coords)));
            /* An all-reduce's slices may differ by an element. */
            assert_near((double)ranks[rank].traffic.sent_bytes, sent, 0.01 * sent);
        }
    }
}

TEST(offsets_on_a_gpu_are_aligned)
{
    const struct plan *plan = MUST(fixture_plan(
        f, small_gpt2, "parallel.dp=3 parallel.mp=2 parallel.zero=1 train.device=cuda", 6));

    for (int rank = 0; rank < 6; rank++) {
        const struct memplan *m =
            memplan_build(&f->arena, plan, layout_coords(&plan->layout, rank));

        EACH (value, plan->graph->values)
            assert_int_equal(memplan_offset(m, m->values[value->id], PASS_TRAIN, 0) %
                                 (value->stack ? 16 : 256), /* a stacked one starts within a row */
                             0);
    }
}

TEST(a_snapshot_counts_only_if_it_will_be_taken_and_has_room)
{
    struct rank_estimate plain = first_rank(f, "train.steps=9", 1);
    struct rank_estimate saving = first_rank(f, "train.steps=9 checkpoint.every=3", 1);
    const char *tight = arena_printf(&f->arena, "checkpoint.every=3 train.memory=%" PRId64 "B",
                                     saving.peak_bytes - 1);

    assert_int_equal(saving.peak_bytes - plain.peak_bytes, 3 * plain.parameter_bytes);
    assert_int_equal(first_rank(f, tight, 1).peak_bytes, plain.peak_bytes);
}

SUITE(memory, CASE(ranks_worked_out_once_match_ranks_worked_out_alone),
      CASE(offsets_on_a_gpu_are_aligned),
      CASE(a_snapshot_counts_only_if_it_will_be_taken_and_has_room),
      CASE(packed_blocks_never_overlap), CASE(blocks_take_the_lowest_gap),
      CASE(zero_divides_state_then_gradients_then_parameters),
      CASE(activations_take_a_slot_for_each_live_micro_batch),
      CASE(one_recomputed_segment_may_be_as_deep_as_a_model),
      CASE(open_choices_give_way_to_the_memory_limit));
