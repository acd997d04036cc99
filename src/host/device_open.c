/* device_open.c: the choice between the CPU's back end and the GPU's, and mappings. */
#include "host/device_open.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backend/cuda/cuda.h"
#include "base/text.h"
#include "cost/machine.h"

int backend_open(struct arena *arena, const struct config *config,
                 const struct resources *resources, const struct graph *graph,
                 struct backend *backend, struct error *err)
{
    const struct devices *devices = &resources->devices;
    struct cpu_options options = resources->cpu;

    if (devices->card != NO_CARD) {
        TRY(backend_cuda(arena, graph,
                         (struct cuda_options){.card = devices->card,
                                               .workspace_bytes = DEVICE_WORKSPACE_BYTES,
                                               .deterministic = config->train.deterministic,
                                               .tf32 = config->amp.tf32},
                         backend, err));
    } else {
        options.threads = resources->threads;
        if (graph->is_exact)
            TRY(cpu_check_exact(options, config_loc(config, "train.exact"), err));
        *backend = backend_cpu(arena, graph, options);
    }
    if (devices->reason)
        backend->description =
            arena_printf(arena, "%s; chosen as %s", backend->description, devices->reason);
    return 0;
}

int backend_reserve(const struct backend *backend, int64_t bytes, void **memory, struct error *err)
{
    return (backend->gpu ? backend->gpu->reserve : memory_reserve)(bytes, memory, err);
}

void backend_release(const struct backend *backend, void *memory, int64_t bytes)
{
    if (backend->gpu)
        backend->gpu->release(memory);
    else
        memory_release(memory, bytes);
}

int memory_reserve(int64_t bytes, void **memory, struct error *err)
{
    size_t length = (size_t)MAX(bytes, 1);
    void *mapped = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (mapped == MAP_FAILED)
        return FAIL(err, NOWHERE, "cannot get %s of memory: %s; use more ranks or a smaller batch",
                    format_bytes(bytes).text, strerror(errno));
    madvise(mapped, length, MADV_HUGEPAGE);
    *memory = mapped;
    return 0;
}

void memory_use_small_pages(void *stretch, int64_t bytes)
{
    int64_t before = (int64_t)((uintptr_t)stretch % (uintptr_t)sysconf(_SC_PAGESIZE));

    madvise((char *)stretch - before, (size_t)(before + bytes), MADV_NOHUGEPAGE);
}

void memory_release(void *memory, int64_t bytes)
{
    if (memory)
        munmap(memory, (size_t)MAX(bytes, 1));
}
