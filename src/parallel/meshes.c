/* meshes.c: reads the axes, and numbers the ranks. */
#include "parallel/meshes.h"

#include <ctype.h>
#include <strings.h>

enum { LONGEST_AXIS_NAME = 16 };

/* Axes */

bool axis_may_be_absent(const char *name)
{
    return strcasecmp(name, "ep") == 0 || strcasecmp(name, "cp") == 0;
}

static int check_axis_name(const struct setting *given, const struct axes *earlier,
                           struct error *err)
{
    static const struct {
        const char *name, *meaning;
    } taken[] = {
        {"dp", "data parallelism, which parallel.dp sets"},
        {"mp", "tensor parallelism, which parallel.mp sets"},
        {"pp", "the pipeline, which parallel.pp sets"},
        {"cp", "context parallelism, which parallel.cp sets"},
        {"ep", "expert parallelism, which parallel.ep sets"},
        {"zero_group", "ZeRO's groups, which parallel.zero_group sets"},
        {"ranks", "a key of parallel.meshes"},
        {"device", "a key of parallel.meshes"},
        {"axes", "parallel.axes"},
    };
    const char *name = given->name;
    bool plain = isalpha((unsigned char)*name) && strlen(name) <= LONGEST_AXIS_NAME;

    for (const char *c = name; *c; c++)
        plain &= isalnum((unsigned char)*c) || *c == '_';
    if (!plain)
        return FAIL(err, given->loc,
                    "\"%.60s\" cannot name an axis; use a letter, and then up to %d letters, "
                    "digits or _",
                    name, LONGEST_AXIS_NAME - 1);
    for (int i = 0; i < COUNT(taken); i++)
        if (strcasecmp(name, taken[i].name) == 0)
            return FAIL(err, given->loc,
                        "a further axis cannot be named %s; that name is kept for %s", name,
                        taken[i].meaning);
    if (axes_named(earlier, name))
        return FAIL(err, given->loc, "there is already an axis %s, in other letter case", name);
    if (__builtin_popcount(axes_of_role(earlier, SPLITS_WEIGHTS)) == MOST_FURTHER_AXES)
        return FAIL(err, given->loc,
                    "the axis %s is one too many; beside mp, dp, ep and cp there may be %d", name,
                    MOST_FURTHER_AXES);
    return 0;
}

static int add_further_axis(const struct setting *given, int degree, struct axes *axes,
                            struct error *err)
{
    TRY(check_axis_name(given, axes, err));
    axes_append(axes, (struct axis){.name = given->name, .role = SPLITS_WEIGHTS, .degree = degree});
    return 0;
}

static int read_further_axes(const struct setting *group, struct axes *axes, struct error *err)
{
    int64_t product = 1;

    if (group->type != SETTING_GROUP)
        return FAIL(err, group->loc, "parallel.axes must be a group of degrees: { x = 2; y = 4; }");
    EACH (given, group->items) {
        int64_t degree;

        if (setting_int(given, &degree, err) != 0 || degree < 1 || degree > MOST_RANKS / product)
            return FAIL(err, given->loc,
                        "parallel.axes.%.60s must be a whole number from 1 to %" PRId64,
                        given->name, MOST_RANKS / product);
        TRY(add_further_axis(given, (int)degree, axes, err));
        product *= degree;
    }
    return 0;
}

/* A mesh's key names an axis, unless it is one of the fixed keys, or looks like a slip for one. */
static int add_axes_of_mesh(struct arena *arena, const struct setting *mesh, struct axes *axes,
                            struct error *err)
{
    const char *fixed[] = {"mp", "dp", "ranks", "device"};
    name_list keys = {.at = fixed, .count = COUNT(fixed)};

    if (mesh->type != SETTING_GROUP)
        return setting_check_keys(mesh, "", err);
    EACH (given, mesh->items) {
        bool is_known = names_hold(keys, given->name);

        for (int axis = 0; axis < axes->count; axis++)
            is_known |= same_text(axes->at[axis].name, given->name);
        if (is_known)
            continue;
        if (given->type != SETTING_INT || nearest_names(arena, given->name, keys).count)
            return FAIL(err, given->loc, "unknown key %.60s in a mesh; %s", given->name,
                        suggest(arena, given->name, keys));
        TRY(add_further_axis(given, 1, axes, err));
    }
    return 0;
}

