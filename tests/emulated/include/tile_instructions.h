/* tile_instructions.h: what kernels/recurrent/instructions.cuh gives under nvcc, as the PTX manual
 * describes each instruction. */
#ifndef APT_TESTS_EMULATED_TILE_INSTRUCTIONS_H
#define APT_TESTS_EMULATED_TILE_INSTRUCTIONS_H

#include <cuda_runtime.h>

enum { EMULATED_THREADS = 128, EMULATED_WARPS = EMULATED_THREADS / 32 };

static inline void __syncwarp()
{
    warp_exchange(0, 1);
}

/* What a warp's lanes give each other. A lane can be one turn ahead, so there are two. */
template <typename Board> static Board &warp_board()
{
    static Board boards[EMULATED_WARPS][2];
    static unsigned turns[EMULATED_THREADS];

    REQUIRE(threadIdx.x < EMULATED_THREADS);
    return boards[threadIdx.x / 32][turns[threadIdx.x]++ % 2];
}

template <bool TRANSPOSED> static void load_matrices(uint32_t (&parts)[4], const uint16_t *row)
{
    auto &rows = warp_board<const uint16_t *[32]>();
    int lane = threadIdx.x % 32, group = lane / 4, pair = lane % 4 * 2;

    REQUIRE((uintptr_t)row % 16 == 0);
    rows[lane] = row;
    __syncwarp();
    for (int i = 0; i < 4; i++) {
        const uint16_t **m = rows + 8 * i;

        parts[i] = TRANSPOSED ? m[pair][group] | (uint32_t)m[pair + 1][group] << 16
                              : m[group][pair] | (uint32_t)m[group][pair + 1] << 16;
    }
}

static inline void multiply_matrices(float (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                                     uint32_t b1)
{
    struct factors {
        float a[16][16], b[16][8];
    } &f = warp_board<factors>();
    int lane = threadIdx.x % 32, group = lane / 4, pair = lane % 4 * 2;

    for (int half = 0; half < 2; half++) {
        auto widened = [half](uint32_t two) { return __uint_as_float(two >> 16 * half << 16); };

        for (int i = 0; i < 4; i++)
            f.a[group + i % 2 * 8][pair + i / 2 * 8 + half] = widened(a[i]);
        f.b[pair + half][group] = widened(b0);
        f.b[pair + 8 + half][group] = widened(b1);
    }
    __syncwarp();

    float sums[4] = {c[0], c[1], c[2], c[3]};
    for (int k = 0; k < 16; k++)
        for (int i = 0; i < 4; i++)
            sums[i] += f.a[group + i / 2 * 8][k] * f.b[k][pair + i % 2];
    memcpy(c, sums, sizeof sums);
}

/* A copy spoils its target at once and arrives as late as it may, so a missing wait shows. */
static struct copies_in_flight {
    struct {
        void *to;
        const void *from;
        unsigned group;
    } at[64];
    unsigned started, arrived, groups;
} copies_in_flight[EMULATED_THREADS];

static inline void start_copy(void *to, const void *from)
{
    auto &own = copies_in_flight[threadIdx.x];

    REQUIRE(((uintptr_t)to | (uintptr_t)from) % 16 == 0 && own.started - own.arrived < 64);
    memset(to, 0xff, 16);
    own.at[own.started++ % 64] = {to, from, own.groups};
}

static inline void close_copies()
{
    copies_in_flight[threadIdx.x].groups++;
}

template <int LATEST> static void await_copies()
{
    auto &own = copies_in_flight[threadIdx.x];

    for (; own.arrived != own.started; own.arrived++) {
        const auto &copy = own.at[own.arrived % 64];

        if (own.groups - copy.group <= LATEST)
            break;
        memcpy(copy.to, copy.from, 16);
    }
}

template <typename Shared> static Shared &shared_memory()
{
    static Shared memory; /* blocks run one at a time */

    return memory;
}

template <typename Kernel> static void allow_shared_memory(Kernel, int)
{
}

#endif
