/* move.h: what a reshard must do, which is to take a value from one mesh and placement to another,
 * and what kind of exchange that is. route.h has how a rank does it. */
#ifndef APT_PARALLEL_COLLECTIVES_MOVE_H
#define APT_PARALLEL_COLLECTIVES_MOVE_H

#include "graph/graph.h"
#include "parallel/layout.h"

enum collective {
    COLLECTIVE_NONE,
    COLLECTIVE_ALL_REDUCE,
    COLLECTIVE_ALL_GATHER,
    COLLECTIVE_REDUCE_SCATTER,
    COLLECTIVE_ALL_TO_ALL,
    COLLECTIVES,
};

/* The meshes are the same or disjoint. */
struct move {
    const struct shape *shape;
    enum dtype dtype;
    const struct mesh *from_mesh, *to_mesh;
    struct placement from, to;
    bool is_counted;    /* an all-to-all of only the counted rows: counted_route.h */
    double spare_share; /* of the value: what then usually stays behind */
};

struct move move_of(const struct node *reshard, const struct layout *layout);

/* The axes along which ranks may exchange; on the others they deal only with those at their own
 * coordinate. Between two meshes it is all of them. */
axis_set move_crossed_axes(const struct move *move);

/* The first of those, which the move's bytes and time count for; the last axis if there is none. */
int move_main_axis(const struct move *move);

/* The axes on which a rank may meet others than those at its own coordinate, in either mesh. */
axis_set move_unpaired_axes(const struct move *move);
/* Those whose addends are combined. */
axis_set move_reduced_axes(const struct move *move);

/* The collective that the ranks along those axes make together, if the move is just that. Pieces
 * must be as even as single elements allow, unless rows are counted. */
enum collective move_collective(const struct move *move);
const char *collective_name(enum collective kind);
/* What is done with the addends, if it has any to combine. */
enum pending move_reduction(const struct move *move);

/* "all-reduce over mp", "send", and so on. */
struct label move_describe(const struct move *move);

#endif
