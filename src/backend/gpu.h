/* gpu.h: what the runtime needs of a back end that has its own memory and runs behind the host.
 * No function waits for the GPU unless it says so. A failure within a step ends the process. */
#ifndef APT_BACKEND_GPU_H
#define APT_BACKEND_GPU_H

#include "backend/backend.h"

struct gpu_stream; /* work that runs in order: a CUDA stream */
struct gpu_event;  /* a point in a stream: a CUDA event */

/* `count` row-major arrays with the same box, each `step` bytes after the one before. */
struct arrays {
    void *first;
    const struct box *box;
    int count;
    int64_t step;
};

enum { MOST_TERM_RUNS = 3, MOST_SQUARE_PARTS = 512 };

/* Within `box`, target = the sum or the maximum of the terms, in order. No terms give zeros. */
struct box_sum {
    const struct box *box;
    enum dtype dtype;
    enum pending reduction;
    struct arrays target, terms[MOST_TERM_RUNS];
};

struct gpu {
    struct gpu_stream *compute; /* where kernels go */

    /* Zeroed. Both wait. */
    int (*reserve)(int64_t bytes, void **memory, struct error *err);
    void (*release)(void *memory);

    /* What these give lasts until the back end is closed. Kernels can reach pinned memory. */
    void *(*new_pinned)(const struct backend *backend, int64_t bytes);
    void *(*new_buffer)(const struct backend *backend, int64_t bytes);
    struct gpu_stream *(*new_stream)(const struct backend *backend);
    struct gpu_event *(*new_event)(const struct backend *backend);

    /* Moves the event to the end of the work that the stream has so far. */
    void (*record_event)(struct gpu_event *event, struct gpu_stream *stream);
    /* The stream's later work waits for the event as it was last recorded. The host does not. */
    void (*wait_for_event)(struct gpu_stream *stream, struct gpu_event *event);
    bool (*event_is_done)(struct gpu_event *event);

    /* Either side may be pinned memory. */
    void (*copy)(struct gpu_stream *stream, void *to, const void *from, int64_t bytes);
    void (*sum_boxes)(struct gpu_stream *stream, const struct box_sum *sum);
    /* Writes addends of the sum of squares to pinned `parts`, and gives their number. */
    int (*sum_squares)(struct gpu_stream *stream, const float *x, int64_t count, double *parts);

    /* Products leave that many more multiprocessors to kernels that wait for a peer. They assume
     * that all their blocks run at once, and would otherwise take twice as long. */
    void (*spare_processors)(const struct backend *backend, int count);

    /* Ranges for a profiler. */
    void (*enter)(const char *name);
    void (*leave)(void);
};

#endif
