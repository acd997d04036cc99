/*
 * flat_route.h: one rank's part in a bucket's collective, as copies, sums and a library's calls.
 *
 *                     If the library sums     Else
 *     all-gather                              all-gather
 *     all-to-all                              all-to-all
 *     reduce-scatter  reduce-scatter          all-to-all, and a sum
 *     all-reduce      all-reduce              all-to-all, a sum, and an all-gather
 *
 * Ensures: the targets get what the box exchange would give them, to the bit unless the library
 *          sums. All members of a group make the same calls, and none if there is nothing to send.
 * Method:  a lone tensor whose shares lie as the medium needs them is used where it is. Others are
 *          packed into the staging, or unpacked from it, with a copy for each run of equal shares.
 * Ranks:   not collective.
 */
#ifndef APT_PARALLEL_COLLECTIVES_FLAT_ROUTE_H
#define APT_PARALLEL_COLLECTIVES_FLAT_ROUTE_H

#include "parallel/collectives/bucket.h"

struct route_options {
    struct binding binding;
    enum medium medium;
    /* A window is the staging of all members. Each writes a row of this many bytes, which holds
     * all its shares. In place of the call, they then only wait for each other. */
    int64_t row_bytes;
};

/* A bucket that is no collective gets the box exchange's route. */
struct route bucket_route(struct arena *arena, const struct bucket *bucket,
                          struct route_options options, int rank);

#endif
