/* attention.c: for each sample and head, y = dropout(softmax(softcap(scale q k^T))) v.
 * The second output is each row's logsumexp, from which the backward kernel rebuilds the scores.
 * Each group of query heads reads one key head. Each query sees one range of keys, which
 * backend/attention.h works out from the settings and from the positions, if those are given. A
 * mask may hide any keys of that range. A query that is left with none has a y and a logsumexp of
 * 0. */
#include "ops/attention.h"

#include <math.h>

#include "ops/builder.h"

/* The inputs. The gradient has the first three, in and out, and the others a few places later. */
enum { Q, K, V, POSITIONS, ORIGINS, MASK };
enum { GRADIENT_SHIFT = 3 };

static const char INPUTS[] = "q, k and v, and perhaps a mask of the keys";

/* Label h counts query heads, so key ranges overlap where a group is cut between ranks. */
static struct grain head_grain(const struct node *node, int operand)
{
    const struct attention_settings *s = SETTINGS(node, attention);
    int place = operand < node->ninputs ? operand : operand - node->ninputs;

    if (node_operand(node, operand)->is_statistic)
        return (struct grain){.size = 1, .share = 1};
    return (struct grain){.size = s->head_size,
                          .share = place == K || place == V ? s->group_size : 1};
}

static bool is_causal(const struct node *node)
{
    return SETTINGS(node, attention)->causal;
}

static bool drops(const struct node *node)
{
    return SETTINGS(node, attention)->dropout > 0;
}

/* The most that one query sees. */
static double keys(const struct node *node, const struct box *operands)
{
    int64_t all = range_size(operands[K].at[1]), window = SETTINGS(node, attention)->window;

    return (double)(window ? MIN(window, all) : all);
}

/* The scores that the queries before `end` see, of that many keys: a triangle if causal, less the
 * corner that a window hides. Documents hide more, but their lengths are not known. */
static double scores_before(const struct node *node, int64_t end, int64_t all_keys)
{
    int64_t window = SETTINGS(node, attention)->window;
    double most = (double)(window ? MIN(window, end) : end);

    return is_causal(node) ? most * ((double)end - most / 2) : (double)end * (double)all_keys;
}

static double work_before(const struct node *node, int64_t position)
{
    return scores_before(node, position, node->in[K]->shape.dim[1]);
}

/* Two products forward and five backward. */
static double flops(const struct node *node, const struct box *operands)
{
    const struct range *q = operands[Q].at;
    int64_t all_keys = range_size(operands[K].at[1]);
    double products = node->op == &op_attention ? 2 : 5;
    double scores =
        scores_before(node, q[1].end, all_keys) - scores_before(node, q[1].begin, all_keys);

    return 2 * products * scores * (double)(range_size(q[0]) * range_size(q[2]));
}

bool attention_splits_queries(const struct node *node)
{
    for (int axis = 0; axis < MAX_AXES; axis++)
        if (node->rule[axis].label == op_attention.queries_label)
            return true;
    return false;
}

/* What cuDNN's kernels lack. Their dropout would draw other masks than ours. */
static const char *unfused_for(const struct node *node, bool with_dropout)
{
    const struct attention_settings *s = SETTINGS(node, attention);
    struct value *const *shaping = node->in + (node->op == &op_attention ? 0 : GRADIENT_SHIFT);
    int64_t queries = node->in[Q]->shape.dim[1], all_keys = node->in[K]->shape.dim[1];

    if (shaping[MASK])
        return "a mask of keys";
    if (s->softcap > 0)
        return "a softcap";
    if (s->head_size % 8 != 0 || (s->head_size > 128 && s->head_size != 256))
        return "a head size other than 256 or a multiple of 8 up to 128";
    if (attention_splits_queries(node) &&
        (shaping[POSITIONS] || (s->window && s->window < all_keys)))
        return "documents or a window, where cp does not divide the heads";
    if (with_dropout && drops(node))
        return "dropout";
    if (queries != all_keys && !attention_splits_queries(node))
        return "keys of another length than the queries";
    return (queries | all_keys) % 4 != 0 && !shaping[POSITIONS] /* documents are padded */
               ? "a length that is no multiple of 4"
               : NULL;
}

/* A score is written and read in fp32, and its weight in 16 bits. The backward pass does both
 * twice, and reads one again. */
static double unfused_bytes(const struct node *node)
{
    double head_size = (double)SETTINGS(node, attention)->head_size;

    return node->op == &op_attention ? 12 / (4 * head_size) : 26 / (10 * head_size);
}

/* The product that rebuilds the scores. */
static double repeated_share(const struct node *node)
{
    (void)node;
    return 0.2;
}

/* q, k, v, y, logsumexp, dy, positions, origins, mask > dq, dk, dv. */
const struct op op_attention_grad = {
    .name = "attention_grad",
    .signature = "0th,0sh,0sh,0th,0ht,0th,0t,0t,0s>0th,0sh,0sh",
    .splits = "0h",
    .grained = 'h',
    .grain = head_grain,
    .flops = flops,
    .keys = keys,
    .unfused_for = unfused_for,
    .unfused_bytes = unfused_bytes,
    .repeated_share = repeated_share,
    .pitched_inputs = OPERAND(Q) | OPERAND(K) | OPERAND(V),
    .pitched_outputs = OPERAND(Q) | OPERAND(K) | OPERAND(V),
    .is_pitched_on_cpu = true,
};

