/* identity.h: what makes a run this run: everything that shapes its results. */
#ifndef APT_JOB_IDENTITY_H
#define APT_JOB_IDENTITY_H

#include "job/job.h"

/* The model's vars, and a checksum of its layers. */
text_table identity_of_model(const struct job *job);
/* That, the keys' values, `load` and `lora_load` for the starting weights, and checksums of the
 * data, whose sources must have their fingerprints. `before` is a resumed run's identity. */
text_table identity_of(const struct job *job, const char *load, const char *lora_load,
                       text_table before);
/* With their weights as they are given, which is how formats 1 and 2 have them. */
const char *identity_of_sources(struct arena *arena, source_list sources);
const char *identity_checksum_text(struct arena *arena, uint64_t checksum);

/* "optimizer.lr (0.001 to 0.0005), ..."; NULL if they are the same. */
const char *identity_changes(struct arena *arena, text_table before, text_table now);

#endif
