/* attention_fused.c: keeps a compiled cuDNN plan for each shape, and takes as many samples or heads
 * at a time as the workspace allows.
 *
 * Packed documents are copied into small padded batches, so that they need no other graph. cuDNN's
 * ragged offsets would save the copies, but have no repeatable backward pass on sm_8x and sm_12x.
 */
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

const char *fused_always_lacks(const struct call *call)
{
    if (attention_mask(call)->shape)
        return "a mask of keys";
    return attention_of(call)->softcap > 0 ? "a softcap" : NULL;
}

const char *fused_lacks(const struct call *call)
{
    struct range queries = call->in[Q].box.at[1], keys = call->in[K].box.at[1];
    const struct tensor *positions = attention_positions(call);
    int64_t window = attention_of(call)->window;

    if (fused_always_lacks(call))
        return fused_always_lacks(call);
    if (window && window < (positions->on_host ? longest_document(positions) : queries.end))
        return "a window that is shorter than the text";
    if (queries.begin != keys.begin || queries.end != keys.end)
        return "queries and keys of different positions";
    return NULL;
}

/* Each length costs a compilation, so those of a growing text are left out. */
bool fused_suits(const struct call *call)
{
    const struct tensor *q = &call->in[Q];
    int64_t head_size = attention_of(call)->head_size, positions = tensor_dim(q, 1);
    bool has_usual_length = attention_positions(call)->shape || positions % 64 == 0 ||
                            (positions % 4 == 0 && positions == q->shape->dim[1]);
    bool suits = tensor_count(q) > 0 && q->dtype != DTYPE_F32 && head_size % 8 == 0 &&
                 head_size <= 128 && attention_dropout(call) == 0 && has_usual_length &&
                 !fused_lacks(call);

    for (enum role role = Q; role < ROLES; role++) {
        const struct tensor *t = role_tensor(call, role);

        suits &=
            !t || ((uintptr_t)t->data % 16 == 0 && (role == LOGSUMEXP || t->dtype == q->dtype));
    }
    return suits;
}

static int64_t positions_of(const struct heads *h)
{
    return h->group ? h->group->positions : tensor_dim(&h->call->in[Q], 1);
}

/* With a float for each query of each head. */
static int64_t statistic_bytes(const struct heads *h)
{
    return round_up(h->samples * h->count * positions_of(h) * (int64_t)sizeof(float), 256);
}

static int64_t effects_bytes(const struct heads *h)
{
    return h->backward ? statistic_bytes(h) : 0;
}

/* Of an operand's copy in a group's slots. */
static int64_t padded_bytes(const struct heads *h, enum role role)
{
    const struct tensor *t = role_tensor(h->call, role);

    if (!h->group || !t)
        return 0;
    if (role == LOGSUMEXP)
        return statistic_bytes(h);
    return round_up(h->samples * positions_of(h) * role_width(h, role) * dtype_size(t->dtype), 256);
}

static int64_t dq_sums_bytes(const struct cuda_state *state, const struct heads *h)
{
    return state->deterministic ? 0 : effects_bytes(h) * attention_of(h->call)->head_size;
}

static bool fits(const struct cuda_state *state, const struct fusion_graph *graph,
                 const struct heads *h)
{
    int64_t bytes = graph->workspace_bytes + effects_bytes(h) + dq_sums_bytes(state, h);

    for (enum role role = Q; role < ROLES; role++)
        bytes += padded_bytes(h, role);
    return bytes <= state->scratch.bytes;
}

static int64_t pitch_of(const struct heads *h, enum role role)
{
    if (!h->group)
        return role_tensor(h->call, role)->pitch;
    return role == LOGSUMEXP ? positions_of(h) : role_width(h, role);
}

static const struct fusion_graph *graph_for(const struct cuda_state *state, const struct heads *h)
{
    const struct tensor *q = &h->call->in[Q];
    const struct attention_settings *s = attention_of(h->call);
    struct attention_shape shape = {
        .backward = h->backward,
        .causal = s->causal,
        .atomic_sums = !state->deterministic,
        .dtype = q->dtype,
        .samples = h->samples,
        .heads = h->count,
        .key_heads = h->count / h->group_size,
        .positions = positions_of(h),
        .head_size = s->head_size,
    };

    for (enum role role = Q; role < ROLES && role_tensor(h->call, role); role++)
        shape.pitches[role] = role == LOGSUMEXP ? 0 : pitch_of(h, role);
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

/* Where cuDNN is to find it. */
static struct matrix operand_of(const struct heads *h, enum role role, struct room *scratch)
{
    if (!padded_bytes(h, role))
        return role_matrix(h, role);
    return (struct matrix){.data = room_take(scratch, padded_bytes(h, role)),
                           .dtype = role_tensor(h->call, role)->dtype,
                           .stride = pitch_of(h, role)};
}

static void run(const struct cuda_state *state, const struct fusion_graph *graph,
                const struct heads *h)
{
    float scale = (float)attention_of(h->call)->scale, minus_infinity = -INFINITY, one = 1;
    struct room scratch = state->scratch;
    struct matrix operands[ROLES];
    void *data[IDS] = {[ID_SCALE] = &scale, [ID_MINUS_INFINITY] = &minus_infinity, [ID_ONE] = &one};

    data[ID_EFFECTS] = room_take(&scratch, effects_bytes(h));
    data[ID_DQ_SUMS] = room_take(&scratch, dq_sums_bytes(state, h));
    for (enum role role = Q; role < ROLES; role++) {
        operands[role] = operand_of(h, role, &scratch);
        data[ID_OF_ROLE + role] = operands[role].data;
    }
    if (h->group)
        unpack_inputs(state->stream, h, operands);

    const char *failure = cudnn_run(graph, state->fused->handle, data, scratch.memory);
    if (failure)
        cuda_abort("cuDNN's attention gives %s", failure);
    if (h->group)
        pack_results(state->stream, h, operands);
}

static int64_t next_smaller_divisor(int64_t total, int64_t divisor)
{
    do
        divisor--;
    while (total % divisor != 0);
    return divisor;
}

/* A group's last slots may be empty. */
static bool has_sample(const struct heads *h, int64_t sample)
{
    return sample < h->samples && (!h->group || h->group->at[sample].length > 0);
}

/* The pieces are equal, so that one plan serves them all. The graph takes the logsumexps without
 * gaps, so a piece that works in place has either all the call's heads or a single sample. */
static bool attend_in_pieces(const struct cuda_state *state, const struct heads *all)
{
    const struct fusion_graph *graph;
    struct heads piece = *all;

    if (!all->group && all->count < tensor_dim(role_tensor(all->call, LOGSUMEXP), 1))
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
    for (int64_t sample = 0; has_sample(all, sample); sample += piece.samples)
        for (int64_t head = 0; head < all->count; head += piece.count) {
            piece.first_sample = all->first_sample + sample;
            piece.first = all->first + head;
            run(state, graph, &piece);
        }
    return true;
}

bool attend_fused(const struct cuda_state *state, const struct heads *all)
{
    const struct tensor *positions = attention_positions(all->call);

    if (!positions->shape)
        return attend_in_pieces(state, all);

    struct arena arena = {0};
    document_groups groups = group_documents(&arena, positions, role_width(all, Q));
    struct heads grouped = *all;
    bool is_taken = true;
    for (int i = 0; is_taken && i < groups.count; i++) {
        grouped.group = &groups.at[i];
        grouped.samples = groups.at[i].slots;
        is_taken = attend_in_pieces(state, &grouped);
    }
    arena_free(&arena);
    return is_taken;
}
