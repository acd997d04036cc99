/* tiling.c: joins pieces into stripes, along whichever dimension gives the fewest. */
#include "store/tiling.h"

#include <stdlib.h>

struct tile stripe_tile(const struct stripe *stripe, int64_t place)
{
    struct tile tile = stripe->first;
    struct range *range = &tile.box.at[stripe->dim];
    int64_t shift = place * range_size(*range);

    *range = (struct range){range->begin + shift, range->end + shift};
    tile.file += place * stripe->file_step;
    return tile;
}

static struct box stripe_span(const struct stripe *stripe)
{
    struct box span = stripe->first.box;

    span.at[stripe->dim].end = stripe_tile(stripe, stripe->count - 1).box.at[stripe->dim].end;
    return span;
}

struct range stripe_places(const struct stripe *stripe, const struct box *box)
{
    struct box span = stripe_span(stripe), shared = box_intersect(&span, box);
    struct range first = stripe->first.box.at[stripe->dim], wanted = shared.at[stripe->dim];

    if (box_count(&shared) == 0)
        return (struct range){0};
    if (span.ndims == 0)
        return (struct range){0, 1};
    return (struct range){(wanted.begin - first.begin) / range_size(first),
                          ceil_div(wanted.end - first.begin, range_size(first))};
}

/* By where they begin. The stripes' own dimension varies fastest. */
static int in_rows(const void *left, const void *right)
{
    const struct stripe *a = left, *b = right;

    for (int i = 1; i <= a->first.box.ndims; i++) {
        int d = (a->dim + i) % a->first.box.ndims;
        int64_t gap = a->first.box.at[d].begin - b->first.box.at[d].begin;

        if (gap)
            return gap < 0 ? -1 : 1;
    }
    return 0;
}

/* False if the tile does not continue the stripe. */
static bool extend(struct stripe *stripe, struct tile tile)
{
    struct tile next = stripe_tile(stripe, stripe->count);

    if (!box_equal(&next.box, &tile.box) || (stripe->count > 1 && next.file != tile.file))
        return false;
    if (stripe->count++ == 1)
        stripe->file_step = tile.file - stripe->first.file;
    return true;
}

static struct tiling join_along(struct arena *arena, tile_list tiles, int dim)
{
    struct stripe *singles = NEW_ARRAY(arena, struct stripe, tiles.count);
    struct tiling tiling = {0};

    EACH (tile, tiles)
        singles[tile_index] = (struct stripe){.first = tile, .dim = dim, .count = 1};
    qsort(singles, (size_t)tiles.count, sizeof *singles, in_rows);
    for (int i = 0; i < tiles.count; i++)
        if (i == 0 || !extend(&tiling.stripes.at[tiling.stripes.count - 1], singles[i].first))
            PUSH(arena, tiling.stripes, singles[i]);
    return tiling;
}

static struct box whole_of(const struct tiling *tiling)
{
    struct box whole = {.ndims = tiling->stripes.at[0].first.box.ndims};

    EACH (stripe, tiling->stripes) {
        struct box span = stripe_span(&stripe);

        for (int d = 0; d < whole.ndims; d++)
            whole.at[d].end = MAX(whole.at[d].end, span.at[d].end);
    }
    return whole;
}

struct tiling tiling_of(struct arena *arena, tile_list tiles)
{
    struct arena scratch = {0};
    struct tiling best = join_along(&scratch, tiles, 0), kept = {0};

    for (int dim = 1; dim < tiles.at[0].box.ndims; dim++) {
        struct tiling other = join_along(&scratch, tiles, dim);

        if (other.stripes.count < best.stripes.count)
            best = other;
    }
    EACH (stripe, best.stripes)
        PUSH(arena, kept.stripes, stripe);
    kept.whole = whole_of(&best);
    arena_free(&scratch);
    return kept;
}

/* No index of such a stripe overflows. */
static bool is_possible(const struct stripe *stripe, int ndims, int64_t files)
{
    const struct box *box = &stripe->first.box;
    const struct range all = {0, files}, steps = {1 - files, files};
    int64_t end;

    return box->ndims == ndims && stripe->dim < MAX(ndims, 1) &&
           range_holds(all, stripe->count - 1) && range_holds(all, stripe->first.file) &&
           range_holds(steps, stripe->file_step) &&
           (stripe->count == 1 || (stripe->file_step != 0 && ndims > 0)) &&
           checked_mul(box->at[stripe->dim].end, stripe->count, &end) &&
           range_holds(all, stripe_tile(stripe, stripe->count - 1).file);
}

bool tiling_settle(struct tiling *tiling, int64_t files)
{
    int64_t missing = 1;

    if (tiling->stripes.count == 0)
        return false;
    EACH (stripe, tiling->stripes)
        if (!is_possible(&stripe, tiling->stripes.at[0].first.box.ndims, files))
            return false;
    tiling->whole = whole_of(tiling);
    for (int d = 0; d < tiling->whole.ndims; d++)
        if (!checked_mul(missing, tiling->whole.at[d].end, &missing))
            return false;
    for (int i = 0; i < tiling->stripes.count && missing >= 0; i++) {
        struct box span = stripe_span(&tiling->stripes.at[i]);

        missing -= box_count(&span);
    }
    return missing == 0;
}
