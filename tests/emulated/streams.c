/* streams.c: streams as lazy queues, and events as places in them. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/base.h"
#include "emulated/emulator.h"

struct work {
    struct work *next;
    bool (*step)(void *payload);
    int64_t serial;
    _Alignas(16) char payload[];
};

struct CUstream_st {
    struct work *oldest, *newest;
    int64_t issued, done;
    bool is_for_transfers;
};

struct CUevent_st {
    cudaStream_t stream; /* NULL until recorded */
    int64_t issued;
};

enum { MOST_STREAMS = 64 };

static struct CUstream_st streams[MOST_STREAMS];
static int stream_count;
static int64_t issued, done;

enum order { KERNELS_FIRST, TRANSFERS_FIRST, RANDOM, SERIAL, EAGER };
static enum order order;

static __attribute__((constructor)) void read_order(void)
{
    static const char *const names[] = {"kernels-first", "transfers-first", "random", "serial",
                                        "eager"};
    const char *asked = getenv("EMULATED_ORDER");

    while (asked && strcmp(asked, names[order]) != 0)
        REQUIRE(order++ < EAGER);
}

static bool try_oldest(cudaStream_t stream)
{
    struct work *work = stream->oldest;

    if (!work || !work->step(work->payload))
        return false;
    stream->oldest = work->next;
    stream->done++;
    done++;
    free(work);
    return true;
}

/* False if nothing can run yet. */
static bool run_one(void)
{
    static unsigned seed;
    bool is_serial = order == SERIAL, downward = order == TRANSFERS_FIRST;
    int first = order == RANDOM ? rand_r(&seed) : 0;

    for (int i = 0; i < stream_count; i++) {
        cudaStream_t stream =
            &streams[downward ? stream_count - 1 - i : (first % stream_count + i) % stream_count];

        if (stream->oldest && (!is_serial || stream->oldest->serial == done) && try_oldest(stream))
            return true;
    }
    return false;
}

static bool event_is_done(const struct CUevent_st *event)
{
    return !event->stream || event->stream->done >= event->issued;
}

static bool run_until(const struct CUevent_st *event)
{
    while (!event_is_done(event) && run_one())
        continue;
    memory_close();
    return event_is_done(event);
}

void nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 1000}, NULL);
}

void streams_advance(void)
{
    while (done < issued && run_one())
        continue;
    memory_close();
}

void enqueue(cudaStream_t stream, bool (*step)(void *payload), const void *payload, size_t bytes)
{
    struct work *work = malloc(sizeof *work + bytes);

    REQUIRE(stream && work); /* the default stream would not wait for the others */
    *work = (struct work){.step = step, .serial = issued++};
    memcpy(work->payload, payload, bytes);
    *(stream->oldest ? &stream->newest->next : &stream->oldest) = work;
    stream->newest = work;
    stream->issued++;
    if (order == EAGER)
        streams_advance();
}

void enqueue_kernel(cudaStream_t stream, bool (*step)(void *payload), const void *payload,
                    size_t bytes)
{
    tally("launches", 1);
    if (!is_dry())
        enqueue(stream, step, payload, bytes);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    *leastPriority = 0;
    *greatestPriority = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int priority)
{
    REQUIRE(flags == cudaStreamNonBlocking && stream_count < MOST_STREAMS);
    *pStream = &streams[stream_count++];
    **pStream = (struct CUstream_st){.is_for_transfers = priority < 0};
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    REQUIRE(!stream->oldest);
    stream->issued = -1;
    while (stream_count > 0 && streams[stream_count - 1].issued < 0)
        stream_count--;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    while (!run_until(&(struct CUevent_st){.stream = stream, .issued = stream->issued}))
        nap();
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void)
{
    for (streams_advance(); done < issued; streams_advance())
        nap();
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    REQUIRE(flags == cudaEventDisableTiming && (*event = calloc(1, sizeof **event)));
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    *event = (struct CUevent_st){.stream = stream, .issued = stream->issued};
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    return run_until(event) ? cudaSuccess : cudaErrorNotReady;
}

static bool await_event(void *event)
{
    return event_is_done(event);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    REQUIRE(flags == 0 && event->stream);
    if (!is_planted(stream->is_for_transfers ? "transfer-wait" : "kernel-wait"))
        enqueue(stream, await_event, event, sizeof *event);
    return cudaSuccess;
}
