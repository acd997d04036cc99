/* merge.h: an adapter, added into its base's weights. */
#ifndef APT_EXPORT_MERGE_H
#define APT_EXPORT_MERGE_H

#include "weights/stored.h"

/* Fails if the weights have an adapter that cannot be merged. */
int merge_check(const struct stored_weights *weights, struct error *err);
/* Whether the tensor is an A or a B of the weights' adapter, which merging does away with. */
bool merge_absorbs(struct arena *arena, const struct stored_weights *weights, const char *name);
/* As weight_read. The weight of a layer that has an adapter gains factor * B A. */
int merge_read(const struct stored_weights *weights, const char *name, const struct box *box,
               float *data, struct error *err);

#endif