int axes_read(struct arena *arena, const struct config *config, struct axes *axes,
              struct error *err)
{
    *axes = (struct axes){0};
    axes_append(axes, (struct axis){.name = "dp", .role = SPLITS_SAMPLES, .degree = 1});
    axes_append(axes, (struct axis){.name = "ep", .role = SPLITS_EXPERTS, .degree = 1});
    axes_append(axes, (struct axis){.name = "cp", .role = SPLITS_POSITIONS, .degree = 1});
    if (config->parallel.axes)
        TRY(read_further_axes(config->parallel.axes, axes, err));
    EACH (mesh, config->parallel.meshes)
        TRY(add_axes_of_mesh(arena, mesh, axes, err));
    axes_append(axes, (struct axis){.name = "mp", .role = SPLITS_WEIGHTS, .degree = 1});
    return 0;
}

/* Numbering */

/* Indices of axes, slowest first, among which axes->count stands for the pipeline. */
struct order {
    int at[MAX_AXES + 1];
};

static int bad_order(const struct config *config, struct error *err)
{
    return FAIL(err, config_loc(config, "parallel.order"),
                "parallel.order must name pp, dp and mp once each, slowest first, and ep, cp and "
                "any further axis at most once");
}

/* Other axes that parallel.order leaves out come just before mp. */
static int read_order(struct arena *arena, const struct config *config, const struct axes *axes,
                      struct order *order, struct error *err)
{
    const char *choices = "pp";
    int written[MAX_AXES + 1], count = 0, placed = 0;
    axis_set seen = 0;

    for (int axis = axes->count - 1; axis >= 0; axis--)
        choices = arena_printf(arena, "%s %s", axes->at[axis].name, choices);
    EACH (name, config->parallel.order) {
        int axis;

        TRY(setting_choice(name, choices, &axis, err));
        if (axis_in(seen, axis))
            return bad_order(config, err);
        seen |= 1U << axis;
        written[count++] = axis;
    }
    for (int i = 0; i < count; i++) {
        for (int axis = 0; axis_in(axes_named(axes, "mp"), written[i]) && axis < axes->count;
             axis++)
            if (!axis_in(seen, axis) && axis_is_optional(&axes->at[axis]))
                order->at[placed++] = axis;
        order->at[placed++] = written[i];
    }
    return placed == axes->count + 1 ? 0 : bad_order(config, err);
}

static axis_set axes_above_one(const struct axes *axes)
{
    axis_set set = 0;

    for (int axis = 0; axis < axes->count; axis++)
        set |= (axis_set)(axes->at[axis].degree > 1) << axis;
    return set;
}

/* Leaves out ep and cp unless they are `in_use`, since every pass takes time for each axis. */
static const struct axes *without_idle(struct arena *arena, const struct axes *axes,
                                       axis_set in_use)
{
    struct axes *kept = NEW(arena, struct axes);

    for (int axis = 0; axis < axes->count; axis++)
        if (axis_in(in_use, axis) || !axis_may_be_absent(axes->at[axis].name))
            axes_append(kept, axes->at[axis]);
    return kept;
}

/* Numbers the ranks of `pp` meshes that have these axes. */
static void make_meshes(struct arena *arena, const struct axes *axes, axis_set in_use,
                        const struct order *order, int pp, struct mesh *meshes)
{
    int size = axes_size(axes, ALL_AXES), strides[MAX_AXES + 1] = {0};
    int *ranks = NEW_ARRAY(arena, int, (int64_t)pp *size);
    const struct axes *listed = without_idle(arena, axes, in_use);

    for (int k = axes->count, stride = 1; k >= 0; k--) {
        strides[order->at[k]] = stride;
        stride *= order->at[k] == axes->count ? pp : axes->at[order->at[k]].degree;
    }
    for (int i = 0; i < size; i++) {
        struct mesh_point at = axes_point(axes, ALL_AXES, (struct mesh_point){0}, i);

        for (int axis = 0; axis < axes->count; axis++)
            ranks[i] += at.on[axis] * strides[axis];
    }
    for (int m = 0; m < pp; m++) {
        meshes[m] = (struct mesh){.axes = listed, .ranks = &ranks[(int64_t)m * size], .size = size};
        for (int i = 0; i < size; i++)
            meshes[m].ranks[i] = ranks[i] + m * strides[axes->count];
    }
}

