/* dispatch_route.c: one run of rows for each peer, in the order of the ranks, on both sides. */
#include "parallel/experts/dispatch.h"

static struct region rows_in(enum route_buffer buffer, int64_t first, int64_t count, int64_t width)
{
    struct region region = {.buffer = buffer,
                            .array = box_whole(2, (int64_t[]){first + count, width})};

    region.box = region.array;
    region.box.at[0].begin = first;
    return region;
}

/* A combination's terms have the box of its target. */
static struct region from_first_row(struct region rows)
{
    rows.offset = box_offset(&rows.array, &rows.box);
    rows.box.at[0] = rows.array.at[0] = (struct range){0, range_size(rows.box.at[0])};
    return rows;
}

void dispatch_route(struct arena *arena, const struct move *move, const int32_t *counts,
                    struct mesh_point at, struct route *route)
{
    int axis = move_main_axis(move), degree = move->from_mesh->axes->at[axis].degree;
    int64_t own = at.on[axis], width = shape_width(move->shape), sent = 0, received = 0;
    bool is_outward = move->from.on[axis].dim == 0;
    struct round *round = route->rounds;

    if (route->round_count == 0) {
        PUSH(arena, round->combinations, (struct combination){0});
        PUSH(arena, round->combinations.at[0].terms, (struct region){0});
    }
    route->dtype = move->dtype;
    route->round_count = 1;
    round->sends.count = round->receives.count = 0;
    for (int peer = 0; peer < degree; peer++) {
        int64_t from_own = counts[own * degree + peer],
                to_own = counts[(int64_t)peer * degree + own];
        int64_t sends = is_outward ? from_own : to_own, receives = is_outward ? to_own : from_own;
        struct region source = rows_in(ROUTE_SOURCE, sent, sends, width);
        struct region target = rows_in(ROUTE_TARGET, received, receives, width);

        at.on[axis] = peer;
        if (peer == own) {
            round->combinations.count = sends > 0;
            round->combinations.at[0].target = from_first_row(target);
            round->combinations.at[0].terms.at[0] = from_first_row(source);
        }
        if (peer != own && sends > 0)
            PUSH(arena, round->sends, (struct message){mesh_rank(move->from_mesh, at), source});
        if (peer != own && receives > 0)
            PUSH(arena, round->receives, (struct message){mesh_rank(move->from_mesh, at), target});
        sent += sends;
        received += receives;
    }
}
