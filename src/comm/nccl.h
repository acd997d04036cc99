/* nccl.h: a group of ranks that exchange their GPUs' memory in a queue's order. There are no tags:
 * two ranks' messages match in order. A build without NCCL refuses to load it. */
#ifndef APT_COMM_NCCL_H
#define APT_COMM_NCCL_H

#include "backend/gpu.h"

struct nccl_group;

struct nccl_id {
    char bytes[128];
};

/* One run of bytes, to or from a member of the group. */
struct parcel {
    int peer;
    void *data;
    int64_t bytes;
};

typedef LIST(struct parcel) parcel_list;

int nccl_load(struct error *err);
/* One member makes the id, and all then join with it; joining waits for all of them. A group's
 * kernels take up to `most_blocks` multiprocessors, even while they wait, and each has buffers. */
int nccl_make_id(struct nccl_id *id, struct error *err);
int nccl_join(const struct nccl_id *id, int size, int index, int most_blocks,
              struct nccl_group **group, struct error *err);
void nccl_leave(struct nccl_group *group);

/* Both only queue the work, but the first exchange with a peer waits until that peer calls too. */
int nccl_exchange(struct nccl_group *group, struct gpu_stream *queue, parcel_list sends,
                  parcel_list receives, struct error *err);
int nccl_sum_floats(struct nccl_group *group, struct gpu_stream *queue, const void *from, void *to,
                    int64_t count, struct error *err);

/* Fails if queued work has. */
int nccl_check(struct nccl_group *group, struct error *err);

#endif
