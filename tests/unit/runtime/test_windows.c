/* test_windows.c: shared memory, and the slots of an outbox. */
#include <unistd.h>

#include "comm/outbox.h"
#include "os/shared_memory.h"
#include "unit/unit.h"

enum { OUTBOX_BYTES = 4096, LARGEST_SLOT = OUTBOX_BYTES - SLOT_ALIGNMENT };

static struct outbox empty_outbox(struct fixture *f)
{
    return (struct outbox){NEW_ARRAY(&f->arena, char, OUTBOX_BYTES), OUTBOX_BYTES};
}

static void a_full_outbox_refuses_and_joins_what_is_released(void **state)
{
    struct outbox outbox = empty_outbox(*state);
    int64_t slots[4], quarter = OUTBOX_BYTES / 4 - SLOT_ALIGNMENT;

    assert_int_equal(outbox_take((struct outbox){0}, 1), NO_SLOT);
    assert_int_equal(outbox_take(outbox, LARGEST_SLOT + 1), NO_SLOT);
    for (int i = 0; i < COUNT(slots); i++) {
        slots[i] = outbox_take(outbox, quarter);
        assert_int_not_equal(slots[i], NO_SLOT);
    }
    assert_int_equal(outbox_take(outbox, 1), NO_SLOT);
    outbox_release(outbox, slots[3]);
    outbox_release(outbox, slots[1]);
    assert_int_equal(outbox_take(outbox, quarter + 1), NO_SLOT);
    outbox_release(outbox, slots[2]);
    assert_int_equal(outbox_take(outbox, 3 * quarter), slots[1]);
}

static void slots_keep_their_bytes_whatever_the_order_of_release(void **state)
{
    struct outbox outbox = empty_outbox(*state);
    struct range held[7] = {0};
    uint32_t draw = 1;
    int taken = 0;

    for (int turn = 0; turn < 5000; turn++) {
        draw = (draw * 75 + 74) % 65537;

        int which = (int)(draw % COUNT(held));
        struct range *slot = &held[which];
        for (int64_t i = slot->begin; i < slot->end; i++)
            assert_int_equal(outbox.memory[i], 1 + which);
        if (range_size(*slot) > 0)
            outbox_release(outbox, slot->begin);

        int64_t bytes = 1 + draw % 1201, offset = outbox_take(outbox, bytes);
        *slot = (struct range){offset, offset == NO_SLOT ? offset : offset + bytes};
        if (offset == NO_SLOT)
            continue;
        assert_true(offset % SLOT_ALIGNMENT == 0 && slot->end <= OUTBOX_BYTES);
        memset(outbox.memory + offset, 1 + which, (size_t)bytes);
        taken++;
    }
    assert_in_range(taken, 2500, 4999);
    for (int i = 0; i < COUNT(held); i++)
        if (range_size(held[i]) > 0)
            outbox_release(outbox, held[i].begin);
    assert_int_equal(outbox_take(outbox, LARGEST_SLOT), SLOT_ALIGNMENT);
}

static void shared_memory_outlives_its_handle_which_then_maps_no_other_file(void **state)
{
    struct fixture *f = *state;
    int page = (int)sysconf(_SC_PAGESIZE);
    struct range all = {0, 2 * (int64_t)page};
    struct shared_handle handle, next;
    void *whole, *half, *other;

    assert_int_equal(shared_memory_create("test", 2 * page, &handle, &f->err), 0);
    assert_int_equal(shared_memory_map(handle, all, &whole, &f->err), 0);
    assert_int_equal(shared_memory_map(handle, (struct range){page, all.end}, &half, &f->err), 0);
    close(handle.fd);
    ((char *)whole)[page + 5] = 7;
    assert_int_equal(((char *)half)[5], 7);
    assert_refused(f, shared_memory_map(handle, all, &other, &f->err) != 0, "cannot reach /proc/");

    assert_int_equal(shared_memory_create("test", 2 * page, &next, &f->err), 0);
    assert_int_equal(next.fd, handle.fd);
    assert_refused(f, shared_memory_map(handle, all, &other, &f->err) != 0, "is not the memory");
    close(next.fd);
    shared_memory_unmap(whole, all.end);
    shared_memory_unmap(half, page);
}

SUITE(windows, CASE(a_full_outbox_refuses_and_joins_what_is_released),
      CASE(slots_keep_their_bytes_whatever_the_order_of_release),
      CASE(shared_memory_outlives_its_handle_which_then_maps_no_other_file));
