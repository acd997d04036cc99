/* experts.h: what the back ends' kernels for experts share: how picks are sorted into rows, the
 * layout of their workspaces, adapters, and the work on one token. */
#ifndef APT_BACKEND_EXPERTS_H
#define APT_BACKEND_EXPERTS_H

#include <math.h>

#include "backend/carving.h"
#include "ops/experts/dispatch.h"
#include "ops/experts/experts.h"
#include "ops/experts/routing.h"

/* The experts, dealt evenly into groups: one to each for the products, and a rank's to each for
 * the all-to-all. A token gets a row in each held group in which it has a pick. */
struct pick_groups {
    const int32_t *picks; /* [tokens, top] */
    int64_t tokens, top;
    int64_t experts, count;
    struct range held;
};

static inline struct pick_groups pick_groups_of(const struct call *c)
{
    const struct op *op = c->node->op;
    const struct tensor *picks = &c->in[EXPERTS_PICKS];
    struct pick_groups groups = {.picks = (const int32_t *)picks->data,
                                 .tokens = tensor_rows(picks),
                                 .top = tensor_width(picks)};

    if (op->experts_label) {
        const struct tensor *stack = c->in[EXPERTS_GATE].shape ? &c->in[EXPERTS_GATE] : &c->out[0];

        groups.experts = groups.count = stack->shape->dim[0];
        groups.held = stack->box.at[0];
    } else {
        const struct tensor *rows = op == &op_sum_tokens ? &c->in[DISPATCH_DATA] : &c->out[0];
        int dim = op == &op_count_tokens ? 1 : rows->box.ndims - 2;

        groups.experts = SETTINGS(c->node, dispatch)->experts;
        groups.count = rows->shape->dim[dim];
        groups.held = rows->box.at[dim];
    }
    return groups;
}

static inline int64_t most_rows(const struct pick_groups *groups)
{
    return groups->tokens * MIN(groups->top, range_size(groups->held));
}

/* The inverse of even_piece. */
static inline ON_HOST_AND_GPU int32_t piece_holding(int32_t total, int32_t parts, int32_t element)
{
    int32_t size = total / parts, extra = total % parts;

    return element < extra * (size + 1) ? element / (size + 1) : (element - extra) / size;
}

/* The group that gets a row for a token's pick j; -1 if an earlier pick has given it that. */
static inline ON_HOST_AND_GPU int32_t group_of_pick(const struct pick_groups *groups, int64_t token,
                                                    int64_t j)
{
    const int32_t *picks = groups->picks + token * groups->top;
    int32_t experts = (int32_t)groups->experts, count = (int32_t)groups->count;

    if (count == experts)
        return picks[j];

    int32_t group = piece_holding(experts, count, picks[j]);
    for (int64_t earlier = 0; earlier < j; earlier++)
        if (piece_holding(experts, count, picks[earlier]) == group)
            return -1;
    return group;
}

/* One expert's matrix, counted from the first that is held. */
static inline struct matrix expert_matrix(const struct tensor *stack, int64_t index)
{
    return matrix_from(matrix_of(stack), index * tensor_dim(stack, 1), 0);
}

/* One of the call's operands that has a row of hidden features for each pick. */
static inline const struct tensor *hidden_rows_of(const struct call *c)
{
    return c->in[EXPERTS_GATE].shape ? &c->out[EXPERTS_GATED] : &c->in[EXPERTS_ROWS];
}

/* Adapters. Each `stack` is EXPERTS_GATE, EXPERTS_UP or EXPERTS_DOWN. */

static inline bool has_adapter(const struct call *c, int stack)
{
    return c->in[experts_a(stack)].shape != NULL;
}

/* Of an adapter's gradient. */
static inline int adapted_stack(const struct call *c)
{
    return has_adapter(c, EXPERTS_GATE) ? EXPERTS_GATE
           : has_adapter(c, EXPERTS_UP) ? EXPERTS_UP
                                        : EXPERTS_DOWN;
}

