/* kernel_trial.c: draws operands, carries them to the back end and back, and compares. */
#include "selftest/kernel_trial.h"

#include <math.h>

#include "backend/host_view.h"
#include "base/clock.h"
#include "execute/executor.h"
#include "host/device_open.h"
#include "host/resources.h"

static int64_t place_of(const struct tensor *t, int64_t index)
{
    int64_t width = t->box.ndims ? tensor_width(t) : 1;

    return width == t->pitch ? index : index / width * t->pitch + index % width;
}

/* Statistics are sums of exponentials or their logs, so they are drawn positive. Padding is NaN. */
static void draw_tensor(struct arena *arena, struct tensor *t, const struct value *value,
                        int64_t seed)
{
    struct random_stream stream = random_stream(seed, "trial", value->id);
    uint32_t words[1024];

    t->data = memset(arena_alloc(arena, tensor_bytes(t), 1), 0xff, (size_t)tensor_bytes(t));
    for (int64_t i = 0, count = tensor_count(t); i < count; i++) {
        if (i % COUNT(words) == 0)
            random_words(stream, i, MIN(COUNT(words), count - i), words);

        uint32_t word = words[i % COUNT(words)];
        float x = (float)(word >> 8) * 0x1p-23F - 1;
        if (t->dtype == DTYPE_I32) /* -1 is a target that is ignored */
            ((int32_t *)t->data)[i] =
                (int32_t)(word % (value->input->limit + value->input->is_target) -
                          value->input->is_target);
        else
            element_set(t->data, t->dtype, place_of(t, i), value->is_statistic ? 3 + x : 2 * x);
    }
}

struct call trial_draw(struct arena *arena, const struct plan *plan, struct rank_coords coords,
                       const struct node *node, int64_t seed)
{
    static const int64_t targets[] = {50, 50};
    static const struct batch_context batch = {7, 3, true, 2, 9, targets};
    struct call call = planned_call(plan, coords, node);

    assert(plan->graph->inputs.count <= COUNT(targets));
    call.batch = &batch;
    call.first_sample = 2;
    call.accumulate = node->gradient_of && seed % 2 == 1;
    for (int i = 0; i < node_operand_count(node); i++)
        draw_tensor(arena, call_operand(&call, i), node_operand(node, i), seed);
    return call;
}

/* The reference back end knows no padding. */
static int place_operand(const struct backend *backend, const struct tensor *host, bool keeps,
                         struct tensor *placed, struct error *err)
{
    if (!backend->gpu && host->box.ndims)
        placed->pitch = tensor_width(host);
    TRY(backend_reserve(backend, tensor_bytes(placed), &placed->data, err));

    struct host_view view = view_for_writing(backend, placed->data, tensor_bytes(placed));
    int64_t size = dtype_size(host->dtype), run = placed->pitch * size;
    for (int64_t at = 0, row = 0; at < view.bytes; at += run, row++)
        if (keeps)
            memcpy((char *)view.data + at, (char *)host->data + row * host->pitch * size,
                   (size_t)run);
        else
            memset((char *)view.data + at, 0xff, (size_t)run);
    view_close(&view);
    return 0;
}

static double time_kernel(const struct backend *backend, const struct call *call)
{
    const double long_enough = 2e-3; /* seconds */

    for (int runs = 1;; runs *= 4) {
        if (backend->wait)
            backend->wait(backend);

        double began = clock_seconds();
        for (int i = 0; i < runs; i++)
            backend->kernels[call->node->op->kernel](backend, call);
        if (backend->wait)
            backend->wait(backend);

        double seconds = clock_seconds() - began;
        if (seconds >= long_enough)
            return seconds / runs;
    }
}

int trial_run(struct arena *arena, const struct backend *backend, const struct call *call,
              struct call *result, double *seconds, struct error *err)
{
    const struct node *node = call->node;
    struct call host = *call, placed = *call;
    int count = 0, status = 0;

    while (count < node_operand_count(node) && status == 0) {
        status = place_operand(backend, call_operand(&host, count),
                               count < node->ninputs || call->accumulate,
                               call_operand(&placed, count), err);
        count += status == 0;
    }
    *result = placed;
    if (status == 0) {
        backend->kernels[node->op->kernel](backend, &placed);
        for (struct tensor *out = result->out; out < result->out + node->noutputs; out++) {
            const void *computed = out->data;

            out->data = arena_alloc(arena, tensor_bytes(out), 1);
            copy_to_host(backend, out->data, computed, tensor_bytes(out));
        }
        if (seconds)
            *seconds = time_kernel(backend, &placed);
    }
    while (count-- > 0)
        backend_release(backend, call_operand(&placed, count)->data,
                        tensor_bytes(call_operand(&placed, count)));
    return status;
}

double trial_error(const struct tensor *got, const struct tensor *expected)
{
    double largest = 0, worst = 0;

    for (int64_t i = 0, count = tensor_count(got); i < count; i++) {
        double a = element_get(got->data, got->dtype, place_of(got, i));
        double b = element_get(expected->data, expected->dtype, place_of(expected, i));

        if (a != b && !isfinite(a - b))
            return NAN;
        largest = fmax(largest, fabs(b));
        worst = a == b ? worst : fmax(worst, fabs(a - b));
    }
    return worst == 0 ? 0 : worst / largest;
}

double trial_tolerance(enum dtype dtype)
{
    return dtype == DTYPE_F32 ? 1e-5 : dtype == DTYPE_F16 ? 0x1p-9 : 0x1p-6;
}
