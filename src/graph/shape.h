/* shape.h: shapes whose sample count and sequence length are bound only when an action runs. */
#ifndef APT_GRAPH_SHAPE_H
#define APT_GRAPH_SHAPE_H

#include "base/box.h"
#include "base/text.h"

enum extent_kind { EXTENT_FIXED, EXTENT_SAMPLES, EXTENT_POSITIONS, EXTENT_KINDS };

/* dim is 1 for samples, and the declared length for positions. */
struct shape {
    int ndims;
    int64_t dim[MAX_DIMS];
    enum extent_kind kind[MAX_DIMS];
};

struct binding {
    int64_t samples;
    int64_t positions; /* 0: the declared length */
};

#define SCALAR ((struct shape){0})
#define VECTOR(n) ((struct shape){.ndims = 1, .dim = {n}})
#define MATRIX(rows, columns) ((struct shape){.ndims = 2, .dim = {rows, columns}})

static inline int64_t shape_width(const struct shape *shape)
{
    return shape->dim[shape->ndims - 1];
}

/* A loss has none, and nor has what is made from parameters alone. */
static inline bool shape_has_samples(const struct shape *shape)
{
    return shape->ndims > 0 && shape->kind[0] == EXTENT_SAMPLES;
}

struct shape shape_append(struct shape shape, int64_t width);
struct shape shape_drop_last(struct shape shape);
bool shape_equal(const struct shape *a, const struct shape *b);
/* Elements, for one sample at the declared length. */
int64_t shape_count(const struct shape *shape);
struct box shape_bind(const struct shape *shape, struct binding binding);

/* "[samples, 16, 48]" and "[3, 16, 24]". */
struct label shape_format(const struct shape *shape);
struct label box_format(const struct box *box);

#endif
