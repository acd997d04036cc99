/* cards.c: the emulated cards, and the libraries that dlopen finds for them. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backend/cuda/cuda.h"
#include "emulated/emulator.h"

static int card = -1;

void emulator_refuse(const char *function, const char *condition)
{
    fprintf(stderr, "emulator: %s requires %s\n", function, condition);
    _exit(70);
}

bool is_planted(const char *fault)
{
    const char *planted = getenv("EMULATED_FAULT");

    return planted && strcmp(planted, fault) == 0;
}

bool is_dry(void)
{
    return getenv("EMULATED_DRY") != NULL;
}

void tally(const char *library, double flops)
{
    const char *path = getenv("EMULATED_TALLY");

    if (!path)
        return;

    FILE *file = fopen(path, "a");
    REQUIRE(file && fprintf(file, "{\"%s\": %.0f}\n", library, flops) > 0 && fclose(file) == 0);
}

int current_card(void)
{
    REQUIRE(card >= 0);
    return card;
}

/* The stand-ins are in this program. */
__typeof__(dlopen) __real_dlopen, __wrap_dlopen; /* NOLINT(bugprone-reserved-identifier) */
void *__wrap_dlopen(const char *file, int flags)
{
    const char *missing = getenv("EMULATED_MISSING");
    char absent[256];

    if (missing && strstr(file, missing)) {
        snprintf(absent, sizeof absent, "/absent/%s", file);
        return __real_dlopen(absent, flags);
    }
    return __real_dlopen(strstr(file, "libcu") || strstr(file, "libnccl") ? NULL : file, flags);
}

__typeof__(dlsym) __real_dlsym, __wrap_dlsym; /* NOLINT(bugprone-reserved-identifier) */
void *__wrap_dlsym(void *library, const char *name)
{
    const char *missing = getenv("EMULATED_MISSING");

    return missing && strcmp(name, missing) == 0 ? NULL : __real_dlsym(library, name);
}

static int number_in(const char *variable, int otherwise)
{
    const char *given = getenv(variable);

    return given ? (int)strtol(given, NULL, 10) : otherwise;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = number_in("EMULATED_GPUS", 64);
    return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    *driverVersion = CUDART_VERSION;
    return cudaSuccess;
}

/* With a small workspace, small models already have to be worked on in pieces. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
__typeof__(backend_cuda) __real_backend_cuda, __wrap_backend_cuda;
int __wrap_backend_cuda(struct arena *arena, const struct graph *graph, struct cuda_options options,
                        struct backend *backend, struct error *err)
{
    if (!is_dry())
        options.workspace_bytes = MIB;
    TRY(__real_backend_cuda(arena, graph, options, backend, err));
    backend->is_on_trial = is_metered(); /* a cuDNN that does not run would fail its rehearsal */
    return 0;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    *prop = (struct cudaDeviceProp){.name = "an emulated GPU",
                                    .uuid = {{(char)(device + 1)}},
                                    .totalGlobalMem = 80 * GIB,
                                    .major = 9,
                                    .multiProcessorCount = number_in("EMULATED_PROCESSORS", 2)};
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    int count;

    cudaGetDeviceCount(&count);
    REQUIRE(device >= 0 && device < count && (card < 0 || card == device));
    card = device;
    return cudaSuccess;
}

cudaError_t cudaGetLastError(void)
{
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error)
{
    return error == cudaErrorMemoryAllocation ? "out of memory" : "an emulated error";
}
