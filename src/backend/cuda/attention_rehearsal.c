/* attention_rehearsal.c: cuDNN accepts graphs that mean something else, such as a flipped mask, so
 * before it is trusted it must agree with the blocked way on each of the job's shapes. */
#include <math.h>

#include "backend/cuda/attention.h"
#include "backend/cuda/cuda.h"
#include "backend/host_view.h"

struct trial {
    const struct backend *backend;
    struct call call;
    struct tensor tensors[ROLES], blocked[ROLES]; /* `blocked` has the other way's results */
    struct tensor positions;                      /* zeroed if the call has none */
    bool fused;
};

/* `call`, on the trial's inputs and with its results in `results`. */
static struct call on_tensors(const struct trial *t, struct call call, const struct tensor *results)
{
    for (enum role role = Q; role < ROLES; role++) {
        struct tensor *operand = (struct tensor *)role_tensor(&call, role);

        if (operand)
            *operand = (role_is_result(&call, role) ? results : t->tensors)[role];
    }
    *(struct tensor *)attention_positions(&call) = t->positions;
    return call;
}

/* The root mean square of a - b over that of b, in the last sample and the first `rows` of it. */
static double difference(const struct backend *backend, const struct tensor *a,
                         const struct tensor *b, int64_t rows)
{
    int64_t sample_bytes = tensor_bytes(a) / MAX(tensor_dim(a, 0), 1),
            at = tensor_bytes(a) - sample_bytes;
    struct host_view got = view_for_reading(backend, (char *)a->data + at, sample_bytes);
    struct host_view wanted = view_for_reading(backend, (char *)b->data + at, sample_bytes);
    double errors = 0, squares = 0;

    for (int64_t i = 0; i < rows * tensor_width(a); i++) {
        double y = element_get(wanted.data, b->dtype, tensor_offset(b, i));

        errors += pow(element_get(got.data, a->dtype, tensor_offset(a, i)) - y, 2);
        squares += y * y;
    }
    view_close(&got);
    view_close(&wanted);
    return errors == 0 ? 0 : sqrt(errors / squares);
}

static bool ways_agree(struct trial *t, struct call call)
{
    const double tolerance = 0.02; /* bf16's rounding gives about a fifth of this */
    struct call fused = on_tensors(t, call, t->tensors), blocked = on_tensors(t, call, t->blocked);
    bool agree = true;

    t->fused = attend(state_of(t->backend), &fused, true);
    attend(state_of(t->backend), &blocked, false);
    for (enum role role = Q; role < ROLES; role++)
        if (role_is_result(&call, role))
            agree &= difference(t->backend, &t->tensors[role], &t->blocked[role],
                                tensor_dim(&t->tensors[role], 1)) <= tolerance;
    return agree;
}

/* Another last key and value must leave the earlier positions' bits alone. */
static bool is_causal(struct trial *t)
{
    const struct cuda_state *state = state_of(t->backend);
    struct call again = on_tensors(t, t->call, t->blocked);

    for (enum role role = K; role <= V; role++) {
        struct tensor last = t->tensors[role];

        last.data = matrix_from(matrix_of(&last), tensor_rows(&last) - 1, 0).data;
        last.box.at[0] = last.box.at[1] = (struct range){0, 1};
        cuda_fill_noise(state->stream, &last, ROLES + role);
    }
    attend(state, &again, true);
    return difference(t->backend, &t->tensors[Y], &t->blocked[Y],
                      tensor_dim(&t->tensors[Y], 1) - 1) == 0;
}

/* The backward pass needs a true result and logsumexps, so a forward pass comes first. */
static bool passes(struct trial *t)
{
    const struct cuda_state *state = state_of(t->backend);
    struct node forward_node = {.op = &op_attention, .settings = t->call.node->settings};
    struct call forward =
        on_tensors(t, (struct call){.node = &forward_node, .batch = t->call.batch}, t->tensors);

    if (t->call.node->op == &op_attention)
        return ways_agree(t, t->call) && (!attention_of(&t->call)->causal || is_causal(t));
    attend(state, &forward, false);
    return ways_agree(t, t->call);
}

