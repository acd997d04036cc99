/* identity.h: what makes a run this run: everything that shapes its results. */
#ifndef APT_RUNTIME_IDENTITY_H
#define APT_RUNTIME_IDENTITY_H

#include "runtime/job.h"

/* The model's vars, and a checksum of its layers. */
text_table identity_of_model(const struct job *job);
/* That, the keys' values, and checksums of the starting weights and of the data. `before` is a
 * resumed run's identity, which answers for starting weights that are gone. */
int identity_of(const struct job *job, text_table before, text_table *identity, struct error *err);

/* "optimizer.lr (0.001 to 0.0005), ..."; NULL if they are the same. */
const char *identity_changes(struct arena *arena, text_table before, text_table now);

#endif
