/* file_types.h: how narrow stored weights are, so that frozen ones can be kept so. */
#ifndef APT_WEIGHTS_FILE_TYPES_H
#define APT_WEIGHTS_FILE_TYPES_H

#include "passes/types/storage.h"
#include "weights/stored.h"

/* The weights may be NULL, and must outlive the result. */
struct stored_types weights_types(const struct stored_weights *weights);

/* Files hold weights unrounded. This is how the run that saved one kept it, or STORAGE_AUTO. */
enum storage weights_kept_as(const struct stored_weights *weights, const char *name);
/* For a run that goes on from the checkpoint: what model.storage did, it can undo. */
void weights_forget_asked_storage(struct stored_weights *checkpoint);

#endif
