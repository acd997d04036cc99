/* kernel_trial.c: draws operands, carries them to the back end and back, and compares. */
#include "selftest/kernel_trial.h"

#include <math.h>

#include "backend/host_view.h"
#include "base/clock.h"
#include "host/device_open.h"
#include "host/resources.h"
#include "ops/ops.h"
#include "plan/memplan.h"

static bool has_role(const struct value *value, enum input_role role)
{
    return value && value->input && value->input->role == role;
}

/* -1 is a target that is ignored. */
static int32_t integer_from(uint32_t word, const struct value *value)
{
    int64_t limit = value->input->limit;
    bool is_target = value->input->is_target;

    return (int32_t)(word % (MAX(limit, 1) + is_target) - is_target);
}

/* A piece may start within a document. Documents have about 2, 16 or 128 tokens, by turns. */
static int32_t draw_position(const struct tensor *t, int64_t index, uint32_t word)
{
    const int32_t *drawn = t->data;
    int64_t sample = index / tensor_width(t), column = index % tensor_width(t);
    uint32_t mean_length = 128U >> (sample + column / 256) % 3 * 3;

    if (column == 0)
        return (int32_t)(word % (tensor_first_column(t) + 1));
    return word % mean_length == 0 ? 0 : drawn[index - 1] + 1;
}

/* Examples of up to a third of the sample, and then some padding. */
static int32_t draw_length(const struct tensor *t, int64_t index, uint32_t word)
{
    const int32_t *drawn = t->data;
    int64_t width = tensor_width(t), column = index % width, start = 0;

    while (start < column && drawn[index - column + start] > 0)
        start += drawn[index - column + start];
    if (start != column)
        return drawn[index - 1];
    return (int32_t)(word % (width / 3 + 1) + 1) * (column == 0 || column + width / 3 + 1 < width);
}

/* The integers that nodes make are picks, which differ within a row. */
static int32_t draw_pick(const struct tensor *t, int64_t index, uint32_t word, int64_t limit)
{
    const int32_t *drawn = t->data;
    int64_t column = index % tensor_width(t), pick = word % limit;

    for (int64_t earlier = 1; earlier <= column && column < limit; earlier++)
        if (drawn[index - earlier] == pick) {
            pick = (pick + 1) % limit;
            earlier = 0;
        }
    return (int32_t)pick;
}

/* Each document becomes an example, of a batch of five. `positions` may be the origins' memory. */
static void derive_origins(const struct tensor *origins, const int32_t *positions)
{
    int32_t *out = origins->data;

    for (int64_t i = 0, example = 0; i < tensor_count(origins); i++) {
        example += i > 0 && positions[i] == 0;
        out[i] = (int32_t)(example % 5 * origins->shape->dim[1] + positions[i]);
    }
}

/* Statistics are sums of exponentials or their logs, so they are drawn positive, as is what a log
 * reads. Padding is NaN. Coarse numbers have exact products and sums, which every back end then
 * rounds alike. */
static void draw_tensor(struct arena *arena, struct tensor *t, const struct node *node,
                        const struct value *value, int64_t seed)
{
    bool is_positive = value->is_statistic || node_needs_positive_inputs(node);
    bool is_coarse = node->op->rounds_within;
    struct random_stream stream = random_stream(seed, "trial", value->id);
    uint32_t words[1024];

    t->data = memset(arena_alloc(arena, tensor_bytes(t), 1), 0xff, (size_t)tensor_bytes(t));
    for (int64_t i = 0, count = tensor_count(t); i < count; i++) {
        if (i % COUNT(words) == 0)
            random_words(stream, i, MIN(COUNT(words), count - i), words);

        uint32_t word = words[i % COUNT(words)];
        float x = (float)(word >> 8) * 0x1p-23F - 1;
        if (has_role(value, INPUT_POSITIONS) || has_role(value, INPUT_ORIGINS))
            ((int32_t *)t->data)[i] = draw_position(t, i, word);
        else if (has_role(value, INPUT_LENGTHS))
            ((int32_t *)t->data)[i] = draw_length(t, i, word);
        else if (t->dtype == DTYPE_I32 && !value->input && !value->limit)
            ((uint32_t *)t->data)[i] = word & ~(1U << 30); /* any codes, or a scale below 2 */
        else if (t->dtype == DTYPE_I32 && !value->input)
            ((int32_t *)t->data)[i] = draw_pick(t, i, word, value->limit);
        else if (t->dtype == DTYPE_I32)
            ((int32_t *)t->data)[i] = integer_from(word, value);
        else
            element_set(t->data, t->dtype, tensor_offset(t, i),
                        is_positive ? 3 + x
                        : is_coarse ? roundf(4 * x) / 16
                                    : 2 * x);
    }
    if (t->dtype == DTYPE_I32)
        t->counted = tensor_count_not_negative(t);
    t->on_host = t->data;
}

