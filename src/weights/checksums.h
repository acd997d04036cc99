/* checksums.h: the checksums of a checkpoint's weights and optimizer state, which tell whether two
 * runs have the same bits. Each is a sum over its tensors, of a hash of the name and the tensor's
 * own checksum (store/tensor_sum.h). Checkpoints store them, so they may not change. */
#ifndef APT_WEIGHTS_CHECKSUMS_H
#define APT_WEIGHTS_CHECKSUMS_H

#include "weights/stored.h"

/* Tensors may come in any order. */
void checksums_add(struct arena *arena, struct checksums *checksums, const char *name,
                   const struct tensor_sum *sum);

/* Of a checkpoint that was opened alone. If its manifest has none, all its tensors are read. */
int checksums_of(struct arena *arena, const struct stored_weights *checkpoint,
                 struct checksums *checksums, struct error *err);

#endif
