/* delta_call.cuh: a call of the delta rule as its kernels see it: operands, gates and records. */
#ifndef APT_BACKEND_CUDA_KERNELS_RECURRENT_DELTA_CALL_CUH
#define APT_BACKEND_CUDA_KERNELS_RECURRENT_DELTA_CALL_CUH

#include "backend/cuda/kernels/recurrent/tiles.cuh"

extern "C" {
#include "backend/recurrent.h"
}

namespace delta
{

using namespace tiles;

/* e^-200 is 0 as a float, so this is also the rate at a document's start. */
constexpr float FORGETTING_RATE = 200;

/* One value head's, over one chunk. Q and K stay as they are stored, and products take the factors
 * that would scale their rows. */
struct alignas(sizeof(uint4)) gates {
    /* The rates' sum up to each position. One float would lose a small rate after a large. */
    float high[SIDE], low[SIDE];
    float beta[SIDE], entering[SIDE], leaving[SIDE], q_factor[SIDE], k_factor[SIDE];

    __device__ float decay(int i, int j) const
    {
        return j > i ? 0 : __expf((high[j] - high[i]) + (low[j] - low[i]));
    }
};

static_assert(SIDE == GPU_CHUNK && sizeof(gates) == GPU_GATE_BYTES);

/* One value head's, at one position. */
struct gate {
    float rate, rate_slope, beta; /* the slope is by a */
};

/* One chunk of one value head. */
struct unit {
    int64_t row; /* the first */
    int rows, head;
    char *record;

    __device__ gates &kept_gates() const
    {
        return *(gates *)record;
    }

    template <typename E> __device__ E *dense(int index) const
    {
        return (E *)(record + sizeof(gates)) + index * (SIDE * SIDE);
    }
};

struct arguments {
    delta_sizes z;
    delta_records at;
    matrix in[DELTA_DY + 1], out[DELTA_A_LOG + 1];
    int64_t first_position;
    float query_length;
    char *workspace;
    float *state;
    bool resumes, is_backward;

    __host__ __device__ int64_t units() const
    {
        return z.samples * at.chunks * z.heads;
    }

    /* Heads come innermost, so that those of a group find their Q and K in the cache. */
    __device__ unit unit_at(int64_t sample, int64_t chunk_index, int64_t head) const
    {
        int64_t position = chunk_index * SIDE;

        return {sample * z.positions + position, (int)MIN(z.positions - position, SIDE), (int)head,
                workspace + ((sample * at.chunks + chunk_index) * z.heads + head) * at.bytes};
    }

    __device__ unit unit_at(int64_t index) const
    {
        int64_t of_heads = quotient(index, z.heads), sample = quotient(of_heads, at.chunks);

        return unit_at(sample, of_heads - sample * at.chunks, index - of_heads * z.heads);
    }

    /* The unit's n-th tile of q or k; of a tensor like v. */
    __device__ window in_keys(matrix m, const unit &u, int n) const
    {
        return {m, u.row, key_head_for(&z, u.head) * z.key_size + n * SIDE, u.rows,
                (int)z.key_size - n * SIDE};
    }

    __device__ window in_values(matrix m, const unit &u, int n) const
    {
        return {m, u.row, u.head * z.value_size + n * SIDE, u.rows, (int)z.value_size - n * SIDE};
    }

    __device__ gate gate_at(int64_t row, int head) const
    {
        const int32_t *positions = (const int32_t *)in[DELTA_POSITIONS].data;
        bool starts = positions
                          ? positions[row] == 0
                          : first_position == 0 && quotient(row, z.positions) * z.positions == row;
        float a = get(in[DELTA_A], row, head) + get(in[DELTA_DT_BIAS], 0, head);
        float speed = expf(get(in[DELTA_A_LOG], 0, head));
        float rate = speed * ((a < 0 ? 0 : a) + log1pf(expf(-fabsf(a))));

        return {starts || rate > FORGETTING_RATE ? FORGETTING_RATE : rate, speed / (1 + expf(-a)),
                1 / (1 + expf(-get(in[DELTA_B], row, head)))};
    }
};

static arguments arguments_of(const call *c)
{
    arguments a = {delta_sizes_of(c), delta_records_of(c)};

    for (int i = 0; i < COUNT(a.in); i++)
        a.in[i] = matrix_of(&c->in[i]);
    for (int o = 0; o < COUNT(a.out); o++)
        a.out[o] = matrix_of(&c->out[o]);
    a.first_position = c->in[DELTA_Q].box.at[1].begin;
    a.query_length = 1 / sqrtf((float)a.z.key_size);
    a.workspace = (char *)c->workspace;
    a.state = c->state;
    a.resumes = resumes(c);
    a.is_backward = c->node->op == &op_delta_rule_grad;
    return a;
}

} // namespace delta

#endif
