/* attention_fused.c: keeps a compiled cuDNN plan for each shape, and takes as many samples or heads
 * at a time as the workspace allows. */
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
    return fused->known.count ? fused->known.at[fused->known.count - 1]->graph.failure : "";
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

const char *fused_lacks(const struct call *call)
{
    struct range queries = call->in[Q].box.at[1], keys = call->in[K].box.at[1];
    int64_t window = attention_of(call)->window;

    if (attention_positions(call)->shape)
        return "data.document_mask";
    if (window && window < queries.end)
        return "a window";
    if (queries.begin != keys.begin || queries.end != keys.end)
        return "queries and keys of different positions";
    return NULL;
}

/* Each length costs a compilation, so those of a growing text are left out. */
static bool suits_cudnn(const struct call *call)
{
    const struct tensor *q = &call->in[Q];
    int64_t head_size = attention_of(call)->head_size, positions = tensor_dim(q, 1);
    bool suits = q->dtype != DTYPE_F32 && head_size % 8 == 0 && head_size <= 128 &&
                 attention_dropout(call) == 0 && !fused_lacks(call) &&
                 (positions % 64 == 0 || (positions % 4 == 0 && positions == q->shape->dim[1]));

    for (enum role role = Q; role < ROLES; role++) {
        const struct tensor *t = role_tensor(call, role);

        suits &=
            !t || ((uintptr_t)t->data % 16 == 0 && (role == LOGSUMEXP || t->dtype == q->dtype));
    }
    return suits;
}

static int64_t effects_bytes(const struct heads *h)
{
    int64_t rows = h->samples * h->count * tensor_dim(&h->call->in[Q], 1);

    return h->backward ? round_up(rows * (int64_t)sizeof(float), 256) : 0;
}

static int64_t dq_sums_bytes(const struct cuda_state *state, const struct heads *h)
{
    return state->deterministic ? 0 : effects_bytes(h) * attention_of(h->call)->head_size;
}

static bool fits(const struct cuda_state *state, const struct fusion_graph *graph,
                 const struct heads *h)
{
    return graph->workspace_bytes + effects_bytes(h) + dq_sums_bytes(state, h) <=
           state->scratch.bytes;
}

static const struct fusion_graph *graph_for(const struct cuda_state *state, const struct heads *h)
{
    const struct tensor *q = &h->call->in[Q];
    const struct attention_settings *s = attention_of(h->call);
    const struct attention_shape shape = {.backward = h->backward,
                                          .causal = s->causal,
                                          .atomic_sums = !state->deterministic,
                                          .dtype = q->dtype,
                                          .samples = h->samples,
                                          .heads = h->count,
                                          .key_heads = h->count / h->group_size,
                                          .positions = tensor_dim(q, 1),
                                          .head_size = s->head_size,
                                          .query_pitch = q->pitch,
                                          .key_pitch = h->call->in[K].pitch};

    EACH (known, state->fused->known)
        if (memcmp(&known->shape, &shape, sizeof shape) == 0)
            return &known->graph;

    struct known_shape *fresh = NEW(state->arena, struct known_shape);
    *fresh = (struct known_shape){shape, {.arena = state->arena}};
    attention_graph(&fresh->graph, &shape);
    cudnn_choose(&fresh->graph, state->fused->target, state->deterministic);
    if (fresh->graph.engines.count && fits(state, &fresh->graph, h))
        cudnn_compile(&fresh->graph, state->fused->target);
    PUSH(state->arena, state->fused->known, fresh);
    return &fresh->graph;
}

static void run(const struct cuda_state *state, const struct fusion_graph *graph,
                const struct heads *h)
{
    float scale = (float)(1 / sqrt((double)attention_of(h->call)->head_size)),
          minus_infinity = -INFINITY, one = 1;
    struct room scratch = state->scratch;
    void *data[IDS] = {[ID_SCALE] = &scale, [ID_MINUS_INFINITY] = &minus_infinity, [ID_ONE] = &one};

    data[ID_EFFECTS] = room_take(&scratch, effects_bytes(h));
    data[ID_DQ_SUMS] = room_take(&scratch, dq_sums_bytes(state, h));
    for (enum role role = Q; role < ROLES; role++)
        data[ID_OF_ROLE + role] = role_matrix(h, role).data;

    const char *failure = cudnn_run(graph, state->fused->handle, data, scratch.memory);
    if (failure)
        cuda_abort("cuDNN's attention gives %s", failure);
}

static int64_t next_smaller_divisor(int64_t total, int64_t divisor)
{
    do
        divisor--;
    while (total % divisor != 0);
    return divisor;
}

/* The pieces are equal, so that one plan serves them all. The graph takes the logsumexps as packed,
 * so a piece has either all the call's heads or a single sample. */
bool attend_fused(const struct cuda_state *state, const struct heads *all)
{
    const struct fusion_graph *graph;
    struct heads piece = *all;

    if (!suits_cudnn(all->call))
        return false;
    if (all->count < tensor_dim(role_tensor(all->call, LOGSUMEXP), 1))
        piece.samples = 1;
    while ((graph = graph_for(state, &piece))->engines.count && !fits(state, graph, &piece)) {
        if (piece.samples > 1)
            piece.samples = next_smaller_divisor(all->samples, piece.samples);
        else if (piece.count > piece.group_size)
            piece.count = piece.group_size * next_smaller_divisor(all->count / all->group_size,
                                                                  piece.count / piece.group_size);
        else
            return false;
    }
    if (!graph->plan)
        return false;
    for (int64_t sample = 0; sample < all->samples; sample += piece.samples)
        for (int64_t head = 0; head < all->count; head += piece.count) {
            piece.first_sample = all->first_sample + sample;
            piece.first = all->first + head;
            run(state, graph, &piece);
        }
    return true;
}
