/* resources.h: this rank's share of its node's cores and memory. */
#ifndef APT_RUNTIME_RESOURCES_H
#define APT_RUNTIME_RESOURCES_H

#include "comm/comm.h"

struct resources {
    int threads;
    int64_t memory;   /* bytes; the least of any rank */
    int unused_cores; /* of the node, that no rank may run on */
};

/* Collective. */
struct resources resources_find(struct comm *comm);

/* Zeroed, aligned to a page, and in huge pages where the system allows. */
int memory_reserve(int64_t bytes, void **memory, struct error *err);
void memory_release(void *memory, int64_t bytes);

#endif
