/* attention_tiles.c: the backward pass over a long sequence, as square tiles of queries by keys.
 *
 * cuDNN's repeatable pass keeps all the scores' gradients, which outgrow any workspace. Given each
 * query's result and logsumexp, though, tiles are independent, and their gradients add up. Under a
 * causal mask those on the diagonal are causal, those below it plain, and the rest empty. */
#include "backend/cuda/attention_graph.h"

static const struct matrix ABSENT;

/* In the scratch room, by role. */
struct tiling {
    struct attention_shape tile;
    struct matrix parts[ROLES]; /* one tile's logsumexps and gradients */
    struct matrix sums[ROLES];  /* fp32: dq of one row of tiles; all of dk and dv */
    int64_t bytes;
};

static struct matrix reserve(struct tiling *t, char *memory, int64_t rows, int64_t width,
                             enum dtype dtype)
{
    struct matrix m = {.data = memory ? memory + t->bytes : NULL, .dtype = dtype, .stride = width};

    t->bytes += round_up(rows * width * dtype_size(dtype), 256);
    return m;
}

/* `memory` may be NULL, for the size alone. */
static struct tiling lay_out(const struct attention_shape *whole, int64_t tiles, char *memory)
{
    int64_t side = whole->positions / tiles;
    struct tiling t = {.tile = *whole};

    t.tile.positions = side;
    t.parts[LOGSUMEXP] = reserve(&t, memory, whole->heads, side, DTYPE_F32);
    for (enum role role = DQ; role <= DV; role++) {
        int64_t width = (role == DQ ? whole->heads : whole->key_heads) * whole->head_size;

        t.tile.pitches[role] = width;
        t.parts[role] = reserve(&t, memory, side, width, (enum dtype)whole->dtype);
        t.sums[role] = reserve(&t, memory, role == DQ ? side : whole->positions, width, DTYPE_F32);
    }
    return t;
}

int64_t tiles_after(const struct attention_shape *whole, int64_t tiles)
{
    enum { LEAST_SIDE = 64, SIDE_STEP = 4 };

    if (!whole->backward || whole->window)
        return 0;
    while (whole->positions / ++tiles >= LEAST_SIDE)
        if (whole->positions % (tiles * SIDE_STEP) == 0)
            return tiles;
    return 0;
}

enum readiness tiles_prepare(const struct cuda_state *state, const struct attention_shape *whole,
                             int64_t tiles, int64_t room_bytes)
{
    struct tiling t = lay_out(whole, tiles, NULL);
    enum readiness on_diagonal = fused_prepare(state, &t.tile, room_bytes - t.bytes);

    t.tile.causal = false;
    return on_diagonal == FUSED_READY ? fused_prepare(state, &t.tile, room_bytes - t.bytes)
                                      : on_diagonal;
}

/* Adds a tile's gradient to those before it; after the last, the sum goes to `result`. */
static void add_part(cudaStream_t stream, const struct tiling *t, enum role role, struct matrix sum,
                     struct matrix result, bool is_first, bool is_last)
{
    cuda_add_matrices(stream, t->tile.positions, sum.stride, is_last ? result : sum, t->parts[role],
                      is_first ? ABSENT : sum, ABSENT);
}

void tiles_run(const struct cuda_state *state, const struct attention_shape *whole, int64_t tiles,
               float scale, const struct matrix operands[ROLES], struct room room)
{
    struct tiling t = lay_out(whole, tiles, room.memory);
    int64_t side = t.tile.positions, last = whole->positions - side;

    assert(whole->samples == 1);
    room_take(&room, t.bytes);
    for (int64_t query = 0; query <= last; query += side) {
        int64_t last_key = whole->causal ? query : last;

        cuda_add_matrices(state->stream, whole->heads, side, t.parts[LOGSUMEXP],
                          matrix_from(operands[LOGSUMEXP], 0, query), ABSENT, ABSENT);
        for (int64_t key = 0; key <= last_key; key += side) {
            struct matrix own[ROLES];

            for (enum role role = Q; role < ROLES; role++)
                own[role] =
                    t.parts[role].data
                        ? t.parts[role]
                        : matrix_from(operands[role], role_is_of_keys(role) ? key : query, 0);
            t.tile.causal = whole->causal && key == query;
            fused_run(state, &t.tile, scale, own, room);
            add_part(state->stream, &t, DQ, t.sums[DQ], matrix_from(operands[DQ], query, 0),
                     key == 0, key == last_key);
            for (enum role role = DK; role <= DV; role++)
                add_part(state->stream, &t, role, matrix_from(t.sums[role], key, 0),
                         matrix_from(operands[role], key, 0), query == (whole->causal ? key : 0),
                         query == last);
        }
    }
}
