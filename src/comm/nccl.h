/* nccl.h: a communicator, whose ranks exchange their GPUs' memory in a stream's order. There are no
 * tags: two ranks' messages match in order. A build without NCCL refuses to load it. */
#ifndef APT_COMM_NCCL_H
#define APT_COMM_NCCL_H

#include "backend/gpu.h"
#include "parallel/collectives/move.h"

struct nccl_comm;

struct nccl_id {
    char bytes[128];
};

/* One run of bytes, to or from a member of the communicator. */
struct flat_message {
    int peer;
    void *data;
    int64_t bytes;
};

typedef LIST(struct flat_message) flat_message_list;

/* With a share of `bytes` for each member; an all-reduce has that many in all. What is summed is
 * fp32. An all-gather works in place, in `received`. */
struct flat_collective {
    enum collective kind;
    char *sent, *received;
    int64_t bytes;
    int members, own;
    /* For an all-to-all of uneven shares, which lie without gaps: by member, how many times `bytes`
     * each has. Else NULL. */
    const int *sent_counts, *received_counts;
};

int nccl_load(struct error *err);
/* One member makes the id, and all then join with it; joining waits for all of them. Its kernels
 * take up to `most_blocks` multiprocessors even while they wait, and each block has buffers. */
int nccl_make_id(struct nccl_id *id, struct error *err);
int nccl_join(const struct nccl_id *id, int size, int index, int most_blocks,
              struct nccl_comm **comm, struct error *err);
/* All members must call it. */
void nccl_leave(struct nccl_comm *comm);

/* Both only launch the work, but the first that needs a connection waits for the peer's call. */
int nccl_exchange(struct nccl_comm *comm, struct gpu_stream *stream, flat_message_list sends,
                  flat_message_list receives, struct error *err);
int nccl_collective(struct nccl_comm *comm, struct gpu_stream *stream, struct flat_collective call,
                    struct error *err);

/* Fails if work that was launched has failed. */
int nccl_check(struct nccl_comm *comm, struct error *err);

/* Before NCCL is first used. What the user's environment says stays. */
void nccl_set_defaults(bool deterministic);

#endif
