/* test_memory.c: the packer, and the sizes that memory plans come to. That live buffers never
 * overlap is shown by the random-layout test, whose memory starts as NaN. */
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

            PUSH(&f->arena, blocks, (struct block){draw_int(f, 0, 5000), first, last, &offsets[i]});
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

TEST(open_choices_give_way_to_the_memory_limit)
{
    const char *run =
        "model = { use = \"gpt2\"; }; data = { seq_len = 256; }; train = { batch = 32; };";
    const struct plan *roomy = MUST(fixture_plan(f, run, "", 4));
    const struct plan *tight = MUST(fixture_plan(f, run, "parallel.dp=4 train.memory=1300MiB", 4));

    assert_int_equal(roomy->layout.meshes[0].degrees.on[AXIS_DP], 4);
    assert_true(estimate_largest_peak(roomy) > 1300 * MIB);
    assert_true(estimate_largest_peak(tight) <= 1300 * MIB);
    assert_int_equal(MUST(fixture_plan(f, run, "parallel.dp=4 train.micro_batch_size=3", 4))
                         ->layout.micro_batches,
                     3);
}

SUITE(memory, CASE(packed_blocks_never_overlap),
      CASE(zero_divides_state_then_gradients_then_parameters),
      CASE(activations_take_a_slot_for_each_live_micro_batch),
      CASE(open_choices_give_way_to_the_memory_limit));
