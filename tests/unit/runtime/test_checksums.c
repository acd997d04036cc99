/* test_checksums.c: what changes the checksums of weights, and what does not. */
#include "unit/unit.h"
#include "weights/checksums.h"

/* Rows start within blocks, and some hold a block's end. */
static const int64_t extents[] = {3, 5, 41};
enum { ELEMENTS = 3 * 5 * 41 };

static float *ramp(struct fixture *f)
{
    float *data = NEW_ARRAY(&f->arena, float, ELEMENTS);

    for (int i = 0; i < ELEMENTS; i++)
        data[i] = (float)i;
    return data;
}

/* Adds a piece of the array, in parts of at most `part` elements. */
static void add_piece(struct tensor_sum *sum, struct box piece, const float *array, int64_t part)
{
    struct piece_adder adder = adder_start(sum, &piece);

    for (struct box_walk walk = box_walk_start(&piece, &sum->whole, &piece); box_walk_next(&walk);)
        for (int64_t done = 0; done < walk.length; done += part)
            adder_put(&adder, array + walk.offset[0] + done, MIN(part, walk.length - done));
}

static struct tensor_sum sum_of(const float *array, int ndims, const int64_t *shape)
{
    struct tensor_sum sum = {.whole = box_whole(ndims, shape)};

    add_piece(&sum, sum.whole, array, ELEMENTS);
    return sum;
}

static uint64_t checksum_of(const float *array)
{
    struct tensor_sum sum = sum_of(array, COUNT(extents), extents);

    return tensor_checksum(&sum);
}

/* The number comes from the manual's formula, in Python. */
TEST(checksum_is_the_same_however_a_tensor_is_cut)
{
    const float *data = ramp(f);

    for (int cuts = 0; cuts < 4 * 4 * 4; cuts++) {
        const int parts[] = {1 + cuts % 4, 1 + cuts / 4 % 4, 1 + cuts / 16};
        struct tensor_sum sum = {.whole = box_whole(COUNT(extents), extents)};

        for (int i = 0; i < parts[0] * parts[1] * parts[2]; i++) {
            struct box piece = sum.whole;

            for (int d = 0, rest = i; d < COUNT(extents); rest /= parts[d++])
                piece.at[d] = even_piece(extents[d], parts[d], rest % parts[d]);
            add_piece(&sum, piece, data, 1 + 7 * i);
        }
        assert_int_equal(tensor_checksum(&sum), 0x59d34626ca39bdaf);
    }
}

static void flip(float *x, int bit)
{
    ((unsigned char *)x)[bit / 8] ^= (unsigned char)(1 << bit % 8);
}

TEST(checksum_changes_with_any_bit_and_any_swap)
{
    float *data = ramp(f);
    const uint64_t before = checksum_of(data);

    for (int i = 0; i < ELEMENTS; i++) {
        for (int bit = 0; bit < 32; bit++) {
            flip(&data[i], bit);
            assert_int_not_equal(checksum_of(data), before);
            flip(&data[i], bit);
        }
        for (int j = i + 1; j < ELEMENTS; j += j - i) { /* at each power of two */
            data[i] = (float)j;
            data[j] = (float)i;
            assert_int_not_equal(checksum_of(data), before);
            data[i] = (float)i;
            data[j] = (float)j;
        }
    }
}

static struct checksums of_two(struct fixture *f, const char *first, struct tensor_sum a,
                               const char *second, struct tensor_sum b)
{
    struct checksums checksums = {0};

    checksums_add(&f->arena, &checksums, first, &a);
    checksums_add(&f->arena, &checksums, second, &b);
    return checksums;
}

TEST(checksums_cover_names_and_shapes_and_keep_the_state_apart)
{
    const float *data = ramp(f);
    const int64_t wide[] = {2, 3}, tall[] = {3, 2};
    struct tensor_sum a = sum_of(data, 2, wide), b = sum_of(data + 1, 2, wide);
    struct checksums plain = of_two(f, "a", a, "b", b);

    assert_int_equal(plain.state, 0);
    assert_int_equal(of_two(f, "b", b, "a", a).weights, plain.weights);
    assert_int_not_equal(of_two(f, "b", a, "a", b).weights, plain.weights);
    assert_int_not_equal(of_two(f, "a", a, "c", b).weights, plain.weights);
    assert_int_not_equal(of_two(f, "a", sum_of(data, 2, tall), "b", b).weights, plain.weights);
    assert_int_equal(of_two(f, "a", a, "carried/b", b).state, 0);

    struct checksums one = of_two(f, "a", a, "exp_avg/a", a);
    struct checksums other = of_two(f, "a", a, "exp_avg/a", b);
    assert_int_equal(one.weights, other.weights);
    assert_int_not_equal(one.state, other.state);
}

SUITE(checksums, CASE(checksum_is_the_same_however_a_tensor_is_cut),
      CASE(checksum_changes_with_any_bit_and_any_swap),
      CASE(checksums_cover_names_and_shapes_and_keep_the_state_apart));
