/* shape.c: building, binding and printing shapes. */
#include "graph/shape.h"

#include <stdio.h>

struct shape shape_append(struct shape shape, int64_t width)
{
    assert(shape.ndims < MAX_DIMS);
    shape.kind[shape.ndims] = EXTENT_FIXED;
    shape.dim[shape.ndims++] = width;
    return shape;
}

struct shape shape_drop_last(struct shape shape)
{
    shape.ndims--;
    return shape;
}

bool shape_equal(const struct shape *a, const struct shape *b)
{
    return a->ndims == b->ndims && shape_has_samples(a) == shape_has_samples(b) &&
           memcmp(a->dim, b->dim, (size_t)a->ndims * sizeof *a->dim) == 0;
}

int64_t shape_count(const struct shape *shape)
{
    struct box box = box_whole(shape->ndims, shape->dim);

    return box_count(&box);
}

struct box shape_bind(const struct shape *shape, struct binding binding)
{
    struct box box = {.ndims = shape->ndims};

    for (int d = 0; d < shape->ndims; d++)
        if (shape->kind[d] == EXTENT_SAMPLES)
            box.at[d].end = binding.samples;
        else if (shape->kind[d] == EXTENT_POSITIONS && binding.positions)
            box.at[d].end = binding.positions;
        else
            box.at[d].end = shape->dim[d];
    return box;
}

struct label shape_format(const struct shape *shape)
{
    struct label label = {"["};
    char *end = label.text + sizeof label.text, *at = label.text + 1;

    for (int d = 0; d < shape->ndims && end - at > (int)sizeof ", 9223372036854775807]"; d++)
        if (shape->kind[d] == EXTENT_SAMPLES)
            at += snprintf(at, (size_t)(end - at), "samples");
        else
            at += snprintf(at, (size_t)(end - at), "%s%" PRId64, d ? ", " : "", shape->dim[d]);
    *at = ']';
    return label;
}

struct label box_format(const struct box *box)
{
    struct shape extents = {.ndims = box->ndims};

    for (int d = 0; d < box->ndims; d++)
        extents.dim[d] = range_size(box->at[d]);
    return shape_format(&extents);
}
