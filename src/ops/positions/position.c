/* position.c: y[s, t, n] = x[s, t, n] + weight[p, n], where p is positions[s, t], or t if they are
 * absent. The weight may have more rows than that. */
#include "ops/positions/position.h"

#include "ops/builder.h"

/* dy, positions > dweight. */
const struct op op_position_grad = {
    .name = "position_grad",
    .signature = "*n,*>rn",
    .splits = "*n",
    .accumulates = 1,
    .exact_outputs = OPERAND(0),
};

static void grad(struct backward *b)
{
    b->gradients[0] = b->dy[0];
    GRADIENT(b, 1, &op_position_grad, b->dy[0], b->node->in[2]);
}

const struct op op_position = {
    .name = "position",
    .signature = "*n,rn,*>*n",
    .splits = "*n",
    .grad = grad,
    .positions_input = 2,
    .is_exact = true,
};

static int build(struct layer_builder *b, struct value **result)
{
    struct value *x = b->in[0], *weight;
    int64_t rows = 0;
    const struct data_input *tokens = graph_input(b->graph, INPUT_TOKENS);
    /* A pair may be longer than data.seq_len, but its positions start again. */
    bool has_each_token = tokens && tokens->value->shape.dim[1] == x->shape.dim[1];
    int64_t longest = has_each_token ? b->scope->seq_len : x->shape.dim[1];

    TRY(need_sequence(b, 0));
    TRY(key_size(b, "rows", &rows));
    if (rows < longest)
        return REFUSE(b,
                      "it has %" PRId64 " rows, but samples have %" PRId64
                      " positions; lower data.seq_len or raise rows",
                      rows, longest);
    TRY(add_weight(b, MATRIX(rows, shape_width(&x->shape)), 0, 0.02, &weight));
    *result = APPLY(b, &op_position, x->shape, x, weight);
    return 0;
}

const struct layer_kind layer_position = {
    .name = "position",
    .keys = "rows tie init",
    .parameters = "weight",
    .build = build,
};
