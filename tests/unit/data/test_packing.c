/* test_packing.c: examples in rows. */
#include "data/packing.h"
#include "unit/unit.h"

static void check_rows(struct fixture *f, packed_rows rows, const int64_t *lengths, int count,
                       int64_t capacity)
{
    int *seen = NEW_ARRAY(&f->arena, int, count);

    EACH (row, rows) {
        int64_t length = 0;

        EACH (example, row.examples) {
            assert_int_equal(example.length, lengths[example.index]);
            seen[example.index]++;
            length += example.length;
        }
        assert_int_equal(row.length, length);
        assert_in_range(length, 0, capacity);
        capacity = length;
    }
    for (int i = 0; i < count; i++)
        assert_int_equal(seen[i], 1);
}

TEST(each_example_is_in_one_row_that_has_room)
{
    for (int round = 0; round < 300; round++) {
        int count = draw_int(f, 1, 60), capacity = draw_int(f, 1, 100), unit = draw_int(f, 1, 7);
        int shortest = draw_int(f, 0, capacity);
        int64_t *lengths = NEW_ARRAY(&f->arena, int64_t, count);

        for (int i = 0; i < count; i++)
            lengths[i] = draw_int(f, shortest, capacity);

        packed_rows rows = pack_examples(&f->arena, lengths, count, capacity, unit);
        check_rows(f, rows, lengths, count, capacity);
        assert_true(rows.count == count || (rows.count < count && rows.count % unit == 0));
        check_rows(f, sort_examples(&f->arena, lengths, count), lengths, count, capacity);
    }
}

TEST(rows_are_about_equal)
{
    enum { EXAMPLES = 64, CAPACITY = 1024, UNIT = 4 };
    int64_t lengths[EXAMPLES], total = 0;

    for (int i = 0; i < EXAMPLES; i++)
        total += lengths[i] = draw_int(f, 20, 400);

    packed_rows rows = pack_examples(&f->arena, lengths, EXAMPLES, CAPACITY, UNIT);
    assert_in_range(rows.count * rows.at[0].length, total, total + total / 100);

    /* Longest first alone gives 7 and 5. */
    rows = pack_examples(&f->arena, (int64_t[]){3, 3, 2, 2, 2}, 5, 7, 2);
    assert_true(rows.count == 2 && rows.at[0].length == 6);
}

SUITE(packing, CASE(each_example_is_in_one_row_that_has_room), CASE(rows_are_about_equal));
