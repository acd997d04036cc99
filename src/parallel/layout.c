/* layout.c: numbers the ranks, and maps stages to meshes. */
#include "parallel/layout.h"

enum { ORDER_PP = AXES, ORDER_AXES }; /* parallel.order also names the pipeline's axis */

static int read_order(const struct config *config, int order[ORDER_AXES], struct error *err)
{
    setting_list names = config->parallel.order;
    unsigned seen = 0;

    for (int i = 0; i < names.count && i < ORDER_AXES; i++) {
        TRY(setting_choice(names.at[i], "dp mp pp", &order[i], err));
        seen |= 1U << order[i];
    }
    if (names.count != ORDER_AXES || seen != (1U << ORDER_AXES) - 1)
        return FAIL(err, config_loc(config, "parallel.order"),
                    "parallel.order must name pp, dp and mp once each, slowest first");
    return 0;
}

/* Numbers the mesh's ranks as position `index` of `pp` equal meshes. */
static struct mesh make_mesh(struct arena *arena, struct mesh_point degrees,
                             const int order[ORDER_AXES], int index, int pp)
{
    struct mesh mesh = {degrees, degrees.on[AXIS_DP] * degrees.on[AXIS_MP]};

    mesh.ranks = NEW_ARRAY(arena, int, mesh.size);
    for (int i = 0; i < mesh.size; i++) {
        struct mesh_point at = mesh_coordinates(&mesh, i);
        int rank = 0;

        for (int k = 0; k < ORDER_AXES; k++)
            rank = order[k] == ORDER_PP ? rank * pp + index
                                        : rank * degrees.on[order[k]] + at.on[order[k]];
        mesh.ranks[i] = rank;
    }
    return mesh;
}

int layout_set_grid(struct arena *arena, struct layout *layout, const struct config *config, int mp,
                    int dp, int pp, struct error *err)
{
    struct mesh_point degrees = {{[AXIS_DP] = dp, [AXIS_MP] = mp}};
    int order[ORDER_AXES] = {0};

    TRY(read_order(config, order, err));
    layout->pp = pp;
    layout->meshes = NEW_ARRAY(arena, struct mesh, pp);
    for (int i = 0; i < pp; i++)
        layout->meshes[i] = make_mesh(arena, degrees, order, i, pp);
    return 0;
}

static int read_degrees(const struct setting *group, int ranks, struct mesh_point *degrees,
                        struct error *err)
{
    TRY(setting_check_keys(group, "mp dp ranks device", err));
    for (int axis = 0; axis < AXES; axis++) {
        const struct setting *given = setting_find(group, axis_name(axis));
        int64_t degree = 1;

        if (given)
            TRY(setting_int(given, &degree, err));
        if (degree < 1 || degree > ranks)
            return FAIL(err, group->loc,
                        "a mesh has %s = %" PRId64 "; it must be from 1 to the job's %d ranks",
                        axis_name(axis), degree, ranks);
        degrees->on[axis] = (int)degree;
    }
    return 0;
}

static int read_listed_ranks(const struct setting *list, int ranks, struct mesh *mesh,
                             struct error *err)
{
    if (list->type != SETTING_LIST || list->items.count != mesh->size)
        return FAIL(err, list->loc, "ranks must list this mesh's mp x dp = %d ranks", mesh->size);
    for (int i = 0; i < mesh->size; i++) {
        int64_t rank;

        TRY(setting_int(list->items.at[i], &rank, err));
        if (rank < 0 || rank >= ranks)
            return FAIL(err, list->loc, "there is no rank %" PRId64 "; ranks go from 0 to %d", rank,
                        ranks - 1);
        mesh->ranks[i] = (int)rank;
    }
    return 0;
}

/* Listed ranks are taken first; the other meshes get what is left, in rising order. */
static int assign_ranks(struct arena *arena, struct layout *layout, setting_list groups,
                        struct error *err)
{
    bool *taken = NEW_ARRAY(arena, bool, layout->ranks);
    int *left = NEW_ARRAY(arena, int, layout->ranks), left_count = 0;

    for (int m = 0; m < layout->pp; m++) {
        const struct setting *list = setting_find(groups.at[m], "ranks");
        struct mesh *mesh = &layout->meshes[m];

        if (!list)
            continue;
        TRY(read_listed_ranks(list, layout->ranks, mesh, err));
        for (int i = 0; i < mesh->size; i++) {
            if (taken[mesh->ranks[i]])
                return FAIL(err, list->loc, "rank %d is listed twice; each rank is in one mesh",
                            mesh->ranks[i]);
            taken[mesh->ranks[i]] = true;
        }
    }
    for (int rank = 0; rank < layout->ranks; rank++)
        if (!taken[rank])
            left[left_count++] = rank;
    for (int m = 0; m < layout->pp; m++) {
        struct mesh *mesh = &layout->meshes[m];

        if (setting_find(groups.at[m], "ranks"))
            continue;
        for (int i = 0; i < mesh->size; i++)
            mesh->ranks[i] = left[mesh->ranks[i]];
        left += mesh->size;
    }
    return 0;
}

int layout_set_meshes(struct arena *arena, struct layout *layout, const struct config *config,
                      struct error *err)
{
    setting_list groups = config->parallel.meshes;
    struct mesh_point *degrees = NEW_ARRAY(arena, struct mesh_point, groups.count);
    int order[ORDER_AXES] = {0};
    int64_t total = 0;

    TRY(read_order(config, order, err));
    if (order[0] != ORDER_PP)
        return FAIL(
            err, config_loc(config, "parallel.order"),
            "beside parallel.meshes, parallel.order starts with pp; or list each mesh's ranks");
    for (int m = 0; m < groups.count; m++) {
        TRY(read_degrees(groups.at[m], layout->ranks, &degrees[m], err));
        total += (int64_t)degrees[m].on[AXIS_DP] * degrees[m].on[AXIS_MP];
    }
    if (total != layout->ranks)
        return FAIL(err, config_loc(config, "parallel.meshes"),
                    "parallel.meshes hold %" PRId64 " ranks, but the job has %d", total,
                    layout->ranks);
    layout->pp = groups.count;
    layout->meshes = NEW_ARRAY(arena, struct mesh, groups.count);
    for (int m = 0; m < groups.count; m++) {
        const struct setting *device = setting_find(groups.at[m], "device");
        int choice = DEVICE_AUTO;

        if (device)
            TRY(setting_choice(device, DEVICE_CHOICES, &choice, err));
        layout->meshes[m] = make_mesh(arena, degrees[m], order, 0, 1);
        layout->meshes[m].device = (enum device)choice;
    }
    return assign_ranks(arena, layout, groups, err);
}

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
            return (struct rank_coords){rank, m, mesh_coordinates(&layout->meshes[m], index)};
    }
    assert(false && "every rank is in a mesh");
    return (struct rank_coords){0};
}

struct binding layout_binding(const struct layout *layout)
{
    return (struct binding){ceil_div(layout->batch, layout->micro_batches), layout->positions};
}
