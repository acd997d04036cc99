/* cuda.c: finds the cards, and puts the back end together on one. */
#include "backend/cuda/cuda.h"

#include <stdio.h>
#include <stdlib.h>

#include "backend/cuda/attention.h"
#include "backend/cuda/experts/grouped.h"
#include "backend/cuda/products.h"

int cuda_count_cards(int *count, struct error *err)
{
    int driver = 0;

    /* Streams that share a hardware queue wait for each other; by default there are only 8. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);

    cudaError_t result = cudaGetDeviceCount(count);
    if (result == cudaSuccess && *count > 0)
        return 0;
    *count = 0;
    if (result == cudaSuccess || result == cudaErrorNoDevice)
        return FAIL(err, NOWHERE, "no GPU is visible");
    if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
        return FAIL(err, NOWHERE, "there is no NVIDIA driver");
    if (result == cudaErrorInsufficientDriver)
        return FAIL(err, NOWHERE, "the NVIDIA driver serves CUDA %d.%d, and this build needs %d",
                    driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    return FAIL(err, NOWHERE, "CUDA does not start: %s", cudaGetErrorString(result));
}

int cuda_describe_card(int index, struct card *card, struct error *err)
{
    struct cudaDeviceProp properties;
    cudaError_t result = cudaGetDeviceProperties(&properties, index);

    if (result != cudaSuccess)
        return FAIL(err, NOWHERE, "GPU %d does not answer: %s", index, cudaGetErrorString(result));
    if (properties.major < 8)
        return FAIL(err, NOWHERE,
                    "%s has compute capability %d.%d, and 8.0 is the least that works",
                    properties.name, properties.major, properties.minor);
    snprintf(card->name, sizeof card->name, "%.63s", properties.name);
    memcpy(card->uuid, properties.uuid.bytes, sizeof card->uuid);
    card->memory = (int64_t)properties.totalGlobalMem;
    card->processors = properties.multiProcessorCount;
    card->capability = 10 * properties.major + properties.minor;
    return blas_load(err);
}

/* From NVIDIA's data sheets, without sparsity. The first name that matches counts. */
static double peak_flops(const char *name, bool halves, bool tf32)
{
    static const struct {
        const char *name;
        double half, tf32, single; /* TFLOP/s */
    } cards[] = {
        {"H100 PCIe", 756, 378, 51},   {"H100 NVL", 835, 417, 60}, {"H200 NVL", 835, 417, 60},
        {"H100", 989, 494, 67},        {"H200", 989, 494, 67},     {"A100", 312, 156, 19.5},
        {"GB200", 2500, 1250, 80},     {"B200", 2250, 1100, 75},   {"L40S", 362, 183, 91.6},
        {"RTX 4090", 165, 82.6, 82.6},
    };

    for (int i = 0; i < COUNT(cards) && !strstr(name, "MIG"); i++)
        if (strstr(name, cards[i].name))
            return 1e12 * (halves ? cards[i].half : tf32 ? cards[i].tf32 : cards[i].single);
    return 0;
}

void cuda_keep_constants(const struct backend *backend, const struct node *node, const void *host,
                         int64_t bytes)
{
    struct cuda_state *state = state_of(backend);
    void *on_gpu = backend->gpu->new_buffer(backend, bytes);

    backend->upload(backend, on_gpu, host, bytes);
    PUSH(state->arena, state->constants,
         (struct constants){.settings = node->settings.data, .on_gpu = on_gpu});
}

const void *cuda_constants(const struct cuda_state *state, const struct node *node)
{
    EACH (known, state->constants)
        if (known.settings == node->settings.data)
            return known.on_gpu;
    return NULL;
}

static struct kernel find(const struct backend *backend, const struct op *op)
{
    static const struct kernel *const tables[] = {
        cuda_products, cuda_pointwise,  cuda_norms, cuda_attention,   cuda_tables,
        cuda_losses,   cuda_head,       cuda_dpo,   cuda_general,     cuda_images,
        cuda_updates,  cuda_dequantize, cuda_rope,  cuda_causal_conv, cuda_delta_rule,
        cuda_routing,  cuda_experts,    NULL};
    struct kernel kernel = kernel_find(tables, op);

    (void)backend;
    assert(!kernel.workspace); /* it belongs in workspaces.c */
    kernel.workspace = cuda_planned_kernel(op).workspace;
    return kernel;
}

static int reserve_workspace(struct cuda_state *state, int64_t bytes, struct error *err)
{
    void *memory;

    TRY(cuda_allocate(bytes, &memory, err));
    PUSH(state->arena, state->buffers, memory);
    state->scratch = (struct room){memory, bytes};
    state->for_blas = (struct room){room_take(&state->scratch, bytes / 16), bytes / 16};
    state->for_widening = (struct room){room_take(&state->scratch, bytes / 16), bytes / 16};
    return 0;
}

static void close_backend(struct backend *backend)
{
    struct cuda_state *state = state_of(backend);

    CUDA(cudaDeviceSynchronize());
    fused_close(state->fused);
    grouped_close(state->grouped);
    blas_close(state->blas);
    cuda_release_all(state);
    *backend = (struct backend){0};
}

int backend_cuda(struct arena *arena, const struct graph *graph, struct cuda_options options,
                 struct backend *backend, struct error *err)
{
    struct cuda_state *state = NEW(arena, struct cuda_state);
    struct card card;
    bool halves = false;

    TRY(cuda_describe_card(options.card, &card, err));

    cudaError_t result = cudaSetDevice(options.card);
    if (result != cudaSuccess)
        return FAIL(err, NOWHERE, "cannot use GPU %d: %s", options.card,
                    cudaGetErrorString(result));
    state->arena = arena;
    state->processors = card.processors;
    state->capability = card.capability;
    state->deterministic = options.deterministic;
    *backend = (struct backend){.kernel = find, .state = state, .close = close_backend};
    cuda_install_streams(backend);
    cuda_install_updates(backend);
    cuda_install_boxes(backend);
    TRY(reserve_workspace(state, options.workspace_bytes, err));
    TRY(blas_open(state, options.tf32, err));
    EACH (node, graph->nodes)
        halves |= node->operand_type != DTYPE_F32;
    backend->peak_flops = peak_flops(card.name, halves, options.tf32);
    backend->description =
        arena_printf(arena, "cuda, %s%s%s", card.name, options.tf32 ? ", TF32" : "",
                     cuda_start_libraries(state, graph));
    return 0;
}