static void grad(struct backward *b)
{
    const struct node *forward = b->node;
    struct node *node = BACKWARD_NODE(
        b, &op_attention_grad, forward->in[Q], forward->in[K], forward->in[V], forward->out[0],
        forward->out[1], b->dy[0], forward->in[POSITIONS], forward->in[ORIGINS], forward->in[MASK]);

    for (int i = Q; i <= V; i++)
        backward_yield(b, node, i);
}

const struct op op_attention = {
    .name = "attention",
    .signature = "0th,0sh,0sh,0t,0t,0s>0th,0ht",
    .splits = "0h",
    .grained = 'h',
    .grain = head_grain,
    .queries_label = 't',
    .work_before = work_before,
    .grad = grad,
    .flops = flops,
    .keys = keys,
    .unfused_for = unfused_for,
    .unfused_bytes = unfused_bytes,
    .is_causal = is_causal,
    .positions_input = POSITIONS,
    .is_random = drops,
    .origins_input = ORIGINS,
    .cached_inputs = OPERAND(K) | OPERAND(V),
    .pitched_inputs = OPERAND(Q) | OPERAND(K) | OPERAND(V),
    .is_pitched_on_cpu = true,
    .is_exact = true,
};

static int check_shapes(const struct layer_builder *b, const struct attention_settings *s)
{
    const struct shape *q = &b->in[0]->shape, *k = &b->in[1]->shape, *v = &b->in[2]->shape;

    for (int i = 0; i < 3; i++) {
        TRY(need_sequence(b, i));
        TRY(need_width_divided(b, i, "head_size", s->head_size));
    }
    if (!shape_equal(k, v))
        return REFUSE(b, "k is %s and v is %s; they must be equal", shape_format(k).text,
                      shape_format(v).text);
    if (shape_width(q) % shape_width(k) != 0)
        return REFUSE(b, "q has %" PRId64 " heads, which k's %" PRId64 " do not divide",
                      shape_width(q) / s->head_size, shape_width(k) / s->head_size);
    if (s->causal && q->dim[1] != k->dim[1])
        return REFUSE(b, "q has %" PRId64 " positions and k %" PRId64 "; set causal = false",
                      q->dim[1], k->dim[1]);
    return 0;
}

/* The layer's fourth input, or NULL. */
static int read_mask(const struct layer_builder *b, struct value **mask)
{
    const struct shape keys = shape_drop_last(b->in[K]->shape);

    *mask = b->ninputs > 3 ? b->in[3] : NULL;
    if (b->ninputs > 4)
        return REFUSE(b, "it has %d inputs; attention takes %s", b->ninputs, INPUTS);
    if (!*mask)
        return 0;
    if ((*mask)->dtype != DTYPE_I32)
        return REFUSE(b, "%s holds reals; a mask holds integers, with 0 for a key to hide",
                      (*mask)->name);
    if (!shape_equal(&(*mask)->shape, &keys))
        return REFUSE(b, "k is %s, so the mask %s must be %s, not %s",
                      shape_format(&b->in[K]->shape).text, (*mask)->name, shape_format(&keys).text,
                      shape_format(&(*mask)->shape).text);
    return need_integers(b, 3, INT32_MAX);
}

static int read_range(const struct layer_builder *b, struct attention_settings *s)
{
    s->causal = true;
    TRY(key_bool(b, "causal", &s->causal));
    TRY(key_count(b, "window", &s->window));
    if (!s->causal && s->window)
        return REFUSE(b, "%s needs causal attention; remove it, or causal = false", "window");
    return 0;
}

static int build(struct layer_builder *b, struct value **result)
{
    struct attention_settings *s = NEW_SETTINGS(b, attention);
    struct shape shape = b->in[0]->shape, per_row = shape;
    struct value *mask;

    TRY(key_size(b, "head_size", &s->head_size));
    TRY(read_range(b, s));
    s->scale = 1 / sqrt((double)s->head_size);
    TRY(key_positive(b, "scale", &s->scale));
    TRY(key_not_negative(b, "softcap", &s->softcap));
    TRY(key_probability(b, "dropout", &s->dropout));
    TRY(check_shapes(b, s));
    TRY(read_mask(b, &mask));
    s->heads = shape_width(&shape) / s->head_size;
    s->group_size = shape_width(&shape) / shape_width(&b->in[1]->shape);
    *result = APPLY(b, &op_attention, shape, b->in[Q], b->in[K], b->in[V], [MASK] = mask);

    per_row.dim[1] = s->heads; /* [samples, heads, positions] */
    per_row.kind[1] = EXTENT_FIXED;
    per_row.dim[2] = shape.dim[1];
    per_row.kind[2] = shape.kind[1];
    add_output(b, *result, "logsumexp", per_row)->is_statistic = true;
    return 0;
}

const struct layer_kind layer_attention = {
    .name = "attention",
    .keys = "head_size causal dropout window scale softcap",
    .inputs = INPUTS,
    .min_inputs = 3,
    .takes_more_inputs = true,
    .precision = PRECISION_WHITE,
    .build = build,
};
