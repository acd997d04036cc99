/*
 * recurrent.h: what every back end's kernels for the causal convolution and the delta rule need.
 *
 * The fast kernels take the delta rule a chunk of positions at a time, as products. Let Q, K and V
 * hold a chunk's rows, with Q and K scaled, let S be the state before it, and beta = sigmoid(b). A
 * document's start is a decay of 0. Then, with * for each element or row:
 *
 *     D[i, j]      the decay after position j up to i, and 0 if j > i
 *     entering[i]  the decay from before the chunk up to i
 *     leaving[j]   the decay after j up to the chunk's end
 *     L = beta * D * K K^T, below the diagonal     P = D * Q K^T
 *
 *     U  = (I + L)^-1 (beta * (V - entering * K S))      what each position writes along its key
 *     Y  = entering * Q S + P U
 *     S' = entering[last] S + (leaving * K)^T U
 *
 * Backward, from the last chunk to the first:
 *
 *     X  = (I + L)^-T (P^T dY + leaving * K dS')         dV = beta * X
 *     dP = dY U^T        dL = -X U^T                     db = (1 - beta) * the diagonal of X U^T
 *     dS = entering[last] dS' + Q^T (entering * dY) - K^T (entering * dV)
 *
 * dQ and dK have a part through P and L, and a part through the states. The gradient of position
 * t's log decay is the sum, over all the decays that span t, of each times its own gradient.
 */
#ifndef APT_BACKEND_RECURRENT_H
#define APT_BACKEND_RECURRENT_H

#include "backend/backend.h"
#include "ops/recurrent/causal_conv.h"
#include "ops/recurrent/delta_rule.h"

/* Whether the call goes on from what call->state holds. */
static inline bool resumes(const struct call *call)
{
    return call->state && call->in[0].box.at[1].begin > 0;
}

/* Of one rank's pieces. A GPU's kernel takes it by value. */
struct delta_sizes {
    int64_t samples, positions, heads, key_heads, key_size, value_size, group_size;
    int64_t skipped; /* value heads of the first group that other ranks have */
};

static inline struct delta_sizes delta_sizes_of(const struct call *call)
{
    const struct delta_rule_settings *s = SETTINGS(call->node, delta_rule);
    const struct tensor *a = &call->in[DELTA_A];
    const struct delta_sizes sizes = {
        .samples = tensor_dim(a, 0),
        .positions = tensor_dim(a, 1),
        .heads = tensor_width(a),
        .key_heads = tensor_width(&call->in[DELTA_K]) / s->key_size,
        .key_size = s->key_size,
        .value_size = s->value_size,
        .group_size = s->group_size,
        .skipped = tensor_first_column(a) % s->group_size,
    };

    return sizes;
}

ON_HOST_AND_GPU static inline int64_t key_head_for(const struct delta_sizes *z, int64_t head)
{
    return (int32_t)(z->skipped + head) / (int32_t)z->group_size; /* 64 bits are slow on a GPU */
}

/* The local value heads that read a local key head. */
ON_HOST_AND_GPU static inline struct range group_of(const struct delta_sizes *z, int64_t key_head)
{
    int64_t first = key_head * z->group_size - z->skipped;
    struct range heads = {.begin = MAX(first, 0), .end = MIN(first + z->group_size, z->heads)};

    return heads;
}

/* On a GPU */

enum {
    GPU_CONV_ROWS = 64,         /* whose sums a block works out */
    GPU_CHUNK = 64,             /* positions, and the side of a tile */
    GPU_LEAST_ROUNDED_KEY = 16, /* shorter keys lie so close together that bf16 would cancel */
    GPU_GATE_BYTES = 7 * GPU_CHUNK * 4,
};

/* Backward, the last of those rows are there only for the dx of the others. */
static inline int64_t gpu_conv_grad_rows(const struct call *call)
{
    return GPU_CONV_ROWS + 1 - SETTINGS(call->node, causal_conv)->taps;
}

/* The workspace has a record for each sample, chunk and value head: its gates, and then square
 * tiles. These are the indices of each matrix's first tile. */
struct delta_records {
    int key_tiles, value_tiles;
    int p, minus_w, leaving_k, entering_q, u, state;
    int l, inverse, du, dstate, dstate_addend; /* backward only */
    enum dtype dtype;                          /* bf16 if all results are rounded to that anyway */
    int64_t chunks, bytes;                     /* in a sample; of one record */
};

static inline struct delta_records delta_records_of(const struct call *call)
{
    const struct delta_sizes z = delta_sizes_of(call);
    int keys = (int)ceil_div(z.key_size, GPU_CHUNK),
        values = (int)ceil_div(z.value_size, GPU_CHUNK);
    struct delta_records r = {.key_tiles = keys, .value_tiles = values};

    r.minus_w = r.p + 1;
    r.leaving_k = r.minus_w + keys;
    r.entering_q = r.leaving_k + keys;
    r.u = r.entering_q + keys;
    r.state = r.u + values;
    r.l = r.state + keys * values;
    r.inverse = r.l + 1;
    r.du = r.inverse + 1;
    r.dstate = r.du + values;
    r.dstate_addend = r.dstate + keys * values;
    r.dtype = z.key_size >= GPU_LEAST_ROUNDED_KEY ? DTYPE_BF16 : DTYPE_F32;
    for (int o = 0; o < call->node->noutputs; o++)
        r.dtype = call->out[o].dtype == DTYPE_BF16 ? r.dtype : DTYPE_F32;
    r.chunks = ceil_div(z.positions, GPU_CHUNK);

    int64_t tiles = call->node->op == &op_delta_rule ? r.l : r.dstate_addend + keys * values;
    r.bytes = GPU_GATE_BYTES + tiles * GPU_CHUNK * GPU_CHUNK * dtype_size(r.dtype);
    return r;
}

#endif
