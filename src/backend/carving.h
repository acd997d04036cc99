/* carving.h: lays arrays out in a workspace. */
#ifndef APT_BACKEND_CARVING_H
#define APT_BACKEND_CARVING_H

#include "backend/product.h"

/* Without memory it only adds up their sizes. */
struct carving {
    char *memory;
    int64_t bytes;
};

static inline void *carve(struct carving *from, int64_t bytes)
{
    int64_t offset = from->bytes;

    from->bytes += round_up(bytes, WORKSPACE_ALIGNMENT);
    return from->memory ? from->memory + offset : NULL;
}

static inline struct matrix carve_matrix(struct carving *from, int64_t rows, int64_t width,
                                         enum dtype dtype)
{
    struct matrix m = {
        .data = carve(from, rows * width * dtype_size(dtype)), .dtype = dtype, .stride = width};

    return m;
}

#endif
