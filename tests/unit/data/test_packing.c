/* test_packing.c: examples in rows, and a call's documents in slots. */
#include "backend/documents.h"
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

/* Samples of `length` positions, which the documents fill in order. */
static struct tensor positions_of(struct fixture *f, const int64_t *lengths, int count,
                                  int64_t length)
{
    struct shape *shape = NEW(&f->arena, struct shape);
    LIST(int32_t) positions = {0};

    *shape = MATRIX(1, length);
    for (int i = 0; i < count; i++)
        for (int32_t t = 0; t < lengths[i]; t++)
            PUSH(&f->arena, positions, t);
    return (struct tensor){.box = box_whole(2, (int64_t[]){positions.count / length, length}),
                           .shape = shape,
                           .on_host = positions.at};
}

TEST(each_document_is_in_one_slot_that_has_room)
{
    for (int round = 0; round < 100; round++) {
        int length = draw_int(f, 1, 3000), longest = draw_int(f, 1, length);
        int total = length * draw_int(f, 1, 4), count = 0;
        int64_t *lengths = NEW_ARRAY(&f->arena, int64_t, total);
        int *seen = NEW_ARRAY(&f->arena, int, total);

        for (int at = 0; at < total; at += (int)lengths[count++]) {
            int drawn = draw_int(f, 1, longest);

            lengths[count] = MIN(drawn, length - at % length);
        }

        struct tensor positions = positions_of(f, lengths, count, length);
        document_groups groups = group_documents(&f->arena, &positions, 1 << draw_int(f, 6, 16));
        EACH (group, groups) {
            assert_true(MOST_SLOTS % group.slots == 0 && group.positions % SLOT_STEP == 0);
            assert_true(group.positions < length + SLOT_STEP);
            for (const struct document_place *d = group.at; d < group.at + group.slots; d++)
                for (int t = 0, first = d->sample * length + d->start; t < d->length; t++) {
                    assert_true(t < group.positions && d->start + t < length);
                    assert_int_equal(((const int32_t *)positions.on_host)[first + t], t);
                    seen[first + t]++;
                }
        }
        for (int i = 0; i < total; i++)
            assert_int_equal(seen[i], 1);
    }
}

TEST(documents_share_a_group_where_its_padding_is_cheap)
{
    struct tensor positions = positions_of(f, (int64_t[]){90, 700, 50, 600}, 4, 1440);
    document_groups wide = group_documents(&f->arena, &positions, 4096);
    document_groups narrow = group_documents(&f->arena, &positions, 576);

    assert_int_equal(wide.count, 2);
    assert_true(wide.at[0].slots == 2 && wide.at[0].positions == 768);
    assert_true(wide.at[1].slots == 2 && wide.at[1].positions == 128);
    assert_true(narrow.count == 1 && narrow.at[0].slots == 4 && narrow.at[0].positions == 768);
}

SUITE(packing, CASE(each_example_is_in_one_row_that_has_room), CASE(rows_are_about_equal),
      CASE(each_document_is_in_one_slot_that_has_room),
      CASE(documents_share_a_group_where_its_padding_is_cheap));
