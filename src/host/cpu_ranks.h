/* cpu_ranks.h: makes CPU ranks round alike. Each rank computes a replicated result for itself, so
 * their copies of a weight would otherwise drift apart. */
#ifndef APT_HOST_CPU_RANKS_H
#define APT_HOST_CPU_RANKS_H

#include "host/resources.h"

/* Both are collective, and add a notice of what they lower. Ranks on GPUs have no say. */

/* Sets resources->cpu to the instructions that all ranks have. */
int agree_on_instructions(struct arena *arena, struct comm *comm, const struct config *config,
                          struct resources *resources, struct error *err);
/* Some sums go thread by thread, so a mesh's ranks all take the fewest that one of them has. */
void agree_on_threads(struct arena *arena, struct comm *comm, int mesh,
                      struct resources *resources);

#endif
