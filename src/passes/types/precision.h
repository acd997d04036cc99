/*
 * precision.h: gives amp.level its meaning.
 *
 * Requires: a forward graph.
 * Ensures:  every value has its storage type, and every node says in which types it reads. The
 *           casts themselves are inserted with the reshards, which share their cache.
 * Method:   white layers read and write 16 bits. Black layers keep fp32 weights, and write fp32
 *           at O1 or when amp.black names them. Others write their widest input's type at O1,
 *           and 16 bits at O2. Kernels compute in fp32 whatever the storage.
 */
#ifndef APT_PASSES_TYPES_PRECISION_H
#define APT_PASSES_TYPES_PRECISION_H

#include "config/config.h"
#include "graph/graph.h"

int precision_assign(struct graph *graph, const struct amp_config *amp, struct error *err);

#endif
