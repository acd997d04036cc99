/* cuda_runtime.h: what nvcc gives a kernel, for a C++ compiler. It hides the toolkit's header. */
#ifndef APT_TESTS_EMULATED_CUDA_RUNTIME_H
#define APT_TESTS_EMULATED_CUDA_RUNTIME_H

#include <library_types.h>
#include <math.h>
#include <string.h>
#include <vector_functions.h>

#include "emulated/emulator.h"

#ifdef __cplusplus

#include <curand_kernel.h> /* before the macros below, as it declares two of their names */

#define threadIdx running.thread
#define blockIdx running.block
static const uint3 &gridDim = running.blocks;
#undef __shared__
#define __shared__ static /* blocks run one at a time */
#define __syncthreads block_barrier
#define __expf expf
#undef __launch_bounds__
#define __launch_bounds__(...)
#define __fdividef(x, y) ((x) / (y))

static inline float __shfl_xor_sync(unsigned lanes, float value, int lane_mask)
{
    REQUIRE(lanes == ~0U);
    return warp_exchange(value, lane_mask);
}

static inline float __uint_as_float(unsigned bits)
{
    float x;

    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline void sincospif(float x, float *sine, float *cosine)
{
    *sine = (float)sin(M_PI * x);
    *cosine = (float)cos(M_PI * x);
}

template <typename Thread> struct queued_grid {
    unsigned blocks, threads;
    Thread thread;

    static bool step(void *payload)
    {
        const queued_grid *grid = (const queued_grid *)payload;

        if (is_planted("hang"))
            return false;
        run_grid(
            grid->blocks, grid->threads, [](const void *body) { (*(const Thread *)body)(); },
            &grid->thread);
        return true;
    }
};

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                               Arguments... arguments)
{
    auto thread = [=] { kernel(arguments...); };
    queued_grid<decltype(thread)> grid = {config->gridDim.x, config->blockDim.x, thread};

    static_assert(sizeof thread <= 4096, "a kernel's parameters are limited");
    REQUIRE(grid.blocks > 0 && grid.threads > 0 && grid.threads <= 1024);
    (is_metered() ? enqueue : enqueue_kernel)(config->stream, grid.step, &grid, sizeof grid);
    return cudaSuccess;
}

#endif

#endif
