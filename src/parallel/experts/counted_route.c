/* counted_route.c: counts the call's shares anew for each run. */
#include "parallel/experts/counted_route.h"

/* The source or the target. */
struct side_rows {
    int *starts, *counts;      /* by member, in rows */
    struct combination copy;   /* to or from pinned memory */
    struct region copied_from; /* its term */
};

struct counted_route {
    const struct bucket *bucket;
    bool is_staged;
    struct mesh_point at;
    int size, own;             /* of the group, and this rank's place in it */
    struct side_rows sides[2]; /* by ROUTE_SOURCE and ROUTE_TARGET */
    struct route route;
};

struct counted_route *counted_route_new(struct arena *arena, const struct bucket *bucket,
                                        enum medium medium, int rank)
{
    const struct move *move = bucket->moves.at;
    const struct mesh *mesh = move->from_mesh;
    struct counted_route *c = NEW(arena, struct counted_route);

    assert(move_crossed_axes(move) == 1U << move_main_axis(move));
    c->bucket = bucket;
    c->is_staged = medium == MEDIUM_PINNED;
    c->at = mesh_coordinates(mesh, mesh_index_of(mesh, rank));
    c->size = bucket_group_size(bucket);
    c->own = c->at.on[move_main_axis(move)];
    for (struct side_rows *side = c->sides; side < c->sides + COUNT(c->sides); side++) {
        side->starts = NEW_ARRAY(arena, int, c->size);
        side->counts = NEW_ARRAY(arena, int, c->size);
        side->copy.terms.at = &side->copied_from;
        side->copy.terms.count = 1;
    }
    return c;
}

/* Gives where the library finds or leaves that side's rows. */
static struct shares count_side(struct counted_route *c, enum route_buffer buffer,
                                const int32_t *row_counts)
{
    const struct move *move = c->bucket->moves.at;
    const struct placement *placement = buffer == ROUTE_SOURCE ? &move->from : &move->to;
    bool has_own_tokens = placement->on[move_main_axis(move)].dim == 0;
    struct side_rows *side = &c->sides[buffer];
    int rows = 0;

    for (int member = 0; member < c->size; member++) {
        side->starts[member] = rows;
        side->counts[member] =
            row_counts[has_own_tokens ? c->own * c->size + member : member * c->size + c->own];
        rows += side->counts[member];
    }
    if (!c->is_staged)
        return (struct shares){.buffer = buffer, .starts = side->starts, .counts = side->counts};

    struct box all = box_whole(1, &(int64_t){rows * shape_width(move->shape)});
    struct region in_tensor = {.buffer = buffer, .array = all, .box = all};
    struct region staged = {
        .buffer = ROUTE_STAGING, .offset = c->route.staging, .array = all, .box = all};

    side->copy.target = buffer == ROUTE_SOURCE ? staged : in_tensor;
    side->copied_from = buffer == ROUTE_SOURCE ? in_tensor : staged;
    c->route.staging += box_count(&all);
    return (struct shares){.buffer = ROUTE_STAGING,
                           .offset = staged.offset,
                           .starts = side->starts,
                           .counts = side->counts};
}

const struct route *counted_route_for(struct counted_route *c, struct binding binding,
                                      const int32_t *row_counts)
{
    const struct move *move = c->bucket->moves.at;
    struct round *round = c->route.rounds;

    c->route = (struct route){.dtype = move->dtype, .round_count = 1};
    if (bucket_share(c->bucket, binding, c->at) == 0)
        return &c->route;
    round->call.kind = COLLECTIVE_ALL_TO_ALL;
    round->call.unit = shape_width(move->shape);
    round->call.sent = count_side(c, ROUTE_SOURCE, row_counts);
    round->call.received = count_side(c, ROUTE_TARGET, row_counts);
    round->packs.at = &c->sides[ROUTE_SOURCE].copy;
    round->combinations.at = &c->sides[ROUTE_TARGET].copy;
    round->packs.count = round->combinations.count = c->is_staged;
    return &c->route;
}
