/*
 * dispatch.h: the ops on both sides of an all-to-all of tokens; parallel/experts/dispatch.h puts
 * them there.
 *
 * The experts are dealt evenly to R ranks, and a rank needs a token once if it holds any of its
 * picks. A value [samples, ..., R, features] has room for each token on each rank. A piece of it
 * holds the rows that its ranks need, by rank and then by token, with no gaps; the rest is unused.
 */
#ifndef APT_OPS_EXPERTS_DISPATCH_H
#define APT_OPS_EXPERTS_DISPATCH_H

#include "graph/op.h"

struct dispatch_settings {
    int64_t experts;
};

enum { DISPATCH_PICKS, DISPATCH_DATA }; /* the inputs */

extern const struct op op_pack_tokens, op_sum_tokens, op_count_tokens;

#endif
