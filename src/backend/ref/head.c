/* head.c: reference kernels of the fused head. Logits and their gradients are rounded to x's type,
 * as they would be if they were values. */
#include "backend/head.h"

#include <math.h>

#include "backend/ref/element.h"

static double rounded(const struct call *c, double x)
{
    float stored;

    element_set(&stored, c->in[HEAD_X].dtype, 0, (float)x);
    return element_get(&stored, c->in[HEAD_X].dtype, 0);
}

static int64_t vocabulary(const struct call *c)
{
    return tensor_dim(&c->in[HEAD_WEIGHT], 0);
}

/* As a row of this piece of the weight; outside it if another rank holds that. */
static int64_t target_of(const struct call *c, int64_t row)
{
    return get_id(&c->in[HEAD_TARGETS], row) - c->in[HEAD_WEIGHT].box.at[0].begin;
}

static const struct cross_entropy_settings *loss_of(const struct call *c)
{
    return &SETTINGS(c->node, head)->loss;
}

/* This rank's part of sums[1]. */
static double mean_of(const struct call *c, struct row_scores s, double max)
{
    return (s.is_held > 0 ? loss_of(c)->on_target * (s.picked - max) : 0) +
           (loss_of(c)->on_each > 0 ? loss_of(c)->on_each * (s.total - s.count * max) : 0);
}

static struct workspace_size one_row(const struct call *c)
{
    return (struct workspace_size){.bytes = vocabulary(c) * (int64_t)sizeof(double)};
}

/* Leaves the row's logits in the workspace. */
static struct row_scores score(const struct call *c, int64_t row)
{
    int64_t width = tensor_width(&c->in[HEAD_X]), target = target_of(c, row);
    struct row_scores s = {.max = -INFINITY};
    double *logits = c->workspace, sum = 0, total = 0, cap = SETTINGS(c->node, head)->softcap;

    for (int64_t v = 0; v < vocabulary(c); v++) {
        double z = c->in[HEAD_BIAS].data ? get(&c->in[HEAD_BIAS], v) : 0;

        for (int64_t k = 0; k < width; k++)
            z += get(&c->in[HEAD_X], row * width + k) * get(&c->in[HEAD_WEIGHT], v * width + k);
        logits[v] = rounded(c, z);
        if (cap > 0)
            logits[v] = rounded(c, cap * tanh(logits[v] / cap));
        s.max = fmaxf(s.max, (float)logits[v]);
    }
    for (int64_t v = 0; v < vocabulary(c); v++) {
        sum += exp(logits[v] - s.max);
        total += logits[v];
        if (v < target && logits[v] == s.max)
            s.is_tied = 1;
        if (v == target) {
            s.picked = (float)logits[v];
            s.is_held = 1;
        }
    }
    s.sum = (float)sum;
    if (loss_of(c)->on_each > 0) {
        s.total = (float)total;
        s.count = (float)vocabulary(c);
    }
    return s;
}

REF_KERNEL(head_scores)
{
    struct row_scores *scores = c->out[1].data;

    EACH_ELEMENT (row) {
        bool counts = get_id(&c->in[HEAD_TARGETS], row) >= 0;

        scores[row] = counts ? score(c, row) : (struct row_scores){.sum = 1};
        put(c, row, scores[row].max);
    }
}

REF_KERNEL(head_sums)
{
    const struct row_scores *scores = c->in[0].data;

    for (int64_t row = 0; row < tensor_count(&c->in[1]); row++) {
        struct row_scores s = scores[row];
        double max = get(&c->in[1], row);

        put(c, 2 * row, s.sum * exp(s.max - max));
        put(c, 2 * row + 1, mean_of(c, s, max));
        set(&c->out[1], row, (s.is_held > 0 && s.picked != max) || (s.is_tied > 0 && s.max == max));
    }
}

static void add_to(const struct tensor *t, int64_t index, double x)
{
    set(t, index, get(t, index) + x);
}

/* Replaces the logits in the workspace by their gradients. */
static void differentiate(const struct call *c, int64_t row, struct row_scores s)
{
    const struct tensor *sums = HEAD_OUTPUT(c, sums);
    double share = sums ? get(&c->in[HEAD_DLOSS], 0) * head_target_weight(c) : 0;
    double max = sums ? s.max : get(&c->in[HEAD_MAX], row);
    double slope = 1 + 2 * loss_of(c)->z_loss * (s.max + log((double)s.sum));
    double dsum = sums ? share * slope / s.sum : get(&c->in[HEAD_DSUMS], 2 * row);
    double dmean = sums ? -share : get(&c->in[HEAD_DSUMS], 2 * row + 1);
    double *logits = c->workspace, cap = SETTINGS(c->node, head)->softcap;

    for (int64_t v = 0; v < vocabulary(c); v++) {
        double cap_slope = cap > 0 ? 1 - pow(logits[v] / cap, 2) : 1;
        double wanted = loss_of(c)->on_each + (v == target_of(c, row) ? loss_of(c)->on_target : 0);

        logits[v] = rounded(c, (exp(logits[v] - max) * dsum + wanted * dmean) * cap_slope);
    }
}

static void add_gradients(const struct call *c, int64_t row)
{
    const struct tensor *dweight = HEAD_OUTPUT(c, dweight), *dx = HEAD_OUTPUT(c, dx);
    const struct tensor *dbias = HEAD_OUTPUT(c, dbias);
    int64_t width = tensor_width(&c->in[HEAD_X]);
    const double *dlogits = c->workspace;

    for (int64_t v = 0; dbias && v < vocabulary(c); v++)
        add_to(dbias, v, dlogits[v]);
    for (int64_t k = 0; k < width; k++) {
        double sum = 0;

        for (int64_t v = 0; v < vocabulary(c); v++) {
            sum += dlogits[v] * get(&c->in[HEAD_WEIGHT], v * width + k);
            if (dweight)
                add_to(dweight, v * width + k, dlogits[v] * get(&c->in[HEAD_X], row * width + k));
        }
        if (dx)
            set(dx, row * width + k, sum);
    }
}

REF_KERNEL(head_grad)
{
    const struct tensor *sums = HEAD_OUTPUT(c, sums), *maxima = HEAD_OUTPUT(c, max);

    for (int o = c->accumulate; o < c->node->noutputs; o++)
        memset(c->out[o].data, 0, (size_t)tensor_bytes(&c->out[o]));
    for (int64_t row = 0; row < tensor_rows(&c->in[HEAD_X]); row++) {
        struct row_scores s = {.sum = 1};

        if (get_id(&c->in[HEAD_TARGETS], row) >= 0) {
            s = score(c, row);
            differentiate(c, row, s);
            add_gradients(c, row);
        }
        if (sums) {
            set(sums, 2 * row, s.sum);
            set(sums, 2 * row + 1, mean_of(c, s, s.max));
        }
        if (maxima)
            set(maxima, row, s.max);
    }
}

const struct kernel ref_head[] = {
    {.op = &op_head_scores, .run = head_scores, .workspace = one_row},
    {.op = &op_head_sums, .run = head_sums},
    {.op = &op_head_grad, .run = head_grad, .workspace = one_row},
    {.op = &op_head_sweep, .run = head_grad, .workspace = one_row},
    {0},
};
