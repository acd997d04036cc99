/*
 * counted_route.h: one rank's part in the all-to-all of tokens (dispatch.h), as one call whose
 * shares follow the routing. Both sides hold a run of rows for each member, in the members' order.
 *
 * Ensures: all members make the call, even one with no rows, unless the group has no tokens.
 * Ranks:   not collective.
 */
#ifndef APT_PARALLEL_EXPERTS_COUNTED_ROUTE_H
#define APT_PARALLEL_EXPERTS_COUNTED_ROUTE_H

#include "parallel/collectives/bucket.h"

/* It serves all runs of one bucket, one at a time, so that steps allocate nothing. */
struct counted_route;

struct counted_route *counted_route_new(struct arena *arena, const struct bucket *bucket,
                                        enum medium medium, int rank);

/* `row_counts` is [members, members], in the host's memory: how many of a member's tokens go to
 * each member's experts. The route holds until the next call. */
const struct route *counted_route_for(struct counted_route *counted, struct binding binding,
                                      const int32_t *row_counts);

#endif
