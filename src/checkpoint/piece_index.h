/* piece_index.h: the part of a manifest that says which file holds each piece, so that a rank need
 * not open the others. Tensors of one shape that lay alike share a tiling. */
#ifndef APT_CHECKPOINT_PIECE_INDEX_H
#define APT_CHECKPOINT_PIECE_INDEX_H

#include <jansson.h>

#include "base/error.h"
#include "store/tiling.h"

struct indexed_tensor {
    const char *name;
    int64_t tiling;
};

/* It is empty in older checkpoints. */
struct piece_index {
    LIST(struct tiling) tilings;
    LIST(struct indexed_tensor) tensors;
};

/* A new object of members for the manifest, or NULL as from schema_write. An index so irregular
 * that it would not be read back is left out. */
json_t *piece_index_to_json(const struct piece_index *index);
/* The manifest at `path` lists that many files, with that many bytes in all. */
int piece_index_from_json(struct arena *arena, const json_t *root, const char *path, int files,
                          int64_t bytes, struct piece_index *index, struct error *err);

#endif
