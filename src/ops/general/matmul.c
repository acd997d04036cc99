/* matmul.c: c[..., m, n] = a[..., m, k] b[..., k, n], where the leading dimensions broadcast.
 * Kernels take the operands' strides from the signature, so most transposes beside it are never
 * run: attention written by hand reads its heads where they lie. */
#include "ops/general/matmul.h"

#include <ctype.h>

#include "graph/rules.h"
#include "ops/general/broadcast.h"

/* The summed labels are in both inputs. */
static double flops(const struct node *node, const struct box *operands)
{
    double count = 2 * (double)box_count(&operands[node->ninputs]);

    for (int dim = 0; dim < operands[0].ndims; dim++)
        if (operand_dim(node, node->ninputs, operand_label(node, 0, dim)) < 0)
            count *= (double)range_size(operands[0].at[dim]);
    return count;
}

static void grad(struct backward *b)
{
    for (int i = 0; i < 2; i++)
        gradient_labelled(b, i, &op_matmul, LABELLED(labelled_dy(b), labelled_input(b->node, !i)));
}

/* Turns the product's entry for one operand of a transpose into that for the other. False, with
 * nothing changed, if the product cannot work on that one. */
static bool look_through(const struct node *transpose, int near_operand, struct entry *entry)
{
    struct entry far = {0};
    int ndims = transpose->in[0]->shape.ndims;

    for (int dim = 0; dim < ndims; dim++)
        far.labels[dim] = entry->labels[operand_dim(transpose, near_operand,
                                                    operand_label(transpose, !near_operand, dim))];
    if (!isalpha((unsigned char)far.labels[ndims - 1]) ||
        transpose->in[0]->dtype != transpose->out[0]->dtype)
        return false;
    *entry = far;
    return true;
}

static void fuse(const struct fusion *fusion, struct node *node)
{
    struct labelled in[MAX_INPUTS] = {labelled_input(node, 0), labelled_input(node, 1)};
    struct entry out = entry_of(node, node->ninputs);
    node_list readers = readers_of(fusion, node->out[0]);

    EACH_INPUT (i, node) {
        const struct node *before = node->in[i]->producer;

        if (before->op == &op_transpose && look_through(before, 1, &in[i].entry))
            in[i].value = before->in[0];
    }
    if (readers.count == 1 && readers.at[0]->op == &op_transpose &&
        readers.at[0]->phase == node->phase && look_through(readers.at[0], 0, &out)) {
        node->noutputs = 0;
        node_produce(node, readers.at[0]->out[0]);
        readers.at[0]->op = NULL;
    }
    node_label(fusion->graph->arena, node, in, out);
}

const struct op op_matmul = {
    .name = "matmul",
    .splits = "*" MATMUL_LETTERS,
    .grad = grad,
    .flops = flops,
    .fuse = fuse,
};

/* An input, and which of its last two dimensions is summed over and which is kept. */
struct factor {
    struct value *value;
    int inner, outer;
};

static int read_factor(const struct layer_builder *b, int input, struct factor *factor)
{
    struct value *x = b->in[input];
    int last = x->shape.ndims - 1;
    bool transposes = false;

    TRY(need_tensor(b, input));
    TRY(key_bool(b, input ? "transpose_b" : "transpose_a", &transposes));

    bool sums_last = transposes == (input == 1);
    *factor = (struct factor){
        .value = x, .inner = sums_last ? last : last - 1, .outer = sums_last ? last - 1 : last};
    return 0;
}

static int wrong_shapes(const struct layer_builder *b, const char *advice)
{
    return REFUSE(b, "%s is %s and %s is %s; %s", b->in[0]->name,
                  shape_format(&b->in[0]->shape).text, b->in[1]->name,
                  shape_format(&b->in[1]->shape).text, advice);
}

/* The samples may be a's rows, if those come first in the result. */
static int check_factors(const struct layer_builder *b, struct factor x, struct factor y)
{
    const struct shape *p = &x.value->shape, *q = &y.value->shape;

    if (p->ndims < 2 || q->ndims < 2)
        return wrong_shapes(b, "matmul needs two or more dimensions in each");
    if (p->kind[x.inner] == EXTENT_SAMPLES || (q->ndims == 2 && shape_has_samples(q)) ||
        (p->kind[x.outer] == EXTENT_SAMPLES && q->ndims > 2))
        return wrong_shapes(b, "matmul would move or sum the samples, so give each a matrix with "
                               "reshape");
    if (p->dim[x.inner] != q->dim[y.inner])
        return wrong_shapes(b, arena_printf(b->graph->arena,
                                            "matmul's inner sizes differ: %" PRId64 " and %" PRId64,
                                            p->dim[x.inner], q->dim[y.inner]));
    return 0;
}

static int build(struct layer_builder *b, struct value **result)
{
    struct labelled in[MAX_INPUTS] = {0};
    struct factor factors[2];
    struct shape batch;

    for (int i = 0; i < COUNT(factors); i++)
        TRY(read_factor(b, i, &factors[i]));
    TRY(check_factors(b, factors[0], factors[1]));
    TRY(broadcast_shapes(b, b->in[0], b->in[1], 2, &batch));

    struct shape shape = batch;
    struct entry out = entry_in_order(batch.ndims);
    for (int i = 0; i < COUNT(factors); i++) {
        struct factor f = factors[i];

        in[i] = broadcast_labelled(f.value, 2, &batch);
        in[i].entry.labels[f.inner] = 'k';
        in[i].entry.labels[f.outer] = out.labels[shape.ndims] = MATMUL_LETTERS[i];
        shape.kind[shape.ndims] = f.value->shape.kind[f.outer];
        shape.dim[shape.ndims++] = f.value->shape.dim[f.outer];
    }
    *result = apply_labelled(b, &op_matmul, in, shape, out);
    return 0;
}

const struct layer_kind layer_matmul = {
    .name = "matmul",
    .keys = "transpose_a transpose_b",
    .inputs = "a and b",
    .min_inputs = 2,
    .precision = PRECISION_WHITE,
    .build = build,
};
