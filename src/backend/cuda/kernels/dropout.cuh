/* dropout.cuh: the masks of base/random.h, from cuRAND's Philox. */
#ifndef APT_BACKEND_CUDA_KERNELS_DROPOUT_CUH
#define APT_BACKEND_CUDA_KERNELS_DROPOUT_CUH

#include "backend/cuda/kernels/chunks.cuh"

#include <curand_kernel.h>

struct mask {
    struct random_stream stream;
    uint32_t threshold; /* 0: nothing is dropped */
    float kept;
};

static inline mask mask_of(const call *c, double p)
{
    struct random_stream unused = {};

    return {p > 0 ? dropout_stream(c) : unused, drop_threshold(p), (float)(1 / (1 - p))};
}

/* Words first to first + 7. */
DEVICE void draw_words(struct random_stream stream, int64_t first, uint32_t words[LANES])
{
    curandStatePhilox4_32_10_t state;

    curand_init(stream.key, stream.round, (uint64_t)first, &state);

    uint4 low = curand4(&state), high = curand4(&state);
    const uint32_t drawn[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    EACH_LANE (i)
        words[i] = drawn[i];
}

/* What dropout multiplies the batch's elements from `first` on by. A chunk of scores may start
 * before the batch's first; the lanes that lie before it are of no use. */
DEVICE floats mask_factors(const mask &m, int64_t first)
{
    uint32_t words[LANES] = {};
    floats factors;

    if (m.threshold)
        draw_words(m.stream, MAX(first, (int64_t)0), words);
    for (int64_t shift = MAX(first, (int64_t)-LANES); shift < 0; shift++)
        EACH_LANE (i)
            words[LANES - 1 - i] = words[MAX(LANES - 2 - i, 0)];
    EACH_LANE (i)
        factors.at[i] = words[i] < m.threshold ? 0 : m.kept;
    return factors;
}

#endif
