/* attention_tiles.c: attention as tiles of queries by keys, each of which is a graph that cuDNN
 * has.
 *
 * That serves a range of queries, as cp gives a rank. It also serves a long backward pass, where
 * cuDNN's repeatable way keeps all the scores' gradients, which outgrow any workspace. Forward,
 * tiles' results are merged by their logsumexps. Backward, given each query's result and logsumexp,
 * their gradients add up. With a side of 4, queries 6 to 11 have these plain and causal tiles:
 *
 *     keys            0-3    4-5    6-9     10-11
 *     queries 6-9     plain  plain  causal
 *     queries 10-11   plain  plain  plain   causal
 *
 * cuDNN has no graph for a tile that a window's edge crosses. So under a window, tiles are squares
 * on the diagonal that overlap by its length, and the queries that a tile repeats are given
 * logsumexps so large that they add nothing. With a window of 2 and a side of 6, those are
 * positions 0-5, 4-9 and 8-11.
 */
#include "backend/carving.h"
#include "backend/cuda/attention_graph.h"
#include "cost/unfused.h"

static const struct matrix ABSENT;

/* In the scratch room, by role. */
struct buffers {
    struct matrix parts[ROLES]; /* one tile's logsumexps and results */
    struct matrix sums[ROLES];  /* fp32: y or dq of one row of tiles; all of dk and dv */
    int64_t bytes;
};

struct tile {
    struct range queries, keys; /* local */
    bool ends_row;
    struct attention_shape shape;
};

static int64_t width_of(const struct attention_shape *s, enum role role)
{
    return (role_is_of_keys(role) ? s->key_heads : s->heads) * s->head_size;
}

static bool is_summed(const struct attention_shape *s, enum role role)
{
    return s->backward ? role >= DQ : role == Y;
}

/* Those that any query sees. */
static int64_t keys_in_use(const struct tiles *t)
{
    return t->whole.causal ? t->first_query + t->whole.positions : t->whole.keys;
}

/* `memory` may be NULL, for the size alone. */
static struct buffers lay_out(const struct tiles *t, char *memory)
{
    const struct attention_shape *s = &t->whole;
    int64_t queries = MIN(t->side, s->positions), keys = keys_in_use(t);
    struct carving from = {.memory = memory};
    struct buffers b = {0};

    b.parts[LOGSUMEXP] = carve_matrix(&from, s->heads, queries, DTYPE_F32);
    for (enum role role = Q; role < ROLES; role++) {
        int64_t rows = role_is_of_keys(role) ? keys : queries, width = width_of(s, role);

        if (!is_summed(s, role))
            continue;
        b.parts[role] = carve_matrix(&from, MIN(rows, t->side), width, (enum dtype)s->dtype);
        b.sums[role] = carve_matrix(&from, rows, width, DTYPE_F32);
    }
    b.bytes = from.bytes;
    return b;
}

static int64_t overlap_of(const struct tiles *t)
{
    return tile_overlap(t->whole.window);
}

static bool move_along_diagonal(const struct tiles *t, struct tile *tile)
{
    int64_t done = tile->queries.end, begin = done ? done - overlap_of(t) : 0;

    tile->queries = tile->keys = (struct range){begin, MIN(begin + t->side, t->whole.positions)};
    tile->ends_row = true;
    return done < t->whole.positions;
}

/* And then to the next row. */
static bool move_along_row(const struct tiles *t, struct tile *tile)
{
    const struct attention_shape *s = &t->whole;

    if (tile->ends_row || tile->queries.end == 0) {
        tile->queries =
            (struct range){tile->queries.end, MIN(tile->queries.end + t->side, s->positions)};
        tile->keys.end = 0;
    }

    int64_t key = tile->keys.end,
            row_end = s->causal ? t->first_query + tile->queries.end : s->keys;
    int64_t limit = s->causal && key < t->first_query ? t->first_query : row_end;

    tile->keys = (struct range){key, MIN(key + t->side, limit)};
    tile->ends_row = tile->keys.end == row_end;
    return range_size(tile->queries) > 0;
}

/* A zeroed tile comes before the first. */
static bool next_tile(const struct tiles *t, struct tile *tile)
{
    const struct attention_shape *s = &t->whole;

    if (!(s->window ? move_along_diagonal : move_along_row)(t, tile))
        return false;
    tile->shape = *s;
    tile->shape.causal = s->causal && tile->ends_row;
    tile->shape.positions = range_size(tile->queries);
    tile->shape.keys = range_size(tile->keys);
    for (enum role role = Q; role < ROLES; role++)
        if (is_summed(s, role))
            tile->shape.pitches[role] = width_of(s, role);
    return true;
}

int64_t tiles_smaller_side(const struct tiles *t)
{
    if (t->whole.window && !t->whole.backward) /* it would gain no room by overlapping */
        return 0;
    return smaller_tile_side(t->side ? t->side : t->whole.positions, t->whole.window);
}

enum readiness tiles_prepare(const struct cuda_state *state, const struct tiles *t,
                             int64_t room_bytes)
{
    struct attention_shape ready = {0};

    room_bytes -= lay_out(t, NULL).bytes;
    if (room_bytes < 0)
        return FUSED_TOO_LARGE;
    for (struct tile tile = {0}; next_tile(t, &tile); ready = tile.shape) {
        enum readiness readiness = memcmp(&tile.shape, &ready, sizeof ready) == 0
                                       ? FUSED_READY
                                       : fused_prepare(state, &tile.shape, room_bytes);

        if (readiness != FUSED_READY)
            return readiness;
    }
    return FUSED_READY;
}

