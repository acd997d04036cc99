/* identity.h: what makes a run this run: everything that shapes its results. */
#ifndef APT_RUNTIME_IDENTITY_H
#define APT_RUNTIME_IDENTITY_H

#include "runtime/job.h"

/* Keys with their values, the model's vars, and checksums of its layers and of the data. */
int identity_of(const struct job *job, text_table *identity, struct error *err);

/* "optimizer.lr (0.001 to 0.0005), ..."; NULL if they are the same. */
const char *identity_changes(struct arena *arena, text_table before, text_table now);

#endif