int layout_set_grid(struct arena *arena, struct layout *layout, const struct config *config,
                    struct axes axes, struct grid grid, struct error *err)
{
    const int degrees[] = {[SPLITS_WEIGHTS] = grid.mp,
                           [SPLITS_EXPERTS] = grid.ep,
                           [SPLITS_POSITIONS] = grid.cp,
                           [SPLITS_SAMPLES] = grid.dp};
    struct order order = {0};

    TRY(read_order(arena, config, &axes, &order, err));
    for (struct axis *axis = axes.at; axis < axes.at + axes.count; axis++)
        if (!axis_is_further(axis))
            axis->degree = degrees[axis->role];
    layout->pp = grid.pp;
    layout->meshes = NEW_ARRAY(arena, struct mesh, grid.pp);
    make_meshes(arena, &axes, axes_above_one(&axes), &order, grid.pp, layout->meshes);
    return 0;
}

/* Listed meshes */

/* Replaces the degrees that the mesh gives, and adds its ranks to *total. */
static int read_degrees(const struct setting *group, int ranks, struct axes *axes, double *total,
                        struct error *err)
{
    double size = 1;

    for (struct axis *axis = axes->at; axis < axes->at + axes->count; axis++) {
        const struct setting *given = setting_find(group, axis->name);
        int64_t degree = axis->degree;

        if (given)
            TRY(setting_int(given, &degree, err));
        if (degree < 1 || degree > ranks)
            return FAIL(err, group->loc,
                        "a mesh has %s = %" PRId64 "; it must be from 1 to the job's %d ranks",
                        axis->name, degree, ranks);
        axis->degree = (int)degree;
        size *= axis->degree;
    }
    *total += size;
    return 0;
}

static int read_listed_ranks(const struct setting *list, int ranks, struct mesh *mesh,
                             struct error *err)
{
    if (list->type != SETTING_LIST || list->items.count != mesh->size)
        return FAIL(err, list->loc,
                    "ranks must list this mesh's %d ranks, the product of its degrees", mesh->size);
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
    struct axes common, *own = NEW_ARRAY(arena, struct axes, groups.count);
    struct order order = {0};
    axis_set in_use = 0;
    double total = 0;

    TRY(axes_read(arena, config, &common, err));
    TRY(read_order(arena, config, &common, &order, err));
    if (order.at[0] != common.count)
        return FAIL(
            err, config_loc(config, "parallel.order"),
            "beside parallel.meshes, parallel.order starts with pp; or list each mesh's ranks");
    for (int m = 0; m < groups.count; m++) {
        own[m] = common;
        TRY(read_degrees(groups.at[m], layout->ranks, &own[m], &total, err));
        in_use |= axes_above_one(&own[m]);
    }
    if (total != layout->ranks)
        return FAIL(err, config_loc(config, "parallel.meshes"),
                    "parallel.meshes hold %.0f ranks, but the job has %d%s", total, layout->ranks,
                    config->parallel.axes
                        ? "; an axis that a mesh leaves out has its degree from parallel.axes"
                        : "");
    layout->pp = groups.count;
    layout->meshes = NEW_ARRAY(arena, struct mesh, groups.count);
    for (int m = 0; m < groups.count; m++) {
        const struct setting *device = setting_find(groups.at[m], "device");
        int choice = DEVICE_AUTO;

        if (device)
            TRY(setting_choice(device, DEVICE_CHOICES, &choice, err));
        make_meshes(arena, &own[m], in_use, &order, 1, &layout->meshes[m]);
        layout->meshes[m].device = (enum device)choice;
    }
    return assign_ranks(arena, layout, groups, err);
}
