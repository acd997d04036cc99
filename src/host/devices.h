/* devices.h: which ranks compute on a GPU, and on which. */
#ifndef APT_HOST_DEVICES_H
#define APT_HOST_DEVICES_H

#include "comm/comm.h"
#include "config/config.h"

enum { NO_CARD = -1 };

struct devices {
    enum device of_job;  /* for meshes that name none; never DEVICE_AUTO */
    const char *reason;  /* why train.device = "auto" chose it, or NULL */
    int card;            /* this rank's, or NO_CARD */
    int64_t card_memory; /* this rank's share of it, in bytes */
    const bool *on_gpu;  /* by rank */
    bool cards_shared;   /* somewhere in the job, which rules NCCL out */
    bool deterministic;  /* train.deterministic */
};

/* Collective. Touches no GPU if the settings ask for the CPU. */
int devices_find(struct arena *arena, struct comm *comm, const struct config *config,
                 struct devices *devices, struct error *err);

#endif
