/* layout.c: maps stages and ranks to meshes. */
#include "parallel/layout.h"

static bool runs_backwards(const struct layout *layout, int chunk)
{
    return layout->schedule == SCHEDULE_ZB_V && chunk % 2 == 1;
}

int layout_mesh_index(const struct layout *layout, int stage)
{
    int place = stage % layout->pp;

    return runs_backwards(layout, stage / layout->pp) ? layout->pp - 1 - place : place;
}

int layout_stage_of(const struct layout *layout, int mesh, int chunk)
{
    return chunk * layout->pp + (runs_backwards(layout, chunk) ? layout->pp - 1 - mesh : mesh);
}

const struct mesh *layout_mesh(const struct layout *layout, int stage)
{
    return &layout->meshes[layout_mesh_index(layout, stage)];
}

const struct mesh *layout_widest_mesh(const struct layout *layout, axis_set set)
{
    const struct mesh *widest = layout->meshes;

    for (const struct mesh *mesh = widest + 1; mesh < layout->meshes + layout->pp; mesh++)
        if (mesh->axes != widest->axes && axes_size(mesh->axes, set) > axes_size(widest->axes, set))
            widest = mesh;
    return widest;
}

int layout_most_ranks(const struct layout *layout, axis_set set)
{
    return axes_size(layout_widest_mesh(layout, set)->axes, set);
}

int mesh_index_of(const struct mesh *mesh, int rank)
{
    for (int i = 0; i < mesh->size; i++)
        if (mesh->ranks[i] == rank)
            return i;
    return -1;
}

struct rank_coords layout_coords(const struct layout *layout, int rank)
{
    for (int m = 0; m < layout->pp; m++) {
        int index = mesh_index_of(&layout->meshes[m], rank);

        if (index >= 0)
            return (struct rank_coords){
                .rank = rank, .mesh = m, .at = mesh_coordinates(&layout->meshes[m], index)};
    }
    assert(false && "every rank is in a mesh");
    return (struct rank_coords){0};
}

struct binding layout_binding(const struct layout *layout)
{
    return (struct binding){.samples = ceil_div(layout->batch, layout->micro_batches),
                            .positions = layout->positions};
}
