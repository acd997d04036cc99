/* box.h: rectangular pieces of row-major tensors, in the whole tensor's indices. */
#ifndef APT_BASE_BOX_H
#define APT_BASE_BOX_H

#include "base/base.h"

enum { MAX_DIMS = 6 };

/* With no dimensions, a box holds one element. */
struct box {
    int ndims;
    struct range at[MAX_DIMS];
};

struct box box_whole(int ndims, const int64_t *extents);
int64_t box_count(const struct box *box);
bool box_equal(const struct box *a, const struct box *b);
bool box_contains(const struct box *outer, const struct box *inner);
/* May be empty. */
struct box box_intersect(const struct box *a, const struct box *b);

/* Elements from the start of `outer`'s own storage to the first of `inner`. */
int64_t box_offset(const struct box *outer, const struct box *inner);
/* Whether `inner` is one unbroken run of `outer`'s storage. */
bool box_is_run(const struct box *outer, const struct box *inner);

/* Walks `inner` in row-major order, in runs that are unbroken in both containers. */
struct box_walk {
    int64_t length;    /* elements in every run */
    int64_t offset[2]; /* where the current run starts in each container */
    int64_t next, runs;
    int outer_dims;
    struct box inner, containers[2];
};

struct box_walk box_walk_start(const struct box *inner, const struct box *a, const struct box *b);
bool box_walk_next(struct box_walk *walk);

#endif
