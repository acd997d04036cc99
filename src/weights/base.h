/* base.h: the frozen base of an adapter, which a checkpoint names by content and does not hold. */
#ifndef APT_WEIGHTS_BASE_H
#define APT_WEIGHTS_BASE_H

#include "comm/comm.h"
#include "weights/stored.h"

/* For weights that are to be a base: sets their base's path and pieces to their own. */
int base_adopt(struct arena *arena, struct stored_weights *weights, struct error *err);
/* Fails if a run in that folder would hide its own base, or move it aside. Takes NULL. */
int base_check_apart(struct arena *arena, const struct stored_weights *weights, const char *run,
                     struct error *err);
/* Fails if a LoRA checkpoint's base has changed. For a new checkpoint, it also sets *contents to
 * the checksum of the base, if there is one. Either pointer may be NULL. Collective: the ranks
 * share out the reading. */
int base_verify(struct comm *comm, const struct stored_weights *weights, uint64_t *contents,
                struct error *err);
/* For the checkpoints of a run that starts from those weights, or from an adapter on them, or with
 * NULL from the seed alone. */
struct base_record base_describe(struct arena *arena, const struct graph *graph,
                                 const struct stored_weights *start, uint64_t contents,
                                 int64_t seed);

/* Adds its base's tensors to a LoRA checkpoint that was opened alone, or fails if the base is
 * missing. `path` is --base, which other weights refuse; or NULL. All the ranks of `comm` must call
 * it, for one checkpoint. */
int base_attach(struct arena *arena, struct comm *comm, const char *path,
                struct stored_weights *weights, struct error *err);
/* The same for a run that resumes. Without --base, model.load says where the base is, while that
 * exists. */
int base_attach_configured(struct arena *arena, struct comm *comm, const struct config *config,
                           const char *path, struct stored_weights *weights, struct error *err);

#endif
