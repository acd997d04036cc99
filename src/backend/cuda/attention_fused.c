/* attention_fused.c: gives cuDNN as many samples or heads at a time as the workspace allows.
 *
 * Packed documents are copied into small padded batches, so that they need no other graph. cuDNN's
 * ragged offsets would save the copies, but have no repeatable backward pass on sm_8x and sm_12x.
 */
#include "backend/cuda/attention_graph.h"

/* Each length costs a compilation, so those of a growing text are left out. */
bool fused_suits(const struct call *call)
{
    const struct tensor *q = &call->in[Q];
    struct range keys = call->in[K].box.at[1];
    int64_t positions = tensor_dim(q, 1);
    bool has_usual_length = attention_positions(call)->shape || positions % 64 == 0 ||
                            (positions % 4 == 0 && positions == q->shape->dim[1]);
    bool is_square = q->box.at[1].begin == keys.begin && q->box.at[1].end == keys.end;
    bool suits = tensor_count(q) > 0 && q->dtype != DTYPE_F32 && has_usual_length && is_square &&
                 !call->node->op->unfused_for(call->node, attention_dropout(call) > 0);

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

/* Of an operand's copy in a group's slots. */
static int64_t padded_bytes(const struct heads *h, enum role role)
{
    const struct tensor *t = role_tensor(h->call, role);

    if (!h->group || !t)
        return 0;
    if (role == LOGSUMEXP)
        return floats_bytes(h->samples * h->count * positions_of(h));
    return round_up(h->samples * positions_of(h) * role_width(h, role) * dtype_size(t->dtype), 256);
}

static int64_t pitch_of(const struct heads *h, enum role role)
{
    if (!h->group)
        return role_tensor(h->call, role)->pitch;
    return role == LOGSUMEXP ? positions_of(h) : role_width(h, role);
}

static struct attention_shape shape_of(const struct cuda_state *state, const struct heads *h)
{
    const struct attention_settings *s = attention_of(h->call);
    struct attention_shape shape = {
        .backward = h->backward,
        .causal = s->causal,
        .window = s->window < positions_of(h) ? s->window : 0,
        .atomic_sums = !state->deterministic,
        .dtype = h->call->in[Q].dtype,
        .samples = h->samples,
        .heads = h->count,
        .key_heads = h->count / h->group_size,
        .positions = positions_of(h),
        .head_size = s->head_size,
    };

    for (enum role role = Q; role < ROLES && role_tensor(h->call, role); role++)
        shape.pitches[role] = role == LOGSUMEXP ? 0 : pitch_of(h, role);
    return shape;
}

static enum readiness prepare(const struct cuda_state *state, const struct heads *h, int64_t tiles)
{
    struct attention_shape shape = shape_of(state, h);
    int64_t room_bytes = state->scratch.bytes;

    for (enum role role = Q; role < ROLES; role++)
        room_bytes -= padded_bytes(h, role);
    return tiles > 1 ? tiles_prepare(state, &shape, tiles, room_bytes)
                     : fused_prepare(state, &shape, room_bytes);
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

static void run(const struct cuda_state *state, const struct heads *h, int64_t tiles)
{
    struct attention_shape shape = shape_of(state, h);
    float scale = (float)attention_of(h->call)->scale;
    struct room scratch = state->scratch;
    struct matrix operands[ROLES];

    for (enum role role = Q; role < ROLES; role++)
        operands[role] = operand_of(h, role, &scratch);
    if (h->group)
        unpack_inputs(state->stream, h, operands);
    if (tiles > 1)
        tiles_run(state, &shape, tiles, scale, operands, scratch);
    else
        fused_run(state, &shape, scale, operands, scratch);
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
static enum readiness find_piece(const struct cuda_state *state, const struct heads *all,
                                 int64_t tiles, struct heads *piece)
{
    enum readiness readiness;

    *piece = *all;
    if (tiles > 1 || (!all->group && all->count < tensor_dim(role_tensor(all->call, LOGSUMEXP), 1)))
        piece->samples = 1;
    while ((readiness = prepare(state, piece, tiles)) == FUSED_TOO_LARGE) {
        if (piece->samples > 1)
            piece->samples = next_smaller_divisor(all->samples, piece->samples);
        else if (piece->count > all->group_size)
            piece->count = all->group_size * next_smaller_divisor(all->count / all->group_size,
                                                                  piece->count / all->group_size);
        else
            break;
    }
    return readiness;
}

static bool attend_in_pieces(const struct cuda_state *state, const struct heads *all)
{
    struct attention_shape whole = shape_of(state, all);
    enum readiness readiness;
    struct heads piece;
    int64_t tiles = 1;

    while ((readiness = find_piece(state, all, tiles, &piece)) == FUSED_TOO_LARGE &&
           (tiles = tiles_after(&whole, tiles)) > 0)
        continue;
    if (readiness != FUSED_READY)
        return false;
    for (int64_t sample = 0; has_sample(all, sample); sample += piece.samples)
        for (int64_t head = 0; head < all->count; head += piece.count) {
            piece.first_sample = all->first_sample + sample;
            piece.first = all->first + head;
            run(state, &piece, tiles);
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
