/* rank_group.c: a group's ranks have the same coordinates on the axes that are not crossed. */
#include "transfer/rank_group.h"

struct grouping grouping_of(const struct move *move)
{
    return (struct grouping){
        .from = move->from_mesh, .to = move->to_mesh, .crossed = move_crossed_axes(move)};
}

bool same_grouping(struct grouping a, struct grouping b)
{
    return a.from == b.from && a.to == b.to && a.crossed == b.crossed;
}

grouping_list groupings_of(struct arena *arena, bucket_list buckets, bool of_collectives_only)
{
    grouping_list groupings = {0};

    EACH (bucket, buckets) {
        struct grouping grouping = grouping_of(bucket->moves.at);
        bool is_new = bucket->collective || !of_collectives_only;

        for (int i = groupings.count - 1; i >= 0 && is_new; i--)
            is_new = !same_grouping(groupings.at[i], grouping);
        if (is_new)
            PUSH(arena, groupings, grouping);
    }
    return groupings;
}

static void add_members(struct arena *arena, struct rank_group *group, const struct mesh *mesh,
                        axis_set crossed, struct mesh_point own)
{
    for (int i = 0; i < mesh->size; i++) {
        struct mesh_point at = mesh_coordinates(mesh, i);
        bool is_member = true;

        for (int axis = 0; axis < mesh->axes->count; axis++)
            is_member &= axis_in(crossed, axis) || at.on[axis] == own.on[axis];
        if (is_member) {
            group->index_of[mesh->ranks[i]] = group->ranks.count;
            PUSH(arena, group->ranks, mesh->ranks[i]);
        }
    }
}

struct rank_group rank_group_of(struct arena *arena, struct grouping grouping, int rank,
                                int job_size)
{
    int in_source = mesh_index_of(grouping.from, rank);
    struct rank_group group = {0};

    if (in_source < 0 && mesh_index_of(grouping.to, rank) < 0)
        return group;

    /* Two meshes' coordinates are unrelated, so all ranks of both take part. */
    axis_set crossed = grouping.from == grouping.to ? grouping.crossed : ~(axis_set)0;
    struct mesh_point own = mesh_coordinates(grouping.from, MAX(in_source, 0));
    group.index_of = NEW_ARRAY(arena, int, job_size);
    add_members(arena, &group, grouping.from, crossed, own);
    if (grouping.to != grouping.from)
        add_members(arena, &group, grouping.to, crossed, own);
    return group;
}
