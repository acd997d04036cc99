/*
 * checkpoint_open.h: opens a checkpoint's tensors, while its job may be pruning it.
 *
 * The ranks share out the files to verify. Beyond that, a rank opens a file when it first reads a
 * piece there (store/file_set.h), unless the manifest has no index.
 */
#ifndef APT_CHECKPOINT_CHECKPOINT_OPEN_H
#define APT_CHECKPOINT_CHECKPOINT_OPEN_H

#include "checkpoint/manifest.h"
#include "comm/comm.h"
#include "store/pieces.h"

/* Another run may have a job that prunes it, and every rank then holds all files from the start. */
enum whose_run { OWN_RUN, ANOTHER_RUN };

const char *checkpoint_file_name(struct arena *arena, int rank);

/* Collective; it fails on every rank or none. */
int checkpoint_open(struct arena *arena, struct comm *comm, const struct manifest *manifest,
                    enum whose_run whose, struct pieces *pieces, struct error *err);

struct found_checkpoint {
    struct manifest manifest;
    struct pieces pieces;
    name_list skipped; /* the reason for each newer one that was passed over */
};

/* The checkpoint that PATH means: itself, or the newest sound one in that run folder. */
int checkpoint_find(struct arena *arena, const char *path, struct loc named_at,
                    struct found_checkpoint *found, struct error *err);

/* The same at less cost, if all ranks find one newest checkpoint, and it is sound. Else it is false
 * on all, and checkpoint_find tells each what there is. Collective; `path` may be NULL. */
bool checkpoint_find_together(struct arena *arena, struct comm *comm, const char *path,
                              struct found_checkpoint *found);

/* Whether a failure to read one lies in its files, and not in our access to them. */
bool checkpoint_is_damaged(const struct error *failure);

#endif