static inline double adapter_factor(const struct call *c, int stack)
{
    const struct experts_settings *s = SETTINGS(c->node, experts);

    return stack == EXPERTS_DOWN ? s->down_factor : s->factor;
}

/* Dropout draws as if each token had a row for every expert: its features, then the hidden ones. */
struct adapter_masks {
    double p; /* 0 if no adapter reads what the stack does */
    int64_t experts, row_size, first_column;
};

static inline struct adapter_masks adapter_masks_of(const struct call *c, int stack)
{
    const struct tensor *hidden = hidden_rows_of(c);
    int64_t width = shape_width(c->in[EXPERTS_TOKENS].shape);
    bool is_read = stack == EXPERTS_DOWN
                       ? has_adapter(c, stack)
                       : has_adapter(c, EXPERTS_GATE) || has_adapter(c, EXPERTS_UP);
    struct adapter_masks masks = {
        .p = is_read ? dropout_rate(c, SETTINGS(c->node, experts)->dropout) : 0,
        .experts = pick_groups_of(c).experts,
        .row_size = width + shape_width(hidden->shape),
        .first_column = stack == EXPERTS_DOWN ? width + tensor_first_column(hidden) : 0};

    return masks;
}

/* `token` counts in the whole batch, unpacked. */
static inline ON_HOST_AND_GPU int64_t first_mask_index(const struct adapter_masks *masks,
                                                       int64_t token, int64_t expert)
{
    return (token * masks->experts + expert) * masks->row_size + masks->first_column;
}

/* That count, for one of the call's tokens. Any origins must be in the host's memory. */
static inline int64_t batch_token(const struct call *c, int64_t token)
{
    const struct tensor *picks = &c->in[EXPERTS_PICKS];

    return unpacked_index_of_row(c, picks, &c->in[EXPERTS_ORIGINS], token) / tensor_width(picks);
}

struct adapters_room {
    void *narrow;  /* [rows, rank], of the tokens' type */
    void *dropped; /* tokens or hidden rows, after dropout */
};

static inline struct adapters_room carve_for_adapters(struct carving *from, const struct call *c,
                                                      int64_t rows)
{
    const struct tensor *x = &c->in[EXPERTS_TOKENS], *hidden = hidden_rows_of(c);
    int64_t rank = 0, row_bytes = MAX(tensor_width(x) * dtype_size(x->dtype),
                                      tensor_width(hidden) * dtype_size(hidden->dtype));
    bool drops_apart = c->node->op != &op_experts_input_grad; /* which drops its results in place */
    struct adapters_room room = {NULL, NULL};

    for (int stack = EXPERTS_GATE; stack <= EXPERTS_DOWN; stack++)
        if (has_adapter(c, stack))
            rank = MAX(rank, tensor_width(&c->in[experts_b(stack)]));
    room.narrow = carve(from, rows * rank * dtype_size(x->dtype));
    if (rank > 0 && SETTINGS(c->node, experts)->dropout > 0 && drops_apart)
        room.dropped = carve(from, rows * row_bytes);
    return room;
}

static inline struct matrix narrow_rows(const struct call *c, int stack, struct adapters_room room)
{
    struct matrix m = {.data = room.narrow,
                       .dtype = c->in[EXPERTS_TOKENS].dtype,
                       .stride = tensor_width(&c->in[experts_b(stack)])};

    return m;
}

/* A GPU thread sorts the picks of that many tokens for one group. */
enum { SEGMENT_TOKENS = 32 };

/* The workspace of any GPU kernel that sorts picks. */
struct gpu_experts_room {
    int32_t *before;  /* [segments, held]: the group's rows in earlier segments */
    int32_t *counts;  /* [held]: the group's rows */
    int32_t *sources; /* by row: the index of its pick */
    int32_t *rows;    /* by pick: its row, or -1 */
    void *wide;       /* [rows, features], of the tokens' type or the result's */
    struct matrix hidden;
    struct adapters_room adapters;
    int64_t bytes;
};

