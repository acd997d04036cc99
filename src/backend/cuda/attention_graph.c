/* attention_graph.c: cuDNN knows these graphs by their exact form, so steps that look needless,
 * such as a product with one, must stay. */
#include "backend/cuda/attention_graph.h"

static struct term in_memory(const struct attention_shape *s, enum role role)
{
    int64_t heads = role_is_of_keys(role) ? s->key_heads : s->heads;
    int64_t rows = role_is_of_keys(role) ? s->keys : s->positions;
    int64_t pitch = s->pitches[role] ? s->pitches[role] : heads * s->head_size;
    struct term t = {.type = s->dtype == DTYPE_BF16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_HALF,
                     .id = 0,
                     .dims = {s->samples, heads, rows, s->head_size},
                     .strides = {rows * pitch, s->head_size, pitch, 1}};

    if (role == LOGSUMEXP)
        t = term_virtual(CUDNN_DATA_FLOAT, (int64_t[]){s->samples, s->heads, s->positions, 1});
    t.id = ID_OF_ROLE + role;
    return t;
}

static struct term scalar(struct fusion_graph *g, int64_t id)
{
    return term_make(g, (struct term){.type = CUDNN_DATA_FLOAT,
                                      .id = id,
                                      .dims = {1, 1, 1, 1},
                                      .strides = {1, 1, 1, 1},
                                      .by_value = true});
}

static struct term like(struct term t, cudnnDataType_t type)
{
    return term_virtual(type, t.dims);
}

static struct term floats_like(struct term t)
{
    return like(t, CUDNN_DATA_FLOAT);
}

static struct term per_row(struct term t)
{
    t.dims[RANK - 1] = 1;
    return floats_like(t);
}

