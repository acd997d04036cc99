/* memory.c: device memory starts as NaN, ends at a guard, and faults if the host touches it. */
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/base.h"
#include "emulated/emulator.h"

enum { MOST_BLOCKS = 4096 };
/* Opening and closing take time for each page, so large blocks get huge ones. */
enum { HUGE_PAGE = 2 * MIB };

static struct block {
    char *start, *mapping;         /* no mapping: pinned */
    size_t bytes, mapped, guarded; /* the last with the guard page */
} blocks[MOST_BLOCKS];
static int block_count;
static size_t used;
static bool is_open;

static void protect(int access)
{
    for (int i = 0; i < block_count; i++)
        REQUIRE(!blocks[i].mapping || mprotect(blocks[i].mapping, blocks[i].mapped, access) == 0);
    is_open = access != PROT_NONE;
}

void memory_open(void)
{
    if (!is_open)
        protect(PROT_READ | PROT_WRITE);
}

void memory_close(void)
{
    if (is_open)
        protect(PROT_NONE);
}

static struct block *block_of(const void *start, size_t bytes)
{
    for (struct block *b = blocks; b < blocks + block_count; b++)
        if ((uintptr_t)start >= (uintptr_t)b->start &&
            (uintptr_t)start + bytes <= (uintptr_t)b->start + b->bytes)
            return b;
    return NULL;
}

bool is_device_memory(const void *start, size_t bytes)
{
    return block_of(start, bytes) && block_of(start, bytes)->mapping;
}

bool is_pinned_memory(const void *start, size_t bytes)
{
    return block_of(start, bytes) && !block_of(start, bytes)->mapping;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    struct cudaDeviceProp card;

    cudaGetDeviceProperties(&card, 0);
    *total = card.totalGlobalMem;
    *free = *total - used;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    int64_t page = size >= HUGE_PAGE / 4 && !is_dry() ? HUGE_PAGE : PAGE_BYTES;
    size_t padded = (size_t)round_up((int64_t)size, 256);
    size_t mapped = (size_t)round_up((int64_t)size, page), guarded = mapped + (size_t)page;
    size_t room, total;

    cudaMemGetInfo(&room, &total);
    if (size > room)
        return cudaErrorMemoryAllocation;

    char *mapping = mmap(NULL, guarded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(size > 0 && mapping != MAP_FAILED && block_count < MOST_BLOCKS);
    if (page == HUGE_PAGE)
        madvise(mapping, mapped, MADV_HUGEPAGE);
    if (!is_dry())
        memset(mapping, 0xff, mapped);
    ASAN_POISON_MEMORY_REGION(mapping, mapped);
    ASAN_UNPOISON_MEMORY_REGION(mapping + mapped - padded, size);
    REQUIRE(mprotect(mapping, guarded, PROT_NONE) == 0);
    *devPtr = mapping + mapped - padded;
    blocks[block_count++] = (struct block){
        .start = *devPtr, .mapping = mapping, .bytes = size, .mapped = mapped, .guarded = guarded};
    used += size;
    return cudaSuccess;
}

cudaError_t cudaMallocHost(void **ptr, size_t size)
{
    REQUIRE(size > 0 && block_count < MOST_BLOCKS && posix_memalign(ptr, 256, size) == 0);
    memset(*ptr, is_dry() ? 0 : 0xff, size);
    blocks[block_count++] = (struct block){.start = *ptr, .bytes = size};
    return cudaSuccess;
}

static cudaError_t release(void *start, bool is_pinned)
{
    struct block *b = block_of(start, 1);

    REQUIRE(b && b->start == start && !b->mapping == is_pinned);
    cudaDeviceSynchronize();
    if (is_pinned) {
        free(start);
    } else {
        ASAN_UNPOISON_MEMORY_REGION(b->mapping, b->mapped);
        munmap(b->mapping, b->guarded);
        used -= b->bytes;
    }
    *b = blocks[--block_count];
    return cudaSuccess;
}

cudaError_t cudaFree(void *devPtr)
{
    return devPtr ? release(devPtr, false) : cudaSuccess;
}

cudaError_t cudaFreeHost(void *ptr)
{
    return release(ptr, true);
}

struct copy {
    void *to;
    const void *from; /* NULL: set to `value` */
    int value;
    size_t bytes;
};

static bool run_copy(void *payload)
{
    const struct copy *c = payload;

    memory_open();
    if (c->from)
        memcpy(c->to, c->from, c->bytes);
    else if (!is_dry())
        memset(c->to, c->value, c->bytes);
    return true;
}

/* With pageable memory the real call would make the host wait. */
cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    bool overlaps =
        (uintptr_t)dst < (uintptr_t)src + count && (uintptr_t)src < (uintptr_t)dst + count;

    REQUIRE(kind == cudaMemcpyDefault && block_of(dst, count) && block_of(src, count) && !overlaps);
    if (is_metered())
        tally("bytes",
              (double)count * (is_device_memory(dst, count) + is_device_memory(src, count)));
    enqueue(stream, run_copy, &(struct copy){.to = dst, .from = src, .bytes = count},
            sizeof(struct copy));
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    REQUIRE(is_device_memory(devPtr, count));
    if (is_metered())
        tally("bytes", (double)count);
    enqueue(stream, run_copy, &(struct copy){.to = devPtr, .value = value, .bytes = count},
            sizeof(struct copy));
    return cudaSuccess;
}

cudaError_t cudaMemset(void *devPtr, int value, size_t count)
{
    REQUIRE(is_device_memory(devPtr, count));
    run_copy(&(struct copy){.to = devPtr, .value = value, .bytes = count});
    memory_close();
    return cudaSuccess;
}