static int reserve_tensors(struct trial *t)
{
    const struct gpu *gpu = t->backend->gpu;
    struct error unused;

    for (enum role role = Q; role < ROLES && role_tensor(&t->call, role); role++) {
        struct tensor tensor = *role_tensor(&t->call, role);

        t->tensors[role] = t->blocked[role] = tensor;
        TRY(gpu->reserve(tensor_bytes(&tensor), &t->tensors[role].data, &unused));
        if (role_is_result(&t->call, role))
            TRY(gpu->reserve(tensor_bytes(&tensor), &t->blocked[role].data, &unused));
        cuda_fill_noise(state_of(t->backend)->stream, &t->tensors[role], role);
    }

    int64_t bytes = kernel_workspace(cuda_planned_kernel(t->call.node->op), &t->call).bytes;
    return bytes ? gpu->reserve(bytes, &t->call.workspace, &unused) : 0;
}

/* A sample's second half is a document, and so is the second half of what is left, and so on. */
static int draw_documents(struct trial *t, struct arena *arena)
{
    const struct tensor *wanted = attention_positions(&t->call);
    struct error unused;

    if (!wanted->shape)
        return 0;

    int32_t *positions = NEW_ARRAY(arena, int32_t, tensor_count(wanted));
    for (int64_t i = 0, length = tensor_width(wanted); i < tensor_count(wanted); i++) {
        int64_t start = length / 2;

        while (start > i % length)
            start /= 2;
        positions[i] = (int32_t)(i % length - start);
    }
    t->positions = *wanted;
    t->positions.on_host = positions;
    TRY(t->backend->gpu->reserve(tensor_bytes(wanted), &t->positions.data, &unused));
    t->backend->upload(t->backend, t->positions.data, positions, tensor_bytes(wanted));
    return 0;
}

static bool is_new(struct cuda_state *state, const struct call *call)
{
    EACH (seen, state->rehearsed)
        if (seen.node->op == call->node->op && seen.in[Q].dtype == call->in[Q].dtype &&
            attention_of(&seen)->head_size == attention_of(call)->head_size &&
            attention_of(&seen)->causal == attention_of(call)->causal &&
            attention_of(&seen)->window == attention_of(call)->window &&
            attention_of(&seen)->scale == attention_of(call)->scale &&
            attention_of(&seen)->softcap == attention_of(call)->softcap &&
            !attention_mask(&seen)->shape == !attention_mask(call)->shape &&
            attention_of(&seen)->dropout == attention_of(call)->dropout &&
            box_equal(&seen.in[Q].box, &call->in[Q].box) &&
            box_equal(&seen.in[K].box, &call->in[K].box))
            return false;
    PUSH(state->arena, state->rehearsed, *call);
    return true;
}

const char *attention_rehearse(const struct backend *backend, const struct call *call)
{
    static const struct batch_context without_dropout;
    struct cuda_state *state = state_of(backend);
    struct trial t = {.backend = backend, .call = *call};
    struct arena arena = {0};

    if (backend->is_on_trial || !state->fused || call->in[Q].dtype == DTYPE_F32 ||
        tensor_count(&call->in[Q]) == 0 || !is_new(state, call))
        return NULL;
    t.call.batch = &without_dropout;
    t.call.workspace = NULL;
    if (call->node->op->unfused_for(call->node, false)) /* the plan has a note of it */
        return NULL;

    /* Without room for this, the job's own memory will be refused next. */
    bool has_room = reserve_tensors(&t) == 0 && draw_documents(&t, &arena) == 0;
    bool is_sound = !has_room || passes(&t);
    for (enum role role = Q; role < ROLES; role++) {
        backend->gpu->release(t.tensors[role].data);
        backend->gpu->release(t.blocked[role].data);
    }
    backend->gpu->release(t.positions.data);
    backend->gpu->release(t.call.workspace);
    arena_free(&arena);
    if (is_sound && (t.fused || !has_room))
        return NULL;
    if (is_sound) {
        state->warned_of_decline = true;
        return arena_printf(state->arena, "cuDNN does not take %s of %s, which will be slow; %s",
                            call->node->op->name, call->node->layer->path,
                            fused_failure(state->fused));
    }
    fused_close(state->fused);
    state->fused = NULL;
    return arena_printf(state->arena, "cuDNN gives a wrong %s for %s, so it will not be used",
                        call->node->op->name, call->node->layer->path);
}