/* If it nearly cancelled, no other would be there to set the scale of the errors. */
static bool is_lone_sum(const struct call *call)
{
    const struct node *node = call->node;
    bool sums = (node->signature && node->noutputs == 1) || node->phase >= PHASE_WEIGHT_GRAD;

    return sums && tensor_count(&call->out[0]) < 4;
}

/* And at least 1, which an update's step is not. */
static void make_positive(const struct tensor *t)
{
    for (int64_t i = 0; i < tensor_count(t); i++)
        element_set(t->data, t->dtype, tensor_offset(t, i),
                    1 + fabsf(element_get(t->data, t->dtype, tensor_offset(t, i))));
}

struct call trial_draw(struct arena *arena, const struct plan *plan, struct rank_coords coords,
                       const struct node *node, int64_t seed)
{
    struct batch_context *batch = NEW(arena, struct batch_context);
    int64_t *targets = NEW_ARRAY(arena, int64_t, plan->graph->inputs.count);
    int64_t *updates = NEW_ARRAY(arena, int64_t, plan->graph->parameters.count);
    struct call call = planned_call(plan, coords, node);

    EACH (input, plan->graph->inputs)
        targets[input->index] = 50;
    EACH (parameter, plan->graph->parameters)
        updates[parameter->index] = 2 + parameter->index % 3;
    *batch = (struct batch_context){.seed = 7,
                                    .step = 3,
                                    .training = true,
                                    .loss_scale = 2,
                                    .samples = 9,
                                    .targets = targets,
                                    .lr = 0.1,
                                    .gradient_scale = 0.5,
                                    .updates = updates};
    call.batch = batch;
    call.first_sample = 2;
    call.accumulate = node->gradient_of && seed % 2 == 1;
    EACH_OPERAND (i, node)
        draw_tensor(arena, call_operand(&call, i), node, node_operand(node, i), seed);
    EACH_INPUT (i, node)
        if (is_lone_sum(&call) && call.in[i].dtype != DTYPE_I32)
            make_positive(&call.in[i]);
        else if (has_role(node->in[i], INPUT_ORIGINS))
            derive_origins(&call.in[i],
                           call.in[i - has_role(node->in[i - 1], INPUT_POSITIONS)].data);
    return call;
}

/* CPU kernels know no padding. A local value has room that no kernel writes, so it starts as zeros.
 */
static int place_operand(const struct backend *backend, const struct tensor *host,
                         const struct value *value, bool keeps, struct tensor *placed,
                         struct error *err)
{
    if (!backend->gpu && value->pads_rows)
        placed->pitch = tensor_width(host);
    TRY(backend_reserve(backend, tensor_bytes(placed), &placed->data, err));

    struct host_view view = view_for_writing(backend, placed->data, tensor_bytes(placed));
    int64_t size = dtype_size(host->dtype), run = placed->pitch * size;
    for (int64_t at = 0, row = 0; at < view.bytes; at += run, row++)
        if (keeps)
            memcpy((char *)view.data + at, (char *)host->data + row * host->pitch * size,
                   (size_t)run);
        else
            memset((char *)view.data + at, value->is_local ? 0 : 0xff, (size_t)run);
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
            backend_run(backend, call);
        if (backend->wait)
            backend->wait(backend);

        double seconds = clock_seconds() - began;
        if (seconds >= long_enough)
            return seconds / runs;
    }
}

/* One stretch for the workspace and one for each thread's, each with a guard after it. */
struct scratch {
    void *memory;
    int64_t bytes;
    struct workspace_size size;
};

enum { GUARD_BYTES = WORKSPACE_ALIGNMENT, POISON = 0xff };

