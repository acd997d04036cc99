/* packing.h: a route's work on a GPU, apart from the sending: each message becomes one run of
 * bytes, and what has arrived is put in place and combined. All of it is only queued. */
#ifndef APT_TRANSFER_PACKING_H
#define APT_TRANSFER_PACKING_H

#include "comm/nccl.h"
#include "parallel/route.h"

/* Set the first four members, and zero the rest. It serves one round at a time. */
struct packing {
    struct arena *arena;
    const struct backend *backend;
    struct gpu_stream *queue;
    bool to_host; /* every parcel is in pinned memory; else only strided boxes are copied */

    char *spare;
    int64_t spare_bytes;
    parcel_list sends, receives; /* one for each message, with its rank as the peer */
};

/* The start of the array that the region lies in. */
static inline char *region_array(const struct route *route, const struct region *region,
                                 void *const buffers[ROUTE_BUFFERS])
{
    return (char *)buffers[region->buffer] + region->offset * dtype_size(route->dtype);
}

/* The spare memory that a round takes. Packing allocates nothing if that much has been reserved. */
int64_t packing_need(const struct packing *packing, const struct route *route, int round);
void packing_reserve(struct packing *packing, int64_t bytes);

void pack_round(struct packing *packing, const struct route *route, int round,
                void *const buffers[ROUTE_BUFFERS]);
void unpack_round(const struct packing *packing, const struct route *route, int round,
                  void *const buffers[ROUTE_BUFFERS]);

#endif
