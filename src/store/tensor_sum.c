/* tensor_sum.c: one multiplication for each element, and one hash for each block. */
#include "store/tensor_sum.h"

#include <xxhash.h>

#include "base/dtype.h"

enum key_kind { KEY_OF_PLACE, KEY_OF_BLOCK };

static uint64_t key(enum key_kind kind, int64_t number)
{
    return XXH3_64bits_withSeed(&number, sizeof number, kind) | 1;
}

struct piece_adder adder_start(struct tensor_sum *sum, const struct box *piece)
{
    struct piece_adder adder = {.sum = sum, .walk = box_walk_start(piece, &sum->whole, piece)};

    for (int place = 0; place < SUM_BLOCK; place++)
        adder.place_keys[place] = key(KEY_OF_PLACE, place);
    return adder;
}

static uint64_t dot(const float *data, const uint64_t *keys, int64_t count)
{
    uint64_t sum = 0;

#pragma GCC unroll 8
    for (int64_t i = 0; i < count; i++)
        sum += float_bits(data[i]) * keys[i];
    return sum;
}

void adder_put(struct piece_adder *adder, const float *data, int64_t count)
{
    struct box_walk *walk = &adder->walk;
    struct range *left = &adder->left;

    for (const float *end = data + count; data < end;) {
        if (range_size(*left) == 0 && box_walk_next(walk))
            *left = (struct range){walk->offset[0], walk->offset[0] + walk->length};
        assert(range_size(*left) > 0);

        int64_t block = left->begin / SUM_BLOCK, place = left->begin % SUM_BLOCK;
        int64_t length = MIN(MIN(end - data, range_size(*left)), SUM_BLOCK - place);
        adder->sum->terms +=
            key(KEY_OF_BLOCK, block) * dot(data, adder->place_keys + place, length);
        left->begin += length;
        data += length;
    }
}

uint64_t tensor_checksum(const struct tensor_sum *sum)
{
    int64_t shape[MAX_DIMS] = {0};

    for (int d = 0; d < sum->whole.ndims; d++)
        shape[d] = sum->whole.at[d].end;
    return XXH3_64bits_withSeed(shape, (size_t)sum->whole.ndims * sizeof *shape, sum->terms);
}
