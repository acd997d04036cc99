/* loops.c: finds each label's stride in each operand. */
#include "backend/loops.h"

#include "graph/rules.h"
#include "ops/general/matmul.h"
#include "ops/general/slice.h"

static const struct nest NO_LOOPS = {.size = 1};

/* 0 for the dimension -1. */
static int64_t stride_of(const struct tensor *t, int dim)
{
    int64_t stride = dim >= 0;

    for (int d = dim + 1; d < t->box.ndims; d++)
        stride *= tensor_dim(t, d);
    return stride;
}

static bool runs_on_from(const struct loop *outer, const struct loop *inner)
{
    for (int o = 0; o < LOOP_OPERANDS; o++)
        if (outer->stride.of[o] != inner->stride.of[o] * inner->size)
            return false;
    return true;
}

/* As the new innermost. */
static void nest_add(struct nest *nest, struct loop loop)
{
    nest->size *= loop.size;
    if (loop.size == 1)
        return;
    if (nest->depth > 0 && runs_on_from(&nest->at[nest->depth - 1], &loop))
        loop.size *= nest->at[--nest->depth].size;
    nest->at[nest->depth++] = loop;
}

static struct loop nest_take_innermost(struct nest *nest)
{
    struct loop innermost = nest->at[--nest->depth];

    nest->size = 1;
    for (int d = 0; d < nest->depth; d++)
        nest->size *= nest->at[d].size;
    return innermost;
}

static struct loop loop_over(const struct call *call, char label)
{
    const struct node *node = call->node;
    struct loop loop = {.size = 1};

    EACH_OPERAND (i, node) {
        const struct tensor *t = i < node->ninputs ? &call->in[i] : &call->out[0];
        int dim = operand_dim(node, i, label);

        loop.stride.of[i < node->ninputs ? i : LOOP_OUT] = stride_of(t, dim);
        if (dim >= 0)
            loop.size = tensor_dim(t, dim);
    }
    return loop;
}

static struct matrix flat(const struct tensor *t, int64_t first)
{
    return matrix_from((struct matrix){.data = t->data, .dtype = t->dtype}, 0, first);
}

/* `all` are outermost first. The output has a stride in just those that are kept. */
static void run_loops(const struct backend *backend, struct formula_loops *f,
                      const struct loop *all, int count, formula_fn *run)
{
    struct nest *innermost = NULL;

    f->kept = f->reduced = NO_LOOPS;
    for (int d = 0; d < count; d++)
        if (all[d].size != 1) {
            innermost = all[d].stride.of[LOOP_OUT] ? &f->kept : &f->reduced;
            nest_add(innermost, all[d]);
        }
    f->inner = innermost && innermost->at[innermost->depth - 1].stride.of[LOOP_OUT] <= 1
                   ? nest_take_innermost(innermost)
                   : (struct loop){.size = 1, .stride.of[LOOP_OUT] = 1};
    run(backend, f);
}

void loops_of_formula(const struct backend *backend, const struct call *call, formula_fn *run)
{
    const struct node *node = call->node;
    struct formula_loops f = {.operands[LOOP_OUT] = flat(&call->out[0], 0),
                              .term = SETTINGS(node, formula)->term,
                              .factor = (float)formula_factor(node, call->batch->samples),
                              .takes_maximum = node->op->reduction == PENDING_MAX,
                              .call = call};
    struct loop all[MAX_DIMS];
    int with_every_label = node->ninputs;

    if (tensor_count(&call->out[0]) == 0)
        return;
    EACH_INPUT (i, node)
        f.operands[i] = flat(&call->in[i], 0);
    for (int dim = 0; dim < call->in[0].box.ndims; dim++)
        if (operand_label(node, 0, dim) != NO_LABEL &&
            operand_dim(node, node->ninputs, operand_label(node, 0, dim)) < 0)
            with_every_label = 0;

    int ndims = node_operand(node, with_every_label)->shape.ndims;
    for (int dim = 0; dim < ndims; dim++)
        all[dim] = loop_over(call, operand_label(node, with_every_label, dim));
    run_loops(backend, &f, all, ndims, run);
}

/* `length` steps along the axis, from `begin` of the output, and all along the other dimensions. */
struct copy {
    const struct tensor *from; /* NULL: zeros */
    int64_t from_begin, begin, length;
};

static void run_copy(const struct backend *backend, const struct call *call, struct copy copy,
                     formula_fn *run)
{
    const struct tensor *to = &call->out[0];
    int axis = (int)SETTINGS(call->node, slice)->axis;
    struct formula_loops f = {.term = TERM_FIRST, .factor = 1};
    struct loop all[MAX_DIMS];

    if (tensor_count(to) == 0 || copy.length == 0)
        return;
    f.operands[LOOP_OUT] = flat(to, copy.begin * stride_of(to, axis));
    if (copy.from)
        f.operands[LOOP_A] = flat(copy.from, copy.from_begin * stride_of(copy.from, axis));
    for (int dim = 0; dim < to->box.ndims; dim++)
        all[dim] = (struct loop){.size = dim == axis ? copy.length : tensor_dim(to, dim),
                                 .stride = {{[LOOP_A] = copy.from ? stride_of(copy.from, dim) : 0,
                                             [LOOP_OUT] = stride_of(to, dim)}}};
    run_loops(backend, &f, all, to->box.ndims, run);
}

