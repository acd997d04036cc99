/*
 * route.h: one rank's part in a reshard, as messages and local sums: the box exchange. It can make
 * any move. Those that are collectives get another route, from collectives/flat_route.h.
 *
 * Ensures: after its rounds, in order, the output piece is complete. Two ranks list their
 *          messages to each other in the same order. Addends are summed in the order of their
 *          mesh coordinates, so replicas get the same bits.
 * Method:  the destination box is cut into cells that each have one set of holders. A cell comes
 *          from the rank itself if it can, else from the nearest replica; a partial cell comes
 *          from one holder of each addend. An all-reduce is two rounds over the piece taken as
 *          flat, which sends as much as a ring does.
 * Ranks:   not collective.
 */
#ifndef APT_PARALLEL_ROUTE_H
#define APT_PARALLEL_ROUTE_H

#include "parallel/collectives/move.h"

/* A route may move several tensors. Each has a source and a target, and they share the staging. */
enum route_buffer { ROUTE_SOURCE, ROUTE_TARGET, ROUTE_STAGING, ROUTE_BUFFERS };

struct tensor_buffers {
    void *at[ROUTE_BUFFERS];
};

/* A box within a row-major array, which starts `offset` elements into one of the buffers. */
struct region {
    enum route_buffer buffer;
    int tensor;
    int64_t offset;
    struct box array, box;
};

struct message {
    int peer;
    struct region region;
};

/* target = the sum, or the maximum, of the terms. No terms give zeros; one is a copy. */
struct combination {
    struct region target;
    LIST(struct region) terms;
};

/* Where a library finds or leaves a share for each member of a group. */
struct shares {
    enum route_buffer buffer; /* the first tensor's */
    int64_t offset;
    const int *starts, *counts; /* by member, in units from the offset; NULL if all are equal */
};

/* An all-gather works in place, in `received`. An all-reduce takes `count` elements as one run. */
struct collective_call {
    enum collective kind;
    int64_t count; /* elements in a share, padded to the largest */
    int64_t unit;  /* elements that the shares' lists count as one */
    struct shares sent, received;
};

/* First come the packs, then the messages or the call, and when those are complete, the
 * combinations. */
struct round {
    LIST(struct message) sends, receives;
    struct collective_call call;
    LIST(struct combination) packs, combinations;
};

struct route {
    enum dtype dtype;
    enum pending reduction;
    int round_count;
    struct round rounds[2];
    int64_t staging; /* elements that a flat route uses */
};

/* The start of the array that the region lies in. */
static inline char *region_array(const struct route *route, const struct region *region,
                                 const struct tensor_buffers *buffers)
{
    return (char *)buffers[region->tensor].at[region->buffer] +
           region->offset * dtype_size(route->dtype);
}

static inline char *shares_start(const struct route *route, const struct shares *shares,
                                 const struct tensor_buffers *buffers)
{
    return (char *)buffers->at[shares->buffer] + shares->offset * dtype_size(route->dtype);
}

struct route route_build(struct arena *arena, const struct move *move, struct binding binding,
                         int rank);

/* A rank's messages in the box exchange. They take less time to find than its route. */
struct sends {
    int64_t bytes;
    LIST(int) peers; /* one for each message */
};

struct sends move_sends(struct arena *arena, const struct move *move, struct binding binding,
                        int rank);
int64_t move_sent_bytes(const struct move *move, struct binding binding, int rank);

/* The bytes that the first rank of the destination mesh handles. */
struct volume {
    int rounds;
    double received;
    double summed, copied, packed; /* read and written in its own memory */
};

/* Without building the route, so that it takes no longer on more ranks. */
struct volume move_volume(const struct move *move, struct binding binding);

/* Enough staging for this binding and every smaller one. `at` is in the destination mesh. */
int64_t move_staging_bytes(const struct move *move, struct binding binding, struct mesh_point at);

#endif
