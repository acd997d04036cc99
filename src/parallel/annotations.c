/* annotations.c: from the names of axes to placements. */
#include "parallel/annotations.h"

#include <strings.h>

#include "parallel/meshes.h"

const struct annotation *annotation_of_input(const struct node *node, int input)
{
    EACH (held, node->layer->parameters)
        if (held.parameter == node->in[input]->parameter)
            return held.annotation;
    return NULL;
}

const struct axis_use *annotation_use(const struct annotation *annotation, const struct axis *axis)
{
    for (int i = 0; i < annotation->uses.count; i++)
        if (strcasecmp(annotation->uses.at[i].axis, axis->name) == 0)
            return &annotation->uses.at[i];
    return NULL;
}

static int unknown_axis(struct arena *arena, const struct layer *layer, struct axis_use use,
                        const struct axes *axes, struct error *err)
{
    name_list known = {0};

    for (int axis = axes->count - 1; axis >= 0; axis--)
        if (!axes->at[axis].is_zero_group && !axis_may_be_absent(axes->at[axis].name))
            PUSH(arena, known, arena_printf(arena, "\"%s\"", axes->at[axis].name));
    PUSH(arena, known, "\"ep\"");
    PUSH(arena, known, "\"cp\"");
    if (use.dim != PARTIAL_DIM)
        PUSH(arena, known, "\"-\"");
    return FAIL(err, use.loc,
                "%s: \"%s\" is no mesh axis; use %s, or add the axis to parallel.axes, where a "
                "degree of 1 splits nothing",
                layer->path, use.axis, join_choices(arena, known));
}

/* The node's pin, or else the annotation of that input; or NULL. */
static const struct annotation *annotation_at(const struct node *node, int input)
{
    return node->pin ? node->pin : annotation_of_input(node, input);
}

bool annotations_split(const struct graph *graph, const struct layout *layout)
{
    EACH (node, graph->nodes) {
        const struct axes *axes = layout_mesh(layout, node->stage)->axes;

        if (node->layer->has_impl && axes_degree(axes, "mp") > 1)
            return true;
        EACH_INPUT (i, node)
            if (annotation_at(node, i))
                EACH (use, annotation_at(node, i)->uses)
                    if (axes_degree(axes, use.axis) > 1)
                        return true;
    }
    return false;
}

/* A key of a mesh that nothing else knows is more likely another trainer's word, such as tp. */
static int check_mesh_keys(const struct parallel_config *config, const struct axes *axes,
                           axis_set named, struct error *err)
{
    for (int axis = 0; axis < axes->count; axis++) {
        const char *name = axes->at[axis].name;

        if (axis_in(named, axis) || !axis_is_further(&axes->at[axis]) ||
            setting_find(config->axes, name))
            continue;
        EACH (mesh, config->meshes)
            if (setting_find(mesh, name))
                return FAIL(
                    err, mesh->loc,
                    "unknown key %s in a mesh; use mp, dp, ep, cp, ranks, device, or an axis "
                    "that parallel.axes or a shard group names",
                    name);
    }
    return 0;
}

int annotations_check_names(const struct graph *graph, const struct parallel_config *config,
                            const struct axes *axes, struct error *err)
{
    axis_set named = 0;

    EACH (node, graph->nodes)
        EACH_INPUT (i, node) {
            const struct annotation *annotation = annotation_at(node, i);

            if (annotation)
                EACH (use, annotation->uses) {
                    if (!axes_named(axes, use.axis) && !axis_may_be_absent(use.axis))
                        return unknown_axis(graph->arena, node->layer, use, axes, err);
                    named |= axes_named(axes, use.axis);
                }
        }
    return check_mesh_keys(config, axes, named, err);
}

static int check_sizes(const struct layer *layer, const struct annotation *annotation,
                       const struct axes *axes, struct error *err)
{
    const char *name = annotation->sized->axis;
    int degree = axes_degree(axes, name);

    if (degree > 1 && annotation->size_count != degree)
        return FAIL(err, annotation->loc,
                    "%s: shard.sizes has %d entries; give one for each of %s's %d ranks",
                    layer->path, annotation->size_count, name, degree);
    for (int axis = 0; axis < axes->count; axis++)
        if (axes->at[axis].is_zero_group && axis_in(axes_named(axes, name), axis) &&
            axes->at[axis].degree > 1 && axes->at[axis].degree < degree)
            return FAIL(err, annotation->loc,
                        "%s: shard.sizes on dp cannot go with parallel.zero_group; remove one",
                        layer->path);
    return 0;
}

int annotations_check_sizes(const struct graph *graph, const struct layout *layout,
                            struct error *err)
{
    EACH (node, graph->nodes)
        EACH_INPUT (i, node) {
            const struct annotation *annotation = annotation_of_input(node, i);

            if (annotation && annotation->sized)
                TRY(check_sizes(node->layer, annotation, layout_mesh(layout, node->stage)->axes,
                                err));
        }
    return 0;
}

/* Whether the annotation has another axis outside this one on the dimension, which is fixed. */
static bool is_inner(const struct annotation *annotation, const struct axes *axes, int axis,
                     int dim)
{
    for (int depth = 0; axes_nested(axes, EXTENT_FIXED, depth) != axis; depth++) {
        const struct axis *outer = &axes->at[axes_nested(axes, EXTENT_FIXED, depth)];
        const struct axis_use *use = annotation_use(annotation, outer);

        if (use && use->dim == dim && outer->degree > 1)
            return true;
    }
    return false;
}

static const struct ranges *ranges_of_sizes(struct arena *arena, const int64_t *sizes, int count)
{
    struct ranges *ranges = ranges_new(arena, count);

    for (int i = 0; i < count; i++) {
        int64_t begin = i ? ranges->at[i - 1].end : 0;

        ranges->at[i] = (struct range){begin, begin + sizes[i]};
    }
    return ranges;
}

/* Samples and positions stay split unless their axis is named elsewhere. */
static struct axis_placement unasked(const struct shape *shape, enum axis_role role)
{
    if (role == SPLITS_WEIGHTS || !shape_has_samples(shape))
        return REPLICATED;
    if (role != SPLITS_POSITIONS)
        return split_along(0, 1, NULL);
    for (int dim = 1; dim < shape->ndims; dim++)
        if (shape->kind[dim] == EXTENT_POSITIONS)
            return split_along(dim, 1, NULL);
    return REPLICATED;
}

struct axis_placement annotation_places(struct arena *arena, const struct annotation *annotation,
                                        const struct value *value, const struct granules *granules,
                                        const struct axes *axes, int axis)
{
    const struct axis_use *use = annotation_use(annotation, &axes->at[axis]);
    int degree = axes->at[axis].degree;

    if (degree == 1)
        return REPLICATED;
    if (!use)
        return unasked(&value->shape, axes->at[axis].role);
    if (use->dim == PARTIAL_DIM)
        return PARTIAL_SUM;

    int64_t extent = value->shape.dim[use->dim];
    if (value->shape.kind[use->dim] != EXTENT_FIXED || is_inner(annotation, axes, axis, use->dim))
        return split_along(use->dim, extent, NULL);
    return split_along(use->dim, extent,
                       use == annotation->sized && annotation->size_count == degree
                           ? ranges_of_sizes(arena, annotation->sizes, degree)
                           : ranges_even(arena, extent, granules->of_dim[use->dim], degree));
}
