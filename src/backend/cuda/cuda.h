/* cuda.h: the CUDA back end. A build without CUDA has these functions too, and finds no GPU. */
#ifndef APT_BACKEND_CUDA_CUDA_H
#define APT_BACKEND_CUDA_CUDA_H

#include "backend/gpu.h"

struct card {
    char name[64];
    unsigned char uuid[16];
    int64_t memory; /* bytes */
    int processors;
    int capability; /* 90 for sm_90 */
};

/* The visible GPUs, at least one; or fails with the reason why there are none. */
int cuda_count_cards(int *count, struct error *err);
/* Fails if this card, or a library that it needs, cannot be used. Reserves nothing on it. */
int cuda_describe_card(int index, struct card *card, struct error *err);

/* For its workspace alone, which a build without CUDA knows too. */
struct kernel cuda_planned_kernel(const struct op *op);

struct cuda_options {
    int card;
    int64_t workspace_bytes; /* it decides how sums are cut, and so their bits */
    bool deterministic;
    bool tf32; /* fp32 products may round their inputs to 10 bits */
};

/* One process uses one card. backend->close, once set, releases all that the back end holds. */
int backend_cuda(struct arena *arena, const struct graph *graph, struct cuda_options options,
                 struct backend *backend, struct error *err);

#endif
