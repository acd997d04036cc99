/* beside_waiting.cu: times a product alone, and beside a kernel that waits as a pipeline's receive
 * does, with and without the multiprocessors that products leave to it. It needs a real GPU. */
#include <stdio.h>

#include "backend/cuda/kernels/chunks.cuh"

extern "C" {
#include "backend/cuda/cuda.h"
#include "backend/cuda/products.h"
#include "base/clock.h"
}

/* About those of NCCL's kernel between two stages. No block of a product fits beside one. */
constexpr int WAITING_BLOCKS = 4, WAITING_THREADS = 640, WAITING_SHARED_BYTES = 80 * 1024;
constexpr int64_t ROWS = 8192, WIDTH = 4096; /* a sample through one of Llama 3 8B's projections */

/* In pinned memory. */
struct signals {
    volatile int started[WAITING_BLOCKS], stop, gave_up;
};

/* It gives up after some seconds, in case the host is waiting for it. */
static __global__ void wait_for_stop(signals *s)
{
    long long began = clock64();

    if (threadIdx.x == 0) {
        s->started[blockIdx.x] = 1;
        while (!s->stop && !s->gave_up)
            if (clock64() - began > 10'000'000'000)
                s->gave_up = 1;
    }
    __syncthreads();
}

static matrix new_noise(const backend *gpu, int64_t rows, uint64_t seed)
{
    const int64_t dims[] = {rows, WIDTH};
    tensor t = {gpu->gpu->new_buffer(gpu, rows * WIDTH * 2), DTYPE_BF16, box_whole(2, dims)};

    t.pitch = WIDTH;
    cuda_fill_noise(state_of(gpu)->stream, &t, seed);
    return matrix_of(&t);
}

static double teraflops(const backend *gpu, const product &p, int spared)
{
    constexpr int REPEATS = 200;

    state_of(gpu)->spared = spared;
    gpu->wait(gpu);

    double began = clock_seconds();
    for (int i = 0; i < REPEATS; i++)
        cuda_multiply_any_size(state_of(gpu), p);
    gpu->wait(gpu);
    return 2e-12 * REPEATS * p.m * p.n * p.k / (clock_seconds() - began);
}

/* False if the kernel did not wait throughout. */
static bool compare(const backend *gpu)
{
    signals *s = (signals *)memset(gpu->gpu->new_pinned(gpu, sizeof *s), 0, sizeof *s);
    cudaStream_t transfers = (cudaStream_t)gpu->gpu->new_stream(gpu);
    product p = {ROWS,
                 WIDTH,
                 WIDTH,
                 new_noise(gpu, ROWS, 1),
                 matrix_transposed(new_noise(gpu, WIDTH, 2)),
                 new_noise(gpu, ROWS, 3)};

    /* Loading a kernel may wait for all that run, so both are loaded first. */
    teraflops(gpu, p, WAITING_BLOCKS);
    teraflops(gpu, p, 0);
    printf("TFLOP/s alone: %.0f", teraflops(gpu, p, 0));
    CUDA(cudaFuncSetAttribute(wait_for_stop, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              WAITING_SHARED_BYTES));
    launch<WAITING_SHARED_BYTES>(wait_for_stop, WAITING_BLOCKS, WAITING_THREADS, transfers, s);
    for (int block = 0; block < WAITING_BLOCKS; block++)
        while (!s->started[block] && cudaStreamQuery(transfers) == cudaErrorNotReady)
            continue;
    printf("; beside a waiting kernel: %.0f", teraflops(gpu, p, 0));
    printf("; leaving it %d multiprocessors: %.0f\n", WAITING_BLOCKS,
           teraflops(gpu, p, WAITING_BLOCKS));
    s->stop = 1;
    CUDA(cudaStreamSynchronize(transfers));
    return !s->gave_up;
}

int main()
{
    struct arena arena = {};
    const graph no_nodes = {};
    backend gpu = {};
    struct error err = {};
    int cards;

    if (cuda_count_cards(&cards, &err) != 0 ||
        backend_cuda(&arena, &no_nodes, {0, 512 * MIB, true, false}, &gpu, &err) != 0) {
        fprintf(stderr, "%s\n", err.message);
        return 2;
    }

    bool waited = compare(&gpu);
    if (!waited)
        fputs("the products waited for the other kernel to end, so the figures are void\n", stderr);
    gpu.close(&gpu);
    arena_free(&arena);
    return !waited;
}
