/* general.c: reference kernels of the ops that go by their signatures, and of softmax. */
#include <limits.h>
#include <math.h>

#include "backend/ref/element.h"
#include "graph/rules.h"
#include "ops/general/formula.h"
#include "ops/general/matmul.h"
#include "ops/general/slice.h"
#include "ops/general/softmax.h"

enum { MOST_FACTORS = 3 };

/* An index for each label, within this rank's pieces, and the labels that are summed over. */
struct walk {
    const struct call *call;
    char labels[MOST_FACTORS][MAX_DIMS];
    int64_t index[CHAR_MAX];
    char summed[MAX_DIMS];
    struct box of_summed;
};

static struct walk start_walk(const struct call *c)
{
    struct walk w = {.call = c};

    EACH_INPUT (i, c->node)
        for (int dim = 0; dim < c->in[i].box.ndims; dim++) {
            char label = w.labels[i][dim] = operand_label(c->node, i, dim);

            if (i == 0 && operand_dim(c->node, c->node->ninputs, label) < 0) {
                w.summed[w.of_summed.ndims] = label;
                w.of_summed.at[w.of_summed.ndims++] = c->in[0].box.at[dim];
            }
        }
    return w;
}

static void move_to(struct walk *w, const char *labels, const struct box *box, int64_t element)
{
    for (int dim = box->ndims - 1; dim >= 0; element /= range_size(box->at[dim--]))
        w->index[(int)labels[dim]] = element % range_size(box->at[dim]);
}

static double input_here(const struct walk *w, int input, double if_absent)
{
    const struct tensor *t = &w->call->in[input];
    int64_t element = 0;

    if (input >= w->call->node->ninputs)
        return if_absent;
    for (int dim = 0; dim < t->box.ndims; dim++)
        element = element * tensor_dim(t, dim) + w->index[(int)w->labels[input][dim]];
    return get(t, element);
}

static double term_of(enum term term, double a, double b)
{
    switch (term) {
    case TERM_SUM:
        return a + b;
    case TERM_PRODUCT:
        return a * b;
    case TERM_QUOTIENT:
        return a / b;
    case TERM_EQUAL:
        return a == b;
    case TERM_EXP:
        return exp(a - b);
    case TERM_LOG:
        return log(a) + b;
    case TERM_FIRST:
        break;
    }
    return a;
}

static void evaluate(const struct call *c, enum term term, double factor)
{
    bool takes_maximum = c->node->op->reduction == PENDING_MAX;
    struct walk w = start_walk(c);
    char out[MAX_DIMS] = {0};

    for (int dim = 0; dim < c->out[0].box.ndims; dim++)
        out[dim] = operand_label(c->node, c->node->ninputs, dim);
    EACH_ELEMENT (i) {
        double total = takes_maximum ? -INFINITY : 0;

        move_to(&w, out, &c->out[0].box, i);
        for (int64_t step = 0, steps = box_count(&w.of_summed); step < steps; step++) {
            move_to(&w, w.summed, &w.of_summed, step);

            double x = term_of(term, input_here(&w, 0, 0), input_here(&w, 1, 0));
            if (!takes_maximum)
                total += x * input_here(&w, 2, 1);
            else if (x > total || isnan(x))
                total = x;
        }
        put(c, i, total * factor);
    }
}

REF_KERNEL(by_formula)
{
    evaluate(c, SETTINGS(c->node, formula)->term, formula_factor(c->node, c->batch->samples));
}

REF_KERNEL(matmul)
{
    evaluate(c, TERM_PRODUCT, 1);
}

/* x's element in the place of the output's i-th, but `shift` further along the axis; or -1. */
static int64_t shifted(const struct call *c, const struct tensor *x, int64_t i, int64_t shift)
{
    int axis = (int)SETTINGS(c->node, slice)->axis;
    int64_t run = 1, length = tensor_dim(&c->out[0], axis);

    for (int dim = axis + 1; dim < x->box.ndims; dim++)
        run *= tensor_dim(x, dim);

    int64_t along = i / run % length + shift;
    if (along < 0 || along >= tensor_dim(x, axis))
        return -1;
    return (i / run / length * tensor_dim(x, axis) + along) * run + i % run;
}

REF_KERNEL(slice)
{
    EACH_ELEMENT (i)
        put(c, i, get(&c->in[0], shifted(c, &c->in[0], i, SETTINGS(c->node, slice)->begin)));
}

REF_KERNEL(concat)
{
    const struct slice_settings *s = SETTINGS(c->node, slice);

    EACH_ELEMENT (i) {
        int64_t begin = s->begin;

        put(c, i, 0);
        EACH_INPUT (part, c->node) {
            int64_t element = shifted(c, &c->in[part], i, -begin);

            if (element >= 0)
                put(c, i, get(&c->in[part], element));
            begin += tensor_dim(&c->in[part], (int)s->axis);
        }
    }
}

REF_KERNEL(softmax)
{
    const struct tensor *x = &c->in[0];

    for (int64_t first = 0, width = tensor_width(x); first < tensor_count(x); first += width) {
        double max = -INFINITY, sum = 0;

        for (int64_t i = first; i < first + width; i++)
            max = fmax(max, get(x, i));
        for (int64_t i = first; i < first + width; i++)
            sum += exp(get(x, i) - max);
        for (int64_t i = first; i < first + width; i++)
            put(c, i, exp(get(x, i) - max) / sum);
    }
}

REF_KERNEL(softmax_grad)
{
    const struct tensor *y = &c->in[0], *dy = &c->in[1];

    for (int64_t first = 0, width = tensor_width(y); first < tensor_count(y); first += width) {
        double sum = 0;

        for (int64_t i = first; i < first + width; i++)
            sum += get(y, i) * get(dy, i);
        for (int64_t i = first; i < first + width; i++)
            put(c, i, get(y, i) * (get(dy, i) - sum));
    }
}

const struct kernel ref_general[] = {
    FORMULA_KERNELS(by_formula),
    {.op = &op_slice, .run = slice},
    {.op = &op_concat, .run = concat},
    {.op = &op_matmul, .run = matmul},
    {.op = &op_softmax, .run = softmax},
    {.op = &op_softmax_grad, .run = softmax_grad},
    {0},
};
