/* box.c: index arithmetic on boxes. */
#include "base/box.h"

struct box box_whole(int ndims, const int64_t *extents)
{
    struct box box = {.ndims = ndims};

    for (int d = 0; d < ndims; d++)
        box.at[d].end = extents[d];
    return box;
}

int64_t box_count(const struct box *box)
{
    int64_t count = 1;

    for (int d = 0; d < box->ndims; d++)
        count *= range_size(box->at[d]);
    return count;
}

bool box_contains(const struct box *outer, const struct box *inner)
{
    for (int d = 0; d < outer->ndims; d++)
        if (inner->at[d].begin < outer->at[d].begin || inner->at[d].end > outer->at[d].end)
            return false;
    return true;
}

bool box_equal(const struct box *a, const struct box *b)
{
    return a->ndims == b->ndims && box_contains(a, b) && box_contains(b, a);
}

struct box box_intersect(const struct box *a, const struct box *b)
{
    struct box both = {.ndims = a->ndims};

    for (int d = 0; d < a->ndims; d++)
        both.at[d] = range_overlap(a->at[d], b->at[d]);
    return both;
}

int64_t box_offset(const struct box *outer, const struct box *inner)
{
    int64_t offset = 0;

    for (int d = 0; d < outer->ndims; d++)
        offset = offset * range_size(outer->at[d]) + inner->at[d].begin - outer->at[d].begin;
    return offset;
}

/* The last dimension in which inner is narrower than outer, or 0. */
static int last_narrow_dim(const struct box *outer, const struct box *inner)
{
    int d = MAX(outer->ndims - 1, 0);

    while (d > 0 && range_size(inner->at[d]) == range_size(outer->at[d]))
        d--;
    return d;
}

bool box_is_run(const struct box *outer, const struct box *inner)
{
    for (int d = 0; d < last_narrow_dim(outer, inner); d++)
        if (range_size(inner->at[d]) > 1)
            return false;
    return true;
}

struct box_walk box_walk_start(const struct box *inner, const struct box *a, const struct box *b)
{
    struct box_walk walk = {.length = 1, .inner = *inner, .containers = {*a, *b}};

    walk.outer_dims = MAX(last_narrow_dim(a, inner), last_narrow_dim(b, inner));
    for (int d = walk.outer_dims; d < inner->ndims; d++)
        walk.length *= range_size(inner->at[d]);
    walk.runs = walk.length ? box_count(inner) / walk.length : 0;
    return walk;
}

bool box_walk_next(struct box_walk *walk)
{
    if (walk->next == walk->runs)
        return false;

    struct box run = walk->inner;
    int64_t index = walk->next++;
    for (int d = walk->outer_dims - 1; d >= 0; d--) {
        run.at[d].begin += index % range_size(walk->inner.at[d]);
        index /= range_size(walk->inner.at[d]);
    }
    for (int i = 0; i < 2; i++)
        walk->offset[i] = box_offset(&walk->containers[i], &run);
    return true;
}
