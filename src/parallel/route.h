/*
 * route.h: one rank's part in a reshard, as messages and local sums.
 *
 * Ensures: after its rounds, in order, the output piece is complete. Two ranks list their
 *          messages to each other in the same order. Addends are summed in the order of their
 *          mesh coordinates, so replicas get the same bits.
 * Method:  the destination box is cut into cells that each have one set of holders. A cell comes
 *          from the rank itself if it can, else from the nearest replica; a partial cell comes
 *          from one holder of each addend. All-gather, reduce-scatter, all-to-all and transfers
 *          between meshes are all this one exchange. An all-reduce is two rounds over the piece
 *          taken as flat, which sends as much as a ring does.
 * Ranks:   not collective.
 */
#ifndef APT_PARALLEL_ROUTE_H
#define APT_PARALLEL_ROUTE_H

#include "graph/graph.h"
#include "parallel/layout.h"

enum route_buffer { ROUTE_SOURCE, ROUTE_TARGET, ROUTE_STAGING, ROUTE_BUFFERS };

/* A box within a row-major array, which starts `offset` elements into one of the buffers. */
struct region {
    enum route_buffer buffer;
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

/* The combinations come after all the round's messages are complete. */
struct round {
    LIST(struct message) sends, receives;
    LIST(struct combination) combinations;
};

struct route {
    enum dtype dtype;
    enum pending reduction;
    int round_count;
    struct round rounds[2];
};

/* The start of the array that the region lies in. */
static inline char *region_array(const struct route *route, const struct region *region,
                                 void *const buffers[ROUTE_BUFFERS])
{
    return (char *)buffers[region->buffer] + region->offset * dtype_size(route->dtype);
}

/* A value's move from one mesh and placement to another. The meshes are the same or disjoint. */
struct move {
    const struct shape *shape;
    enum dtype dtype;
    const struct mesh *from_mesh, *to_mesh;
    struct placement from, to;
    bool is_counted;    /* only counted rows travel, by dispatch_route */
    double spare_share; /* of the value: what then usually stays behind */
};

struct move move_of(const struct node *reshard, const struct layout *layout);

/* The axes along which ranks may exchange; on the others they deal only with those at their own
 * coordinate. Between two meshes it is all of them. */
axis_set move_crossed_axes(const struct move *move);

/* The first of those, which the move's bytes and time count for; the last axis if there is none. */
int move_main_axis(const struct move *move);

struct route route_build(struct arena *arena, const struct move *move, struct binding binding,
                         int rank);
int64_t move_sent_bytes(const struct move *move, struct binding binding, int rank);

/* The bytes that the first rank of the destination mesh handles. */
struct volume {
    int rounds;
    double received;
    double summed, copied; /* read and written in its own memory */
};

/* Without building the route, so that it takes no longer on more ranks. */
struct volume move_volume(const struct move *move, struct binding binding);

/* Enough staging for this binding and every smaller one. `at` is in the destination mesh. */
int64_t move_staging_bytes(const struct move *move, struct binding binding, struct mesh_point at);

/* "all-reduce over mp", "send", and so on. */
struct label move_describe(const struct move *move);

#endif
