/*
 * tiling.h: which file holds each piece of a tensor, in a size that hardly depends on their number.
 *
 * Most pieces are of one size, and neighbours lie in evenly spaced files. A stripe is a row of such
 * pieces. Under mp 2 and ZeRO over 512 replicas, 1,024 pieces of a [4096, 4096] matrix are:
 *
 *     origin    shape      along   count   file   step
 *     0 0       8 2048     0       512     0      2
 *     0 2048    8 2048     0       512     1      2
 */
#ifndef APT_STORE_TILING_H
#define APT_STORE_TILING_H

#include "base/arena.h"
#include "base/box.h"

/* A piece, and the index of its file. */
struct tile {
    struct box box;
    int64_t file;
};

typedef LIST(struct tile) tile_list;

struct stripe {
    struct tile first;
    int dim; /* along which each piece starts where the one before it ends */
    int64_t count, file_step;
};

struct tiling {
    struct box whole;
    LIST(struct stripe) stripes;
};

/* Of the pieces of one tensor, of which there are some, each in a file of its own. */
struct tiling tiling_of(struct arena *arena, tile_list tiles);
/* Sets `whole` from the stripes, whose numbers may be any that are not negative, but for the steps.
 * False unless they lie in that many files, and have as many elements as they span. */
bool tiling_settle(struct tiling *tiling, int64_t files);

/* The places in the stripe of the pieces that share elements with the box. */
struct range stripe_places(const struct stripe *stripe, const struct box *box);
struct tile stripe_tile(const struct stripe *stripe, int64_t place);

#endif