/* A row's last tile sends the sum to the result. */
static void merge_result(cudaStream_t stream, const struct tile *tile, const struct buffers *b,
                         const struct matrix operands[ROLES])
{
    merge_attention(stream,
                    &(struct attention_merge){
                        .queries = tile->shape.positions,
                        .heads = tile->shape.heads,
                        .head_size = tile->shape.head_size,
                        .part = b->parts[Y],
                        .part_logsumexp = b->parts[LOGSUMEXP],
                        .earlier = tile->keys.begin > 0 ? b->sums[Y] : ABSENT,
                        .logsumexp = matrix_from(operands[LOGSUMEXP], 0, tile->queries.begin),
                        .merged = tile->ends_row ? matrix_from(operands[Y], tile->queries.begin, 0)
                                                 : b->sums[Y],
                    });
}

/* Likewise, and the last row does so for the keys. */
static void add_gradients(cudaStream_t stream, const struct tiles *t, const struct tile *tile,
                          const struct buffers *b, const struct matrix operands[ROLES])
{
    bool opens_keys = tile->queries.begin == 0 || tile->shape.causal;
    bool in_last_row = tile->queries.end == t->whole.positions;

    cuda_add_matrices(stream, tile->shape.positions, width_of(&t->whole, DQ),
                      tile->ends_row ? matrix_from(operands[DQ], tile->queries.begin, 0)
                                     : b->sums[DQ],
                      b->parts[DQ], tile->keys.begin > 0 ? b->sums[DQ] : ABSENT, ABSENT);
    for (enum role role = DK; role <= DV; role++) {
        struct matrix sum = matrix_from(b->sums[role], tile->keys.begin, 0);

        cuda_add_matrices(stream, tile->shape.keys, width_of(&t->whole, role),
                          in_last_row ? matrix_from(operands[role], tile->keys.begin, 0) : sum,
                          b->parts[role], opens_keys ? ABSENT : sum, ABSENT);
    }
}

static void run_tile(const struct cuda_state *state, const struct tile *tile, float scale,
                     const struct buffers *b, const struct matrix operands[ROLES], struct room room)
{
    struct matrix own[ROLES] = {0};

    for (enum role role = Q; role < ROLES && operands[role].data; role++)
        own[role] =
            b->parts[role].data
                ? b->parts[role]
                : matrix_from(operands[role],
                              (role_is_of_keys(role) ? tile->keys : tile->queries).begin, 0);
    fused_run(state, &tile->shape, scale, own, room);
}

/* Of the tile's queries but the first `repeated`, whose places get about 8e37. */
static void fetch_logsumexps(cudaStream_t stream, const struct tile *tile, int64_t repeated,
                             struct matrix to, struct matrix all)
{
    if (repeated)
        CUDA(cudaMemsetAsync(to.data, 0x7e, (size_t)(tile->shape.heads * to.stride) * sizeof(float),
                             stream));
    cuda_add_matrices(stream, tile->shape.heads, tile->shape.positions - repeated,
                      matrix_from(to, 0, repeated),
                      matrix_from(all, 0, tile->queries.begin + repeated), ABSENT, ABSENT);
}

static int64_t repeated_queries(const struct tiles *t, const struct tile *tile)
{
    return tile->queries.begin > 0 ? overlap_of(t) : 0;
}

/* Under a window. The repeated queries' keys already have a sum, and the others get their first. */
static void add_overlapping(cudaStream_t stream, const struct tiles *t, const struct tile *tile,
                            const struct buffers *b, const struct matrix operands[ROLES])
{
    int64_t repeated = repeated_queries(t, tile), fresh = tile->shape.positions - repeated;
    int64_t begin = tile->queries.begin;

    cuda_add_matrices(stream, fresh, width_of(&t->whole, DQ),
                      matrix_from(operands[DQ], begin + repeated, 0),
                      matrix_from(b->parts[DQ], repeated, 0), ABSENT, ABSENT);
    for (enum role role = DK; role <= DV; role++) {
        struct matrix sum = matrix_from(b->sums[role], begin, 0);
        int64_t width = width_of(&t->whole, role);

        cuda_add_matrices(stream, repeated, width, sum, b->parts[role], sum, ABSENT);
        cuda_add_matrices(stream, fresh, width, matrix_from(sum, repeated, 0),
                          matrix_from(b->parts[role], repeated, 0), ABSENT, ABSENT);
        if (tile->keys.end == t->whole.keys)
            cuda_add_matrices(stream, t->whole.keys, width, operands[role], b->sums[role], ABSENT,
                              ABSENT);
    }
}

void tiles_run(const struct cuda_state *state, const struct tiles *t, float scale,
               const struct matrix operands[ROLES], struct room room)
{
    const struct attention_shape *s = &t->whole;
    struct buffers b = lay_out(t, room.memory);
    int64_t unseen = s->keys - keys_in_use(t);

    assert(s->samples == 1 && (!s->window || (s->backward && t->first_query == 0)));
    room_take(&room, b.bytes);
    for (struct tile tile = {0}; next_tile(t, &tile);) {
        b.parts[LOGSUMEXP].stride = tile.shape.positions; /* the graph takes them without gaps */
        if (s->backward && (s->window || tile.keys.begin == 0))
            fetch_logsumexps(state->stream, &tile, repeated_queries(t, &tile), b.parts[LOGSUMEXP],
                             operands[LOGSUMEXP]);
        run_tile(state, &tile, scale, &b, operands, room);
        if (s->backward)
            (s->window ? add_overlapping : add_gradients)(state->stream, t, &tile, &b, operands);
        else
            merge_result(state->stream, &tile, &b, operands);
    }
    for (enum role role = DK; s->backward && unseen > 0 && role <= DV; role++)
        cuda_add_matrices(state->stream, unseen, width_of(s, role),
                          matrix_from(operands[role], keys_in_use(t), 0), ABSENT, ABSENT, ABSENT);
}
