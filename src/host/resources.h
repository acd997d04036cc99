/* resources.h: this rank's share of its node's cores, GPUs and memory. */
#ifndef APT_HOST_RESOURCES_H
#define APT_HOST_RESOURCES_H

#include "backend/cpu/cpu.h"
#include "host/devices.h"

struct resources {
    enum device device; /* of meshes that name none; never DEVICE_AUTO */
    struct devices devices;
    int threads;
    struct cpu_options cpu; /* of a rank without a card; its threads are those above */
    int64_t memory;         /* bytes of its device; the least of any rank */
    int64_t host_memory;    /* likewise */
    int unused_cores;       /* of the node, that no rank may run on */
    name_list notices;
};

/* What each of that many ranks would get on this node. */
int resources_planned_threads(struct arena *arena, const struct config *config, int ranks);

/* Collective. */
int resources_find(struct arena *arena, struct comm *comm, const struct config *config,
                   struct resources *found, struct error *err);

#endif