static inline struct gpu_experts_room gpu_experts_room_of(const struct call *c)
{
    const struct pick_groups groups = pick_groups_of(c);
    const struct tensor *x = &c->in[EXPERTS_TOKENS];
    int64_t rows = most_rows(&groups), held = range_size(groups.held), word = sizeof(int32_t);
    struct carving from = {(char *)c->workspace, 0};
    struct gpu_experts_room room;

    memset(&room, 0, sizeof room);
    room.before = (int32_t *)carve(&from, held * ceil_div(groups.tokens, SEGMENT_TOKENS) * word);
    room.counts = (int32_t *)carve(&from, held * word);
    room.sources = (int32_t *)carve(&from, rows * word);
    room.rows = (int32_t *)carve(&from, groups.tokens * groups.top * word);
    if (c->node->op->experts_label) {
        const struct tensor *result = c->node->op == &op_experts ? &c->out[EXPERTS_Y]
                                      : c->out[EXPERTS_DX].shape ? &c->out[EXPERTS_DX]
                                                                 : x;

        room.wide = carve(&from, rows * tensor_width(x) *
                                     MAX(dtype_size(x->dtype), dtype_size(result->dtype)));
        room.adapters = carve_for_adapters(&from, c, rows);
    }
    if (c->node->op == &op_experts)
        room.hidden = carve_matrix(&from, rows, tensor_width(&c->out[EXPERTS_GATED]),
                                   c->out[EXPERTS_GATED].dtype);
    room.bytes = from.bytes;
    return room;
}

/* Routing, of one token. */

static inline ON_HOST_AND_GPU void pick_top(const float *probabilities, int experts, int top,
                                            bool renormalizes, int32_t *picks, float *weights)
{
    float total = 0, last = INFINITY;

    for (int j = 0, after = -1; j < top; after = picks[j++]) {
        float best = -INFINITY;

        picks[j] = -1;
        for (int e = 0; e < experts; e++) {
            float p = isnan(probabilities[e]) ? INFINITY : probabilities[e];

            if ((p < last || (p == last && e > after)) && (picks[j] < 0 || p > best)) {
                picks[j] = e;
                best = p;
            }
        }
        last = best;
        total += weights[j] = probabilities[picks[j]];
    }
    for (int j = 0; renormalizes && j < top; j++)
        weights[j] /= total;
}

static inline ON_HOST_AND_GPU void pick_top_grad(const float *probabilities, int experts, int top,
                                                 bool renormalizes, const int32_t *picks,
                                                 const float *dweights, float *dprobabilities)
{
    float total = 0, along = 0;

    for (int e = 0; e < experts; e++)
        dprobabilities[e] = 0;
    for (int j = 0; j < top; j++) {
        total += probabilities[picks[j]];
        along += probabilities[picks[j]] * dweights[j];
    }
    for (int j = 0; j < top; j++)
        dprobabilities[picks[j]] =
            renormalizes ? (dweights[j] - along / total) / total : dweights[j];
}

/* The length of the example that starts at token t of a sample's `all`; 0 if padding does. Without
 * lengths a sample is one example. */
static inline ON_HOST_AND_GPU int64_t example_length(const int32_t *lengths, int64_t sample,
                                                     int64_t t, int64_t all)
{
    return t == all ? 0 : lengths ? MIN((int64_t)lengths[sample * all + t], all - t) : all;
}

/* An example's term is this, times the sum over experts of their picks times their summed
 * probabilities, over the square of its length. */
static inline double balance_factor(const struct call *c)
{
    return SETTINGS(c->node, balance)->weight *
           (double)tensor_width(&c->in[BALANCE_PROBABILITIES]) /
           (double)(tensor_width(&c->in[BALANCE_PICKS]) * c->batch->samples);
}

#endif
