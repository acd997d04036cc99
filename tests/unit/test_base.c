/* test_base.c: 16-bit types, random streams, name tables, patterns and units. */
#include "base/name_table.h"
#include "unit/unit.h"

/* Every value, and every tie between two neighbours. */
static void check_rounding(float (*widen)(uint16_t), uint16_t (*narrow)(float), uint16_t infinity)
{
    for (uint16_t half = 0; half < infinity; half++) {
        float x = widen(half), next = widen((uint16_t)(half + 1));
        float tie = (float)(((double)x + next) / 2);

        assert_int_equal(narrow(x), half);
        assert_int_equal(narrow(-x), half | 0x8000);
        if (isinf(next) || x < 0x1p-125F) /* other tests leave fp32 subnormals flushed */
            continue;
        assert_int_equal(narrow(tie), half + half % 2);
        assert_int_equal(narrow(nextafterf(tie, 0)), half);
        assert_int_equal(narrow(nextafterf(tie, INFINITY)), half + 1);
    }
    assert_int_equal(narrow(INFINITY), infinity);
    assert_true(isinf(widen(infinity)));
    assert_true(isnan(widen(narrow(bits_float(0x7f800001)))));
}

TEST(halves_round_to_nearest_even)
{
    check_rounding(bf16_widen, bf16_round, 0x7f80);
    check_rounding(f16_widen, f16_round, 0x7c00);
    assert_near(f16_widen(0x3555), 0.333251953125, 0);
    assert_near(f16_widen(1), 0x1p-24, 0);
    assert_int_equal(f16_round(65519.F), 0x7bff);
    assert_int_equal(f16_round(65520.F), 0x7c00);
}

TEST(streams_are_philox)
{
    uint32_t words[4]; /* Random123's known answer for a zero key and counter */

    random_words((struct random_stream){0}, 0, 4, words);
    assert_int_equal(words[0], 0x6627e8d5);
    assert_int_equal(words[3], 0x9b00dbd8);
}

TEST(normal_deviates_do_not_depend_on_where_a_piece_starts)
{
    enum { DEVIATES = 40000 };
    struct random_stream stream = random_stream(1, "weight", 0);
    float *all = NEW_ARRAY(&f->arena, float, DEVIATES), piece[6];
    double sum = 0, squares = 0;

    random_normals(stream, 0, DEVIATES, 2, all);
    random_normals(stream, 7, COUNT(piece), 2, piece);
    assert_memory_equal(piece, all + 7, sizeof piece);
    for (int i = 0; i < DEVIATES; i++) {
        sum += all[i];
        squares += all[i] * all[i];
    }
    assert_near(sum / DEVIATES, 0, 0.04);
    assert_near(squares / DEVIATES, 4, 0.12);
}

TEST(permutations_are_complete)
{
    for (int count = 1; count < 300; count += 1 + count / 8) {
        bool *seen = NEW_ARRAY(&f->arena, bool, count);

        for (int i = 0; i < count; i++) {
            int64_t to = random_permute(random_stream(1, "data", 3), count, i);

            assert_in_range(to, 0, count - 1);
            assert_false(seen[to]);
            seen[to] = true;
        }
    }
}

TEST(name_tables_find_what_was_set_last)
{
    enum { NAMES = 1000 };
    struct name_table table = {0};

    assert_int_equal(name_table_find(&table, "0"), NOT_FOUND);
    for (int i = 0; i < 2 * NAMES; i++)
        name_table_set(&f->arena, &table, arena_printf(&f->arena, "%d", i % NAMES), i);
    assert_int_equal(table.count, NAMES);
    for (int i = 0; i < NAMES; i++)
        assert_int_equal(name_table_find(&table, arena_printf(&f->arena, "%d", i)), NAMES + i);
    assert_int_equal(name_table_find(&table, ""), NOT_FOUND);
}

TEST(patterns_cover_whole_parts)
{
    assert_int_equal(pattern_covers("block.*", "block.12.mlp.up"), 8);
    assert_int_equal(pattern_covers("*.1*.m*p", "block.12.mlp.up"), 12);
    assert_int_equal(pattern_covers("block.1", "block.12.mlp"), 0);
    assert_int_equal(pattern_covers("*.up", "block.1.up"), 0);
    assert_int_equal(pattern_covers("block.1.up", "block.1"), 0);
    assert_int_equal(pattern_covers("", "block"), 0);
}

TEST(units_are_read_or_refused)
{
    double seconds;
    int64_t bytes;

    assert_true(parse_duration("3h50m", &seconds));
    assert_near(seconds, 13800, 0);
    assert_false(parse_duration("3h50", &seconds));
    assert_false(parse_duration("-1s", &seconds));
    assert_true(parse_bytes("1.5 GiB", &bytes));
    assert_int_equal(bytes, 3 * GIB / 2);
    assert_false(parse_bytes("8", &bytes));
    assert_false(parse_bytes("nanGiB", &bytes));
}

SUITE(base, CASE(halves_round_to_nearest_even), CASE(streams_are_philox),
      CASE(normal_deviates_do_not_depend_on_where_a_piece_starts), CASE(permutations_are_complete),
      CASE(name_tables_find_what_was_set_last), CASE(patterns_cover_whole_parts),
      CASE(units_are_read_or_refused));