static int lend_scratch(const struct backend *backend, struct call *call, struct scratch *s,
                        struct error *err)
{
    s->size = kernel_workspace(backend->kernel(backend, call->node->op), call);
    call->thread_pitch = s->size.per_thread + GUARD_BYTES;
    s->bytes = s->size.bytes + GUARD_BYTES + backend->threads * call->thread_pitch;
    TRY(backend_reserve(backend, s->bytes, &s->memory, err));

    struct host_view view = view_for_writing(backend, s->memory, s->bytes);
    memset(view.data, POISON, (size_t)s->bytes);
    view_close(&view);
    call->workspace = s->size.bytes ? s->memory : NULL;
    call->thread_workspaces = (char *)s->memory + s->size.bytes + GUARD_BYTES;
    return 0;
}

static int check_guards(const struct backend *backend, const struct call *call,
                        const struct scratch *s, struct error *err)
{
    for (int stretch = 0; stretch <= backend->threads; stretch++) {
        unsigned char guard[GUARD_BYTES];

        copy_to_host(backend, guard,
                     (char *)s->memory + s->size.bytes + stretch * call->thread_pitch, GUARD_BYTES);
        for (int i = 0; i < GUARD_BYTES; i++)
            if (guard[i] != POISON)
                return FAIL(err, NOWHERE, "%s writes past its workspace on %s",
                            call->node->op->name, backend->description);
    }
    return 0;
}

/* The call's operands are in the back end's memory. */
static int run_placed(struct arena *arena, const struct backend *backend, struct call call,
                      struct call *result, double *seconds, struct error *err)
{
    struct scratch scratch;
    const char *warning;

    TRY(backend_prepare(backend, &call, &warning, err));
    TRY(lend_scratch(backend, &call, &scratch, err));
    backend_run(backend, &call);
    for (int o = 0; o < call.node->noutputs; o++) {
        result->out[o].data = arena_alloc(arena, tensor_bytes(&call.out[o]), 1);
        copy_to_host(backend, result->out[o].data, call.out[o].data, tensor_bytes(&call.out[o]));
    }
    if (seconds)
        *seconds = time_kernel(backend, &call);

    int status = check_guards(backend, &call, &scratch, err);
    backend_release(backend, scratch.memory, scratch.bytes);
    return status;
}

int trial_run(struct arena *arena, const struct backend *backend, const struct call *call,
              struct call *result, double *seconds, struct error *err)
{
    const struct node *node = call->node;
    struct call host = *call, placed = *call;
    int status = 0, kept = node->ninputs + (call->accumulate ? accumulated_outputs(node) : 0);

    EACH_OPERAND (i, node) {
        call_operand(&placed, i)->data = NULL;
        if (status == 0)
            status = place_operand(backend, call_operand(&host, i), node_operand(node, i), i < kept,
                                   call_operand(&placed, i), err);
    }
    *result = placed;
    if (status == 0)
        status = run_placed(arena, backend, placed, result, seconds, err);
    EACH_OPERAND (i, node)
        backend_release(backend, call_operand(&placed, i)->data,
                        tensor_bytes(call_operand(&placed, i)));
    return status;
}

double trial_error(const struct tensor *got, const struct tensor *expected)
{
    double largest = 0, worst = 0;

    if (got->dtype == DTYPE_I32)
        return memcmp(got->data, expected->data, (size_t)tensor_bytes(got)) != 0;
    for (int64_t i = 0, count = tensor_count(got); i < count; i++) {
        double a = element_get(got->data, got->dtype, tensor_offset(got, i));
        double b = element_get(expected->data, expected->dtype, tensor_offset(expected, i));

        if (a != b && !isfinite(a - b))
            return NAN;
        largest = fmax(largest, fabs(b));
        worst = a == b ? worst : fmax(worst, fabs(a - b));
    }
    return worst == 0 ? 0 : worst / largest;
}

double trial_tolerance(const struct node *node, int output)
{
    enum dtype dtype = node->op->rounds_within ? node->in[node->in[0]->dtype == DTYPE_I32]->dtype
                                               : node->out[output]->dtype;

    if (node->phase == PHASE_UPDATE && dtype == DTYPE_F32 && !node->op->flops)
        return 1e-6;
    if (dtype == DTYPE_I32)
        return 0;
    return dtype == DTYPE_F32 ? 1e-5 : dtype == DTYPE_F16 ? 0x1p-9 : 0x1p-6;
}
