/* instructions.cuh: all that tiles need beyond plain CUDA. The emulator has its own of each. */
#ifndef APT_BACKEND_CUDA_KERNELS_RECURRENT_INSTRUCTIONS_CUH
#define APT_BACKEND_CUDA_KERNELS_RECURRENT_INSTRUCTIONS_CUH

#include "backend/cuda/kernels/chunks.cuh"

#ifdef __CUDACC__

/* Four 8 x 8 matrices from shared memory. Lane 8 i + r names row r of matrix i. Lane 4 g + t gets
 * elements 2 t and 2 t + 1 of each one's row g, or if transposed of its column g. */
template <bool TRANSPOSED> DEVICE void load_matrices(uint32_t (&parts)[4], const uint16_t *row)
{
    uint32_t address = (uint32_t)__cvta_generic_to_shared(row);

    if (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
                     : "r"(address)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
                     : "r"(address)
                     : "memory");
}

/* c[16, 8] += a[16, 16] b[16, 8], of bf16, by a warp on its tensor core. */
DEVICE void multiply_matrices(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/* Of 16 bytes, from global to shared memory, while the thread goes on. */
DEVICE void start_copy(void *to, const void *from)
{
    asm volatile(
        "cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((uint32_t)__cvta_generic_to_shared(to)),
        "l"(__cvta_generic_to_global(from))
        : "memory");
}

/* Makes a group of the copies that the thread has started since the last. */
DEVICE void close_copies()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits for all of the thread's groups but so many. */
template <int LATEST> DEVICE void await_copies()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(LATEST) : "memory");
}

template <typename Shared> DEVICE Shared &shared_memory()
{
    extern __shared__ uint4 launched_memory[];

    return *(Shared *)launched_memory;
}

/* A kernel must ask for more than 48 KiB. */
template <typename Kernel> static void allow_shared_memory(Kernel kernel, int bytes)
{
    CUDA(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
}

#endif

#endif
