/*
 * tensor_sum.h: a checksum of a tensor's bits, to which each piece adds a term, so that it is the
 * same however the tensor is cut. Checkpoints store it, so it may not change.
 *
 * The sum, modulo 2^64, is of each element's 32 bits times an odd key of its index in the whole. So
 * any change to one element changes it. A swap of two is missed less than once in 2^32 tries.
 */
#ifndef APT_STORE_TENSOR_SUM_H
#define APT_STORE_TENSOR_SUM_H

#include "base/box.h"

struct tensor_sum {
    struct box whole;
    uint64_t terms; /* added up, of the pieces so far */
};

enum { SUM_BLOCK = 256 }; /* elements; a key is that of the block times that of the place in it */

/* Adds one piece, which may come in parts. */
struct piece_adder {
    struct tensor_sum *sum;
    struct box_walk walk;
    struct range left; /* of the current run, as indices in the whole */
    uint64_t place_keys[SUM_BLOCK];
};

struct piece_adder adder_start(struct tensor_sum *sum, const struct box *piece);
/* The piece's next elements, in row-major order. */
void adder_put(struct piece_adder *adder, const float *data, int64_t count);

/* Once all pieces are in. It covers the shape too. */
uint64_t tensor_checksum(const struct tensor_sum *sum);

#endif
