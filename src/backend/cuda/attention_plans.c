/* attention_plans.c: keeps a compiled cuDNN plan for each shape of attention, and runs it. */
#include <math.h>

#include "backend/cuda/attention_graph.h"

struct known_shape {
    struct attention_shape shape;
    struct fusion_graph graph;
};

struct fused {
    cudnnHandle_t handle;
    struct fusion_graph owner; /* of the target */
    descriptor target;
    LIST(struct known_shape *) known;
};

int fused_open(struct cuda_state *state, struct error *err)
{
    struct fused *fused = NEW(state->arena, struct fused);

    TRY(cudnn_open(state->stream, &fused->handle, err));
    fused->owner.arena = state->arena;
    fused->target = cudnn_target(&fused->owner, fused->handle, NULL);
    if (fused->owner.failed) {
        fused_close(fused);
        return FAIL(err, NOWHERE, "it does not know this GPU");
    }
    state->fused = fused;
    return 0;
}

const char *fused_failure(const struct fused *fused)
{
    const char *words =
        fused->known.count ? fused->known.at[fused->known.count - 1]->graph.failure : "";

    return *words ? words : "apt-train-cuda(7) says what it takes";
}

void fused_close(struct fused *fused)
{
    if (!fused)
        return;
    EACH (known, fused->known)
        cudnn_release(&known->graph);
    cudnn_release(&fused->owner);
    cudnn_close(fused->handle);
}

static struct fusion_graph *graph_for(const struct cuda_state *state,
                                      const struct attention_shape *shape)
{
    EACH (known, state->fused->known)
        if (memcmp(&known->shape, shape, sizeof *shape) == 0)
            return &known->graph;

    struct known_shape *fresh = NEW(state->arena, struct known_shape);
    *fresh = (struct known_shape){*shape, {.arena = state->arena}};
    attention_graph(&fresh->graph, shape, state->fused->target, state->capability);
    PUSH(state->arena, state->fused->known, fresh);
    return &fresh->graph;
}

static int64_t effects_bytes(const struct attention_shape *s)
{
    return s->backward ? floats_bytes(s->samples * s->heads * s->positions) : 0;
}

static int64_t dq_sums_bytes(const struct attention_shape *s)
{
    return s->atomic_sums ? effects_bytes(s) * s->head_size : 0;
}

/* Compiling takes a second, so it waits until the shape is known to fit. */
enum readiness fused_prepare(const struct cuda_state *state, const struct attention_shape *shape,
                             int64_t room_bytes)
{
    struct fusion_graph *graph = graph_for(state, shape);

    room_bytes -= effects_bytes(shape) + dq_sums_bytes(shape);
    if (graph->engines.count && !graph->plan && graph->workspace_bytes <= room_bytes)
        cudnn_compile(graph, state->fused->target);
    if (!graph->engines.count)
        return FUSED_DECLINED;
    return graph->workspace_bytes <= room_bytes ? FUSED_READY : FUSED_TOO_LARGE;
}

void fused_run(const struct cuda_state *state, const struct attention_shape *shape, float scale,
               const struct matrix operands[ROLES], struct room room)
{
    float minus_infinity = -INFINITY, one = 1, window = (float)shape->window;
    void *data[IDS] = {[ID_SCALE] = &scale,
                       [ID_MINUS_INFINITY] = &minus_infinity,
                       [ID_ONE] = &one,
                       [ID_WINDOW] = &window};

    data[ID_EFFECTS] = room_take(&room, effects_bytes(shape));
    data[ID_DQ_SUMS] = room_take(&room, dq_sums_bytes(shape));
    for (enum role role = Q; role < ROLES; role++)
        data[ID_OF_ROLE + role] = operands[role].data;

    const char *failure =
        cudnn_run(graph_for(state, shape), state->fused->handle, data, room.memory);
    if (failure)
        cuda_abort("cuDNN's attention gives %s", failure);
}
