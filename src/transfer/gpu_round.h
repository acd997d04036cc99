/* gpu_round.h: a round's work on a GPU, apart from the sending. Before it, each message becomes one
 * run of bytes, and shares are packed; after it, what has arrived is put in place and combined. The
 * host waits for none of this. */
#ifndef APT_TRANSFER_GPU_ROUND_H
#define APT_TRANSFER_GPU_ROUND_H

#include "comm/nccl.h"
#include "parallel/route.h"

/* It serves one round at a time. */
struct gpu_round {
    struct arena *arena;
    const struct backend *backend;
    struct gpu_stream *stream;
    /* Every message goes through the bounce buffer, which is pinned. Otherwise the buffer is on the
     * GPU, and takes only the boxes that are not one run. */
    bool through_host;

    /* These start as zeros. */
    char *bounce;
    int64_t bounce_bytes;
    flat_message_list sends, receives; /* one for each of the round's, with a rank as the peer */
};

/* gpu_round_begin allocates no GPU or pinned memory if this much has been reserved. */
int64_t gpu_round_bounce_bytes(const struct gpu_round *g, const struct route *route, int round);
void gpu_round_reserve(struct gpu_round *g, int64_t bytes);

void gpu_round_begin(struct gpu_round *g, const struct route *route, int round,
                     const struct tensor_buffers *buffers);
void gpu_round_finish(const struct gpu_round *g, const struct route *route, int round,
                      const struct tensor_buffers *buffers);

#endif
