/* test_storage.c: quantization by its definition, and what narrow weights cost in memory. */
#include <math.h>

#include "plan/memplan.h"
#include "unit/unit.h"

enum { WIDTH = 2 * BLOCK_COLUMNS + 9 };

/* The blocks differ in scale, and the second is all zeros. */
static void draw_row(struct fixture *f, float *x)
{
    for (int i = 0; i < WIDTH; i++)
        x[i] = draw_real(f) * (i < BLOCK_COLUMNS ? 3.0F : i < 2 * BLOCK_COLUMNS ? 0 : 1e-4F);
}

static double nearest_level(enum storage storage, double share)
{
    static const double nf4[] = {NF4_LEVELS};
    double nearest = 0;

    if (storage == STORAGE_INT8)
        return round(share * 127) / 127;
    for (int i = 0; i < COUNT(nf4); i++)
        nearest = fabs(nf4[i] - share) < fabs(nearest - share) ? nf4[i] : nearest;
    return nearest;
}

TEST(a_quantized_weight_is_the_nearest_level_times_its_block_s_largest_magnitude)
{
    for (enum storage storage = STORAGE_INT8; storage <= STORAGE_NF4; storage++) {
        float x[WIDTH], kept[WIDTH], again[WIDTH], scales[3] = {0};

        draw_row(f, x);
        storage_round_row(storage, memcpy(kept, x, sizeof x), WIDTH);
        storage_round_row(storage, memcpy(again, kept, sizeof x), WIDTH);
        for (int i = 0; i < WIDTH; i++)
            scales[i / BLOCK_COLUMNS] = fmaxf(scales[i / BLOCK_COLUMNS], fabsf(x[i]));
        for (int i = 0; i < WIDTH; i++) {
            double scale = scales[i / BLOCK_COLUMNS];
            double expected = scale > 0 ? nearest_level(storage, x[i] / scale) * scale : 0;

            assert_true(fabs(kept[i] - expected) <= 2e-7 * scale);
        }
        assert_memory_equal(again, kept, sizeof kept);
    }
}

static const struct memplan *memory_of(struct fixture *f, const char *settings, int ranks)
{
    static const char text[] =
        "model = { layers = ({ op = \"embedding\"; in = \"tokens\"; rows = 4; size = 256; },"
        "{ name = \"body\"; repeat = 8; layers = ({ op = \"linear\"; size = 256; bias = false; }); "
        "},"
        "{ name = \"head\"; op = \"linear\"; size = 4; bias = false; },"
        "{ op = \"cross_entropy\"; in = [\"head\", \"targets\"]; }); };"
        "data = { seq_len = 1; }; train = { batch = 2; freeze = [\"body\"]; };";
    const struct plan *plan = MUST(fixture_plan(f, text, settings, ranks));

    return memplan_build(&f->arena, plan, layout_coords(&plan->layout, 0));
}

TEST(narrow_weights_take_their_own_size_and_one_is_widened_at_a_time)
{
    const int64_t matrix = (int64_t)256 * 256, trained = (int64_t)2 * 4 * 256 * 4;
    const struct {
        const char *settings;
        int64_t bytes_for_64, widened;
    } cases[] = {{"model.storage=f32", 256, 0},
                 {"model.storage=bf16", 128, 0},
                 {"model.storage=bf16 train.device=cuda", 128, 4 * matrix},
                 {"model.storage=int8", 68, 4 * matrix},
                 {"model.storage=nf4", 36, 4 * matrix}};

    for (int i = 0; i < COUNT(cases); i++) {
        const struct memplan *m = memory_of(f, cases[i].settings, 1);

        assert_int_equal(m->parameter_bytes, trained + 8 * matrix / 64 * cases[i].bytes_for_64);
        assert_in_range(m->activation_bytes, cases[i].widened, cases[i].widened + 2 * matrix);
    }
    assert_int_equal(
        memory_of(f, "model.storage=nf4 parallel.dp=2 parallel.zero=3", 2)->parameter_bytes,
        (trained + 8 * matrix / 64 * 36) / 2);
}

SUITE(storage, CASE(a_quantized_weight_is_the_nearest_level_times_its_block_s_largest_magnitude),
      CASE(narrow_weights_take_their_own_size_and_one_is_widened_at_a_time));
