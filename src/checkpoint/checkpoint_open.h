/* checkpoint_open.h: opens a checkpoint's tensors, while its job may be pruning it. The files are
 * held first and verified after, so what was verified is what is read. */
#ifndef APT_CHECKPOINT_CHECKPOINT_OPEN_H
#define APT_CHECKPOINT_CHECKPOINT_OPEN_H

#include "checkpoint/manifest.h"
#include "store/pieces.h"

/* Compares files first, first + stride, and so on, with their checksums. */
int checkpoint_open(struct arena *arena, const struct manifest *manifest, int first, int stride,
                    struct pieces *pieces, struct error *err);

struct found_checkpoint {
    struct manifest manifest;
    struct pieces pieces;
    name_list skipped; /* the reason for each newer one that was passed over */
};

/* The checkpoint that PATH means: itself, or the newest sound one in that run folder. */
int checkpoint_find(struct arena *arena, const char *path, struct loc named_at,
                    struct found_checkpoint *found, struct error *err);

/* Whether a failure to read one lies in its files, and not in our access to them. */
bool checkpoint_is_damaged(const struct error *failure);

#endif
