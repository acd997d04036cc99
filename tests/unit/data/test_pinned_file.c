/* test_pinned_file.c: which changes to a file a job goes on after, and which it does not. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sources/pinned_file.h"
#include "unit/unit.h"

enum { BYTES = MIB, UNSAMPLED_BYTE = 200 * KIB };
static const struct timespec long_ago[2] = {{.tv_sec = 1000}, {.tv_sec = 1000}},
                             less_long_ago[2] = {{.tv_sec = 2000}, {.tv_sec = 2000}};

static struct pinned_file pinned(struct fixture *f, int64_t budget)
{
    const char *path = fixture_write(f, "a.bin", arena_alloc(&f->arena, BYTES, 1), BYTES);
    struct pinned_file pin;

    utimensat(AT_FDCWD, path, long_ago, 0);
    assert_int_equal(pin_take(path, path_stamp(path), &budget, &pin, &f->err), 0);
    pin.altered.tv_sec--; /* the clock need not tick before the change */
    return pin;
}

static bool fails(struct fixture *f, struct pinned_file *pin)
{
    int fd;

    if (pin_open(pin, &fd, &f->err) != 0)
        return true;

    int status = pin_confirm(pin, fd, &f->err);
    pin_close(pin, fd);
    return status != 0;
}

static void write_byte(const char *path, int64_t at)
{
    int fd = open(path, O_WRONLY);

    assert_int_equal(pwrite(fd, "x", 1, at), 1);
    close(fd);
}

TEST(a_small_file_may_be_touched_but_no_byte_of_it_may_change)
{
    struct pinned_file pin = pinned(f, BYTES);

    utimensat(AT_FDCWD, pin.path, less_long_ago, 0);
    assert_false(fails(f, &pin));
    pin = pinned(f, BYTES);
    write_byte(pin.path, UNSAMPLED_BYTE);
    utimensat(AT_FDCWD, pin.path, long_ago, 0);
    assert_refused(f, fails(f, &pin), "a.bin|changed");
}

TEST(a_large_file_may_get_a_link_or_a_mode_but_no_write)
{
    struct pinned_file pin = pinned(f, BYTES - 1);

    assert_int_equal(chmod(pin.path, 0600), 0);
    assert_int_equal(link(pin.path, path_join(&f->arena, f->folder, "b.bin")), 0);
    assert_false(fails(f, &pin));
    write_byte(pin.path, UNSAMPLED_BYTE);
    assert_refused(f, fails(f, &pin), "changed or touched");
    pin = pinned(f, 0);
    write_byte(pin.path, 0);
    utimensat(AT_FDCWD, pin.path, long_ago, 0);
    assert_refused(f, fails(f, &pin), "a.bin|changed");
}

TEST(only_a_file_that_is_held_outlives_its_removal)
{
    struct pinned_file pin = pinned(f, 0);

    assert_int_equal(pin_hold(&pin, &f->err), 0);
    unlink(pin.path);
    assert_false(fails(f, &pin));
    pin_release(&pin);
    assert_refused(f, fails(f, &pin), "a.bin|removed");
}

TEST(a_file_replaced_between_its_opening_and_its_fingerprint_is_refused)
{
    const char *path = fixture_write(f, "a.txt", "abcdefghijklmnop", 16);
    const struct config *config = MUST(fixture_config(
        f, small_gpt2, arena_printf(&f->arena, "data.train=%s data.tokenizer=chars", path)));
    struct dataset dataset;

    assert_int_equal(
        dataset_open(&f->arena, config, NULL, &(struct data_progress){0}, &dataset, &f->err), 0);
    assert_int_equal(path_rename(fixture_write(f, "b.txt", "ponmlkjihgfedcba", 16), path, &f->err),
                     0);
    assert_refused(f, dataset_fingerprint(&dataset, &f->err), "a.txt|while the job was starting");
}

SUITE(pinned_file, CASE(a_small_file_may_be_touched_but_no_byte_of_it_may_change),
      CASE(a_large_file_may_get_a_link_or_a_mode_but_no_write),
      CASE(only_a_file_that_is_held_outlives_its_removal),
      CASE(a_file_replaced_between_its_opening_and_its_fingerprint_is_refused));
