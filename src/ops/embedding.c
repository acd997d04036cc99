/* embedding.c: y[*, n] = weight[ids[*], n].
 * Split over the rows, a rank gives zeros for the ids that it does not hold. */
#include "ops/embedding.h"

#include "ops/builder.h"

/* ids, dy > dweight. */
const struct op op_embedding_grad = {
    .name = "embedding_grad",
    .signature = "*,*n>vn",
    .splits = "*vn",
    .accumulates = 1,
    .exact_outputs = OPERAND(0),
};

static void grad(struct backward *b)
{
    GRADIENT(b, 1, &op_embedding_grad, b->node->in[0], b->dy[0]);
}

const struct op op_embedding = {
    .name = "embedding",
    .signature = "*,vn>*n",
    .splits = "*vn",
    .grad = grad,
    .looks_up = true,
    .is_exact = true,
    .leaf_labels = "v", /* so that it lies as a head that is tied to it does */
};

static int build(struct layer_builder *b, struct value **result)
{
    struct value *ids = b->in[0], *weight;
    int64_t rows = 0, size = 0;

    TRY(key_size(b, "rows", &rows));
    TRY(key_size(b, "size", &size));
    TRY(need_integers(b, 0, rows));
    if (ids->shape.ndims == MAX_DIMS)
        return REFUSE(b, "%s has %d dimensions; an embedding takes at most %d", ids->name, MAX_DIMS,
                      MAX_DIMS - 1);
    if (ids->input)
        ids->input->is_id = true;
    TRY(add_weight(b, MATRIX(rows, size), 0, 0.02, &weight));
    *result = APPLY(b, &op_embedding, shape_append(ids->shape, size), ids, weight);
    return 0;
}

const struct layer_kind layer_embedding = {
    .name = "embedding",
    .keys = "rows size tie init",
    .parameters = "weight",
    .build = build,
};
