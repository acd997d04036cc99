/* streams.c: gpu.h's memory, streams and events, on the CUDA runtime. */
#include <nvtx3/nvToolsExt.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "backend/cuda/state.h"

void cuda_abort(const char *format, ...)
{
    char message[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    fprintf(stderr, "apt-train: the GPU failed: %s\n", message);
    _exit(1);
}

void cuda_check(cudaError_t result, const char *call)
{
    if (result != cudaSuccess)
        cuda_abort("%s, in %.*s", cudaGetErrorString(result), (int)strcspn(call, "("), call);
}

void *room_take(struct room *room, int64_t bytes)
{
    void *piece = room->memory;

    bytes = round_up(bytes, 256);
    if (bytes > room->bytes)
        cuda_abort("a layer is too wide for the workspace");
    room->memory += bytes;
    room->bytes -= bytes;
    return piece;
}

int cuda_allocate(int64_t bytes, void **memory, struct error *err)
{
    size_t free_bytes = 0, total = 0;
    cudaError_t result = cudaMalloc(memory, (size_t)MAX(bytes, 1));

    if (result != cudaSuccess) {
        *memory = NULL;
        cudaGetLastError(); /* clears it */
        cudaMemGetInfo(&free_bytes, &total);
        return FAIL(err, NOWHERE,
                    "cannot get %s on the GPU, which has %s free: %s; stop what else uses it, or "
                    "lower train.memory",
                    format_bytes(bytes).text, format_bytes((int64_t)free_bytes).text,
                    cudaGetErrorString(result));
    }
    return 0;
}

static int reserve(int64_t bytes, void **memory, struct error *err)
{
    TRY(cuda_allocate(bytes, memory, err));
    CUDA(cudaMemset(*memory, 0, (size_t)bytes));
    CUDA(cudaDeviceSynchronize());
    return 0;
}

static void release(void *memory)
{
    CUDA(cudaFree(memory));
}

static void *new_pinned(const struct backend *backend, int64_t bytes)
{
    struct cuda_state *state = state_of(backend);
    void *memory;

    CUDA(cudaMallocHost(&memory, (size_t)bytes));
    PUSH(state->arena, state->pinned, memory);
    return memory;
}

static void *new_buffer(const struct backend *backend, int64_t bytes)
{
    struct cuda_state *state = state_of(backend);
    void *memory;

    CUDA(cudaMalloc(&memory, (size_t)bytes));
    PUSH(state->arena, state->buffers, memory);
    return memory;
}

/* All streams but the first carry transfers. Those get priority, since peers wait for them. */
static struct gpu_stream *new_stream(const struct backend *backend)
{
    struct cuda_state *state = state_of(backend);
    cudaStream_t stream;
    int lowest, highest;

    CUDA(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    CUDA(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking,
                                      state->streams.count ? highest : lowest));
    PUSH(state->arena, state->streams, stream);
    return (struct gpu_stream *)stream;
}

static struct gpu_event *new_event(const struct backend *backend)
{
    struct cuda_state *state = state_of(backend);
    cudaEvent_t event;

    CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    PUSH(state->arena, state->events, event);
    return (struct gpu_event *)event;
}

void cuda_release_all(struct cuda_state *state)
{
    EACH (event, state->events)
        CUDA(cudaEventDestroy(event));
    EACH (stream, state->streams)
        CUDA(cudaStreamDestroy(stream));
    EACH (buffer, state->buffers)
        CUDA(cudaFree(buffer));
    EACH (memory, state->pinned)
        CUDA(cudaFreeHost(memory));
}

static void record_event(struct gpu_event *event, struct gpu_stream *stream)
{
    CUDA(cudaEventRecord((cudaEvent_t)event, (cudaStream_t)stream));
}

static void wait_for_event(struct gpu_stream *stream, struct gpu_event *event)
{
    CUDA(cudaStreamWaitEvent((cudaStream_t)stream, (cudaEvent_t)event, 0));
}

static bool event_is_done(struct gpu_event *event)
{
    cudaError_t result = cudaEventQuery((cudaEvent_t)event);

    if (result != cudaErrorNotReady)
        cuda_check(result, "a kernel");
    return result == cudaSuccess;
}

static void copy(struct gpu_stream *stream, void *to, const void *from, int64_t bytes)
{
    if (bytes > 0)
        CUDA(cudaMemcpyAsync(to, from, (size_t)bytes, cudaMemcpyDefault, (cudaStream_t)stream));
}

static void wait_for_kernels(const struct backend *backend)
{
    CUDA(cudaStreamSynchronize(state_of(backend)->stream));
}

/* Copies between the GPU and ordinary memory go through two pinned halves in turn, so that the
 * bus and the host work at once. */
static const int64_t STAGE_BYTES = 8 * MIB;

static char *stage_for(const struct backend *backend, int64_t offset)
{
    struct cuda_state *state = state_of(backend);

    if (!state->staging)
        state->staging = new_pinned(backend, 2 * STAGE_BYTES);
    return state->staging + offset % (2 * STAGE_BYTES);
}

static void upload(const struct backend *backend, void *to, const void *host, int64_t bytes)
{
    for (int64_t at = 0; at < bytes; at += STAGE_BYTES) {
        int64_t length = MIN(STAGE_BYTES, bytes - at);

        memcpy(stage_for(backend, at), (const char *)host + at, (size_t)length);
        wait_for_kernels(backend);
        copy(backend->gpu->compute, (char *)to + at, stage_for(backend, at), length);
    }
    wait_for_kernels(backend);
}

static void download(const struct backend *backend, void *host, const void *from, int64_t bytes)
{
    copy(backend->gpu->compute, stage_for(backend, 0), from, MIN(STAGE_BYTES, bytes));
    for (int64_t at = 0, next = STAGE_BYTES; at < bytes; at = next, next += STAGE_BYTES) {
        wait_for_kernels(backend);
        if (next < bytes)
            copy(backend->gpu->compute, stage_for(backend, next), (const char *)from + next,
                 MIN(STAGE_BYTES, bytes - next));
        memcpy((char *)host + at, stage_for(backend, at), (size_t)MIN(STAGE_BYTES, bytes - at));
    }
}

static void spare_processors(const struct backend *backend, int count)
{
    struct cuda_state *state = state_of(backend);

    state->spared = MIN(state->spared + count, state->processors / 2);
}

static void enter(const char *name)
{
    nvtxRangePushA(name);
}

static void leave(void)
{
    nvtxRangePop();
}

void cuda_install_streams(struct backend *backend)
{
    struct cuda_state *state = state_of(backend);

    state->gpu = (struct gpu){
        .compute = new_stream(backend),
        .reserve = reserve,
        .release = release,
        .new_pinned = new_pinned,
        .new_buffer = new_buffer,
        .new_stream = new_stream,
        .new_event = new_event,
        .record_event = record_event,
        .wait_for_event = wait_for_event,
        .event_is_done = event_is_done,
        .copy = copy,
        .spare_processors = spare_processors,
        .enter = enter,
        .leave = leave,
    };
    state->stream = (cudaStream_t)state->gpu.compute;
    state->square_parts = new_pinned(backend, MOST_SQUARE_PARTS * sizeof(double));
    backend->gpu = &state->gpu;
    backend->wait = wait_for_kernels;
    backend->upload = upload;
    backend->download = download;
}