#define INTO(out, mode, ...) \
    cudnn_pointwise(g, CUDNN_POINTWISE_##mode, (const struct term[3]){__VA_ARGS__}, 0, out)

static struct term apply(struct fusion_graph *g, cudnnPointwiseMode_t mode, struct term a,
                         struct term b)
{
    return cudnn_pointwise(g, mode, (const struct term[3]){a, b}, 0, floats_like(a));
}

static const struct term NONE;

/* a b, where b's columns are the keys. */
static struct term by_keys(struct fusion_graph *g, struct term a, struct term b)
{
    return cudnn_product(
        g, a, b,
        term_virtual(CUDNN_DATA_FLOAT, (int64_t[]){a.dims[0], a.dims[1], a.dims[2], b.dims[3]}));
}

/* Each score's query, on axis 2, or its key, on axis 3. */
static struct term index_of(struct fusion_graph *g, struct term scores, int64_t axis)
{
    return cudnn_pointwise(g, CUDNN_POINTWISE_GEN_INDEX, (const struct term[3]){scores}, axis,
                           like(scores, CUDNN_DATA_INT32));
}

static struct term masked(struct fusion_graph *g, const struct attention_shape *s,
                          struct term scores)
{
    if (!s->causal)
        return scores;

    struct term hidden = scalar(g, ID_MINUS_INFINITY), query = index_of(g, scores, 2);
    struct term is_seen =
        INTO(like(scores, CUDNN_DATA_BOOLEAN), CMP_GE, query, index_of(g, scores, 3));
    scores = INTO(floats_like(scores), BINARY_SELECT, scores, hidden, is_seen);
    if (!s->window)
        return scores;

    query = index_of(g, scores, 2);

    struct term key = index_of(g, scores, 3);
    struct term reach = apply(g, CUDNN_POINTWISE_ADD, key, scalar(g, ID_WINDOW));
    is_seen = INTO(like(scores, CUDNN_DATA_BOOLEAN), CMP_GT, reach, query);
    return INTO(floats_like(scores), BINARY_SELECT, scores, hidden, is_seen);
}

static void forward(struct fusion_graph *g, const struct attention_shape *s)
{
    struct term q = term_make(g, in_memory(s, Q)), v = term_make(g, in_memory(s, V));
    struct term dots = by_keys(g, q, term_make(g, term_transposed(in_memory(s, K))));
    struct term scores = masked(g, s, apply(g, CUDNN_POINTWISE_MUL, dots, scalar(g, ID_SCALE)));
    struct term largest = cudnn_reduce(g, CUDNN_REDUCE_TENSOR_MAX, scores, per_row(scores));
    struct term powers =
        apply(g, CUDNN_POINTWISE_EXP, apply(g, CUDNN_POINTWISE_SUB, scores, largest), NONE);
    struct term sums = cudnn_reduce(g, CUDNN_REDUCE_TENSOR_ADD, powers, per_row(scores));

    INTO(in_memory(s, LOGSUMEXP), ADD, largest, apply(g, CUDNN_POINTWISE_LOG, sums, NONE));
    cudnn_product(g, INTO(like(scores, q.type), DIV, powers, sums), v, in_memory(s, Y));
}

/* out = weights^T rows, summed over the query heads that share a key head. */
static void sum_over_queries(struct fusion_graph *g, struct term weights, struct term rows,
                             struct term out)
{
    struct term by_key = cudnn_reshape(g, weights, term_transposed(like(weights, rows.type)));
    const int64_t for_each_head[] = {rows.dims[0], rows.dims[1], out.dims[2], out.dims[3]};

    if (out.dims[1] == rows.dims[1])
        cudnn_product(g, by_key, rows, out);
    else
        cudnn_reduce(g, CUDNN_REDUCE_TENSOR_ADD,
                     cudnn_product(g, by_key, rows, term_virtual(rows.type, for_each_head)), out);
}

static void backward(struct fusion_graph *g, const struct attention_shape *s)
{
    struct term q = term_make(g, in_memory(s, Q)), dy = term_make(g, in_memory(s, DY));
    struct term keys = term_make(g, term_transposed(in_memory(s, K)));
    struct term values = term_make(g, term_transposed(in_memory(s, V)));
    struct term scale = scalar(g, ID_SCALE), effects = per_row(dy);

    struct term products = apply(g, CUDNN_POINTWISE_MUL, dy, term_make(g, in_memory(s, Y)));
    struct term sums = cudnn_reduce(g, CUDNN_REDUCE_TENSOR_ADD, products, effects);
    effects.id = ID_EFFECTS;
    effects = INTO(effects, MUL, sums, scalar(g, ID_ONE));

    struct term scores = apply(g, CUDNN_POINTWISE_MUL, by_keys(g, q, keys), scale);
    scores = apply(g, CUDNN_POINTWISE_SUB, scores, term_make(g, in_memory(s, LOGSUMEXP)));

    struct term weights = apply(g, CUDNN_POINTWISE_EXP, masked(g, s, scores), NONE);
    sum_over_queries(g, weights, dy, in_memory(s, DV));

    struct term dscores = apply(g, CUDNN_POINTWISE_SUB, by_keys(g, dy, values), effects);
    dscores = apply(g, CUDNN_POINTWISE_MUL, apply(g, CUDNN_POINTWISE_MUL, dscores, weights), scale);
    sum_over_queries(g, dscores, q, in_memory(s, DK));

    struct term k = term_transposed(keys);
    k.id = 0;
    k = cudnn_reshape(g, keys, k);
    if (!s->atomic_sums) { /* cuDNN then keeps all of dscores in its workspace */
        cudnn_product(g, dscores, k, in_memory(s, DQ));
        return;
    }

    struct term dq_sums = floats_like(q);
    dq_sums.id = ID_DQ_SUMS;
    INTO(in_memory(s, DQ), IDENTITY, cudnn_product(g, dscores, k, dq_sums));
}

/* The one that NVIDIA's front end names. Its knobs were changed in 9.23. */
static struct engine repeatable_on_blackwell(int capability)
{
    int64_t index = capability > 103 ? 17 : 5;

    if (cudnn_version() < 92300)
        return (struct engine){
            .index = index,
            .knob_count = 2,
            .knobs = {{CUDNN_KNOB_TYPE_KERNEL_CFG, 31}, {CUDNN_KNOB_TYPE_STAGES, 2}}};
    return (struct engine){.index = index,
                           .knob_count = 6,
                           .knobs = {{CUDNN_KNOB_TYPE_TILE_M, 3},
                                     {CUDNN_KNOB_TYPE_TILE_N, 2},
                                     {CUDNN_KNOB_TYPE_KERNEL_CFG, 2},
                                     {CUDNN_KNOB_TYPE_STREAM_K, 0},
                                     {CUDNN_KNOB_TYPE_TILE_CGA_M, 0},
                                     {CUDNN_KNOB_TYPE_STAGES, 2}}};
}

void attention_graph(struct fusion_graph *graph, const struct attention_shape *shape,
                     descriptor target, int capability)
{
    (shape->backward ? backward : forward)(graph, shape);
    if (!shape->backward || shape->atomic_sums || capability / 10 != 10) {
        cudnn_choose(graph, target, !shape->atomic_sums);
    } else if (cudnn_version() >= 91800) { /* its heuristic would suggest the A100's engine */
        struct engine engine = repeatable_on_blackwell(capability);

        cudnn_insist(graph, target, &engine);
    }
}