void loops_of_slice(const struct backend *backend, const struct call *call, formula_fn *run)
{
    const struct slice_settings *s = SETTINGS(call->node, slice);

    run_copy(backend, call,
             (struct copy){.from = &call->in[0],
                           .from_begin = s->begin,
                           .length = tensor_dim(&call->out[0], (int)s->axis)},
             run);
}

void loops_of_concat(const struct backend *backend, const struct call *call, formula_fn *run)
{
    int axis = (int)SETTINGS(call->node, slice)->axis;
    struct copy copy = {.length = SETTINGS(call->node, slice)->begin};

    EACH_INPUT (i, call->node) {
        run_copy(backend, call, copy, run);
        copy = (struct copy){.from = &call->in[i],
                             .begin = copy.begin + copy.length,
                             .length = tensor_dim(&call->in[i], axis)};
    }
    run_copy(backend, call, copy, run);

    int64_t end = copy.begin + copy.length;
    run_copy(backend, call,
             (struct copy){.begin = end, .length = tensor_dim(&call->out[0], axis) - end}, run);
}

/* Matmul */

static char last_label(const struct node *node, int operand)
{
    return operand_label(node, operand, node_operand(node, operand)->shape.ndims - 1);
}

/* The letter that the operand lacks. */
static char letter_beyond(const struct node *node, int operand)
{
    const char *letter = MATMUL_LETTERS;

    while (operand_dim(node, operand, *letter) >= 0)
        letter++;
    return *letter;
}

/* With the left input as A, and the right one as B. */
static struct loop product_loop(const struct call *call, int left, char label)
{
    struct loop loop = loop_over(call, label), own = loop;

    loop.stride.of[LOOP_A] = own.stride.of[left];
    loop.stride.of[LOOP_B] = own.stride.of[!left];
    return loop;
}

static struct matrix matrix_in(const struct tensor *t, int operand, struct loop rows,
                               struct loop columns, bool transposed)
{
    return (struct matrix){.data = t->data,
                           .dtype = t->dtype,
                           .stride = (transposed ? columns : rows).stride.of[operand],
                           .transposed = transposed};
}

/* Lengthens a side of the product by the loop around it, where one runs on from the other. */
static void absorb_loop(struct nest *nest, struct loop side, int64_t *size)
{
    if (nest->depth > 0 && runs_on_from(&nest->at[nest->depth - 1], &side))
        *size *= nest_take_innermost(nest).size;
}

struct product_loops loops_of_matmul(const struct call *call)
{
    enum { OUT = 2 };
    const struct node *node = call->node;
    int left = operand_dim(node, 0, last_label(node, OUT)) >= 0; /* lacks c's columns */
    char depth = letter_beyond(node, OUT);
    struct loop m = product_loop(call, left, letter_beyond(node, !left));
    struct loop n = product_loop(call, left, letter_beyond(node, left));
    struct loop k = product_loop(call, left, depth);
    struct product_loops p = {
        .first = {.m = m.size,
                  .n = n.size,
                  .k = k.size,
                  .a = matrix_in(&call->in[left], LOOP_A, m, k, last_label(node, left) != depth),
                  .b = matrix_in(&call->in[!left], LOOP_B, k, n, last_label(node, !left) == depth),
                  .c = matrix_in(&call->out[0], LOOP_OUT, m, n, false)},
        .kept = NO_LOOPS,
        .summed = NO_LOOPS,
    };

    if (tensor_count(&call->out[0]) == 0)
        return (struct product_loops){.summed = NO_LOOPS};
    for (char digit = '0'; digit < (char)('0' + MAX_DIMS - 2); digit++)
        nest_add(operand_dim(node, OUT, digit) < 0 ? &p.summed : &p.kept,
                 product_loop(call, left, digit));
    if (p.summed.size == 0) {
        p.summed = NO_LOOPS;
        p.first.k = 0;
    }
    if (!p.first.a.transposed)
        absorb_loop(&p.kept, m, &p.first.m);
    else if (!p.first.b.transposed)
        absorb_loop(&p.summed, k, &p.first.k);
    return p;
}

struct product product_at(const struct product_loops *loops, struct offsets offsets, bool is_first)
{
    struct product p = loops->first;

    p.a.data = (char *)p.a.data + offsets.of[LOOP_A] * dtype_size(p.a.dtype);
    p.b.data = (char *)p.b.data + offsets.of[LOOP_B] * dtype_size(p.b.dtype);
    p.c.data = (char *)p.c.data + offsets.of[LOOP_OUT] * dtype_size(p.c.dtype);
    if (!is_first)
        p.addend = p.c;
    return p;
}
