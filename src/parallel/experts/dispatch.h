/*
 * dispatch.h: how tokens reach the experts that ep has split, and their results come back.
 *
 * Left alone, reshard.h gathers all tokens on all ranks, and reduce-scatters the results. The
 * all-to-all sends a token only to the ranks that hold one of its picks, once to each:
 *
 *     x -> pack -> all-to-all -> sum -> experts -> pack -> all-to-all -> sum -> y
 *          own tokens,           all tokens,       all tokens,           own tokens,
 *          for all ranks         for this rank     for this rank         for all ranks
 *
 * Either way the experts find each token at its place among all, so their kernels are the same,
 * and so is the room that the worst routing needs. The picks are always gathered, and from them
 * every rank counts the rows that each pair of ranks exchanges.
 *
 * Requires: gradient nodes are there, and no conversion is.
 * Ensures:  where the all-to-all is chosen, the packed values have `row_counts`, and the reshards
 *           that reshard.h makes of them take those as a second input.
 */
#ifndef APT_PARALLEL_EXPERTS_DISPATCH_H
#define APT_PARALLEL_EXPERTS_DISPATCH_H

#include "cost/machine.h"
#include "parallel/route.h"

/* What a mesh's choice goes by. */
struct expert_link {
    const struct machine *machine;
    const int *near; /* by axis: the fewest ranks along it that share a node */
};

/* `links` are by mesh. `asked_at` is where `how` was set. */
int dispatch_insert(struct graph *graph, const struct layout *layout, enum dispatch how,
                    struct loc asked_at, const struct expert_link *links, struct error *err);

/* For a finished graph: how it moves tokens, or NULL if no axis of experts splits any. */
const char *dispatch_describe(const struct graph *graph, const struct layout *layout);

#endif
