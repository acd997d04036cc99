/* attention.h: the two ways to compute attention, and the pieces that they work on. */
#ifndef APT_BACKEND_CUDA_ATTENTION_H
#define APT_BACKEND_CUDA_ATTENTION_H

#include "backend/cuda/state.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "backend/attention.h"
#include "backend/documents.h"

enum role { Q, K, V, Y, LOGSUMEXP, DY, DQ, DK, DV, ROLES };

static inline bool role_is_of_keys(enum role role)
{
    return role == K || role == V || role == DK || role == DV;
}

/* Some samples and heads of a call, in which each key head serves `group_size` query heads. */
struct heads {
    const struct call *call;
    bool backward;
    int64_t first_sample, samples;      /* local to the call, like the heads */
    int64_t first, count, group_size;   /* query heads */
    const struct document_group *group; /* if not NULL, its slots count as the samples */
};

/* NULL for a gradient of a forward call. */
const struct tensor *role_tensor(const struct call *call, enum role role);
bool role_is_result(const struct call *call, enum role role);
/* In features, of these heads alone; not for LOGSUMEXP. */
int64_t role_width(const struct heads *heads, enum role role);
/* [positions, head_size] of the first sample and head; for LOGSUMEXP, [heads, positions]. */
struct matrix role_matrix(const struct heads *heads, enum role role);

/* The call's planned workspace if it is long enough to have one, or else the common scratch. */
struct room attention_room(const struct cuda_state *state, const struct call *call);

/* Products on cuBLASLt, a block of queries at a time. It serves every case. */
void attend_in_blocks(const struct cuda_state *state, const struct heads *all);

/* One block's scores for several heads, and what the softmax kernels need beside them. */
struct score_block {
    const struct call *call;
    int64_t heads, queries, keys;
    int64_t sample, first_head, head_step, first_query, first_key;
    struct matrix scores, dscores;   /* fp32 [heads * queries, keys]: q k^T, and dy v^T */
    struct matrix weights, dweights; /* the same shape: what v, and q and k, are multiplied by */
    struct matrix logsumexp, y, dy;  /* from the block's first head and query */
};

void softmax_scores(cudaStream_t stream, const struct score_block *block);
void softmax_scores_grad(cudaStream_t stream, const struct score_block *block);

/* The same queries' results over two sets of keys, to be made into that over both. */
struct attention_merge {
    int64_t queries, heads, head_size;
    struct matrix part, earlier, merged;     /* [queries, heads * head_size]; no earlier: a copy */
    struct matrix part_logsumexp, logsumexp; /* [heads, queries]; the second is updated */
};

void merge_attention(cudaStream_t stream, const struct attention_merge *merge);

/* For heads with a group. `padded` is by role: [slots * positions, role_width], or for LOGSUMEXP
 * [slots * heads, positions]. Padding becomes zeros, which add nothing to any gradient. */
void unpack_inputs(cudaStream_t stream, const struct heads *heads,
                   const struct matrix padded[ROLES]);
void pack_results(cudaStream_t stream, const struct heads *heads,
                  const struct matrix padded[ROLES]);

/* cuDNN's fused kernels. Opening fails, with the reason, if the library cannot be used. */
int fused_open(struct cuda_state *state, struct error *err);
void fused_close(struct fused *fused);
/* The library's words if the newest shape would not compile, or else where to read on. */
const char *fused_failure(const struct fused *fused);
/* Whether the call is of a kind that cuDNN is offered. */
bool fused_suits(const struct call *call);
/* For such a call. False if cuDNN declines any part, and the results are then of no use. */
bool attend_fused(const struct cuda_state *state, const struct heads *heads);

/* Either way, over a whole call. Gives whether all of it was fused. */
bool attend(const struct cuda_state *state, const struct call *call, bool may_fuse);
/* Both kernels' prepare. It warns if cuDNN is wrong and will not be used, or declines the call. */
const char *attention_rehearse(const struct backend *backend, const struct call *call);

#ifdef __cplusplus
}
#endif

#endif
