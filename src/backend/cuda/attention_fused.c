/* attention_fused.c: gives cuDNN as many samples or heads at a time as the workspace allows.
 *
 * Packed documents are copied into small padded batches, so that they need no other graph. cuDNN's
 * ragged offsets would save the copies, but have no repeatable backward pass on sm_8x and sm_12x.
 */
#include "backend/cuda/attention_graph.h"

/* Each length costs a compilation, so those of a growing text are left out. */
static bool has_usual_lengths(const struct call *call)
{
    const struct tensor *q = &call->in[Q], *k = &call->in[K];
    struct range queries = q->box.at[1], keys = k->box.at[1];
    int64_t positions = range_size(queries);

    if (attention_splits_queries(call->node))
        return keys.end == k->shape->dim[1] && (queries.begin | queries.end | keys.end) % 4 == 0;
    return queries.begin == keys.begin && queries.end == keys.end &&
           (attention_positions(call)->shape || positions % 64 == 0 ||
            (positions % 4 == 0 && positions == q->shape->dim[1]));
}

bool fused_suits(const struct call *call)
{
    const struct tensor *q = &call->in[Q];
    bool suits = tensor_count(q) > 0 && q->dtype != DTYPE_F32 && has_usual_lengths(call) &&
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
    int64_t keys = h->group ? h->group->positions : tensor_dim(&h->call->in[K], 1);
    struct attention_shape shape = {
        .backward = h->backward,
        .causal = s->causal,
        .window = s->window < keys ? s->window : 0,
        .atomic_sums = !state->deterministic,
        .dtype = h->call->in[Q].dtype,
        .samples = h->samples,
        .heads = h->count,
        .key_heads = h->count / h->group_size,
        .positions = positions_of(h),
        .keys = keys,
        .head_size = s->head_size,
    };

    for (enum role role = Q; role < ROLES && role_tensor(h->call, role); role++)
        shape.pitches[role] = role == LOGSUMEXP ? 0 : pitch_of(h, role);
    return shape;
}

/* A side of 0 stands for one graph over the whole. */
static struct tiles tiles_of(const struct cuda_state *state, const struct heads *h, int64_t side)
{
    return (struct tiles){
        .whole = shape_of(state, h), .first_query = h->call->in[Q].box.at[1].begin, .side = side};
}

static enum readiness prepare(const struct cuda_state *state, const struct heads *h, int64_t side)
{
    struct tiles tiles = tiles_of(state, h, side);
    int64_t room_bytes = attention_room(state, h->call).bytes;

    for (enum role role = Q; role < ROLES; role++)
        room_bytes -= padded_bytes(h, role);
    return side ? tiles_prepare(state, &tiles, room_bytes)
                : fused_prepare(state, &tiles.whole, room_bytes);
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

static void run(const struct cuda_state *state, const struct heads *h, int64_t side)
{
    struct tiles tiles = tiles_of(state, h, side);
    float scale = (float)attention_of(h->call)->scale;
    struct room scratch = attention_room(state, h->call);
    struct matrix operands[ROLES];

    for (enum role role = Q; role < ROLES; role++)
        operands[role] = operand_of(h, role, &scratch);
    if (h->group)
        unpack_inputs(state->stream, h, operands);
    if (side)
        tiles_run(state, &tiles, scale, operands, scratch);
    else
        fused_run(state, &tiles.whole, scale, operands, scratch);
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
                                 int64_t side, struct heads *piece)
{
    enum readiness readiness;

    *piece = *all;
    if (side || (!all->group && all->count < tensor_dim(role_tensor(all->call, LOGSUMEXP), 1)))
        piece->samples = 1;
    while ((readiness = prepare(state, piece, side)) == FUSED_TOO_LARGE) {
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
    struct tiles tiles = tiles_of(state, all, 0);
    enum readiness readiness;
    struct heads piece;

    if (attention_splits_queries(all->call->node))
        tiles.side = tiles.whole.keys;
    while ((readiness = find_piece(state, all, tiles.side, &piece)) == FUSED_TOO_LARGE &&
           (tiles.side = tiles_smaller_side(&tiles)) > 0)
        continue;
    if (readiness != FUSED_READY)
        return false;
    for (int64_t sample = 0; has_sample(all, sample); sample += piece.samples)
        for (int64_t head = 0; head < all->count; head += piece.count) {
            piece.first_sample = all->first_sample + sample;
            piece.first = all->first + head;
            run(state, &piece, tiles.side);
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
