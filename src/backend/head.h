/* head.h: how every back end's kernels for the fused head cut their work into chunks of rows. */
#ifndef APT_BACKEND_HEAD_H
#define APT_BACKEND_HEAD_H

#include "backend/carving.h"
#include "backend/loss.h"

/* A chunk's rows are padded to this multiple with zeros, so that libraries see few shapes. */
enum { HEAD_ROW_MULTIPLE = 16 };

/* Each chunk reads the weight twice and its gradient once, so few and large ones are fastest. */
enum { CPU_HEAD_CHUNK_BYTES = 128 << 20, GPU_HEAD_CHUNK_BYTES = 512 << 20, MOST_HEAD_ROWS = 4096 };

/* A kernel's workspace. All but `rows` hold one chunk, in x's type. */
struct head_room {
    int64_t bytes, most_rows;
    int32_t *rows; /* the indices of all that have a target, and as much room again */
    struct matrix x, dx, logits;
};

static inline struct head_room head_room_of(const struct call *call, int64_t chunk_bytes)
{
    const struct tensor *x = &call->in[HEAD_X];
    int64_t size = dtype_size(x->dtype), width = tensor_width(x), rows = tensor_rows(x);
    int64_t pitch = round_up(tensor_dim(&call->in[HEAD_WEIGHT], 0), 64);
    int64_t most = MIN(chunk_bytes / ((pitch + 2 * width) * size + 1), (int64_t)MOST_HEAD_ROWS);
    struct carving from = {(char *)call->workspace, 0};
    struct head_room room;

    room.most_rows = round_up(MAX(MIN(rows, most), 1), HEAD_ROW_MULTIPLE);
    room.rows = (int32_t *)carve(&from, 2 * rows * (int64_t)sizeof(int32_t));
    room.x = carve_matrix(&from, room.most_rows, width, x->dtype);
    room.dx = carve_matrix(&from, room.most_rows, width, x->dtype);
    room.logits = carve_matrix(&from, room.most_rows, pitch, x->dtype);
    room.bytes = from.bytes;
    return room;
}

/* One chunk of the rows that have a target. A GPU's kernel takes it by value. */
struct head_chunk {
    const struct call *call; /* for the host alone */
    struct head_room room;
    struct loss_weights weights;
    const int32_t *targets;
    int64_t vocabulary, first_column; /* of this rank's piece of the weight */
    const int32_t *rows;              /* this chunk's part of room.rows */
    int64_t count, padded;
    int64_t left, step; /* the rows after it, and those of each chunk but the last */
};

/* An empty one, before the first. The chunks are about equal. */
static inline struct head_chunk head_chunks_start(const struct call *call, struct head_room room,
                                                  int64_t counted)
{
    int64_t chunks = MAX(ceil_div(counted, room.most_rows), 1);
    struct head_chunk chunk;

    chunk.call = call;
    chunk.room = room;
    chunk.weights = loss_weights_from(&SETTINGS(call->node, head)->loss);
    chunk.weights.softcap = (float)SETTINGS(call->node, head)->softcap;
    chunk.targets = (const int32_t *)call->in[HEAD_TARGETS].data;
    chunk.vocabulary = tensor_dim(&call->in[HEAD_WEIGHT], 0);
    chunk.first_column = call->in[HEAD_WEIGHT].box.at[0].begin;
    chunk.rows = room.rows;
    chunk.count = chunk.padded = 0;
    chunk.left = counted;
    chunk.step = round_up(MAX(ceil_div(counted, chunks), 1), HEAD_ROW_MULTIPLE);
    return chunk;
}

/* False after the last. */
static inline bool head_chunk_advance(struct head_chunk *chunk, bool pads)
{
    chunk->rows += chunk->count;
    chunk->count = MIN(chunk->step, chunk->left);
    chunk->padded = pads ? round_up(chunk->count, HEAD_ROW_MULTIPLE) : chunk->count;
    chunk->left -= chunk->count;
    return chunk->count > 0;
}

/* Of the chunk's row i, among its logits; outside them if another rank holds that one. */
ON_HOST_AND_GPU static inline int64_t head_target_column(const struct head_chunk *chunk, int64_t i)
{
    return chunk->targets[chunk->rows[i]] - chunk->first_column;
}

static inline struct product head_logits(const struct call *call, const struct head_room *room,
                                         int64_t rows)
{
    const struct tensor *weight = &call->in[HEAD_WEIGHT];
    struct product p = plain_product(rows, tensor_dim(weight, 0), tensor_width(weight), room->x,
                                     matrix_transposed(matrix_of(weight)), room->logits);

    p.bias = matrix_of(&call->in[HEAD_BIAS]);
    return p;
}

/* These two come once the logits have been replaced by their gradients. */
static inline struct product head_input_grad(const struct call *call, const struct head_room *room,
                                             int64_t rows)
{
    const struct tensor *weight = &call->in[HEAD_WEIGHT];

    return plain_product(rows, tensor_width(weight), tensor_dim(weight, 0), room->logits,
                         matrix_of(weight), room->dx);
}

static inline struct product head_weight_grad(const struct call *call, const struct head_room *room,
                                              int64_t rows, bool adds)
{
    const struct tensor *dweight = &call->out[0];
    struct product p = plain_product(tensor_dim(dweight, 0), tensor_width(dweight), rows,
                                     matrix_transposed(room->logits), room->x, matrix_of(dweight));

    if (adds)
        p.addend = p.c;
    return p;
}

/* The node's output for that member of its settings, or NULL. */
#define HEAD_OUTPUT(call, member)                       \
    (SETTINGS((call)->node, head)->member == NOT_WANTED \
         ? NULL                                         \
         : &(call)->out[SETTINGS((call)->node, head)->member])

/* A target's share of the mean. */
static inline double head_target_weight(const struct call *call)
{
    return 1 / (double)MAX(call->batch->targets[call->node->in[HEAD_TARGETS]->input->index], 1);
}

#endif
