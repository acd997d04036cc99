/* experts.c: routing, the experts' products, and the packing of tokens for an all-to-all. */
#include "backend/experts.h"

#include "backend/ref/element.h"

/* Routing */

static bool comes_before(double a, double b)
{
    return isnan(a) ? !isnan(b) : a > b;
}

REF_KERNEL(top_k)
{
    const struct tensor *p = &c->in[0], *weights = &c->out[0], *picks = &c->out[1];
    int64_t experts = tensor_width(p), top = tensor_width(picks);

    for (int64_t t = 0; t < tensor_rows(p); t++) {
        double total = 0;

        for (int64_t e = 0; e < experts; e++) {
            double own = get(p, t * experts + e);
            int64_t place = 0;

            for (int64_t other = 0; other < experts; other++)
                place += other < e ? !comes_before(own, get(p, t * experts + other))
                                   : comes_before(get(p, t * experts + other), own);
            if (place < top) {
                set_id(picks, t * top + place, e);
                total += own;
            }
        }
        for (int64_t i = t * top; i < (t + 1) * top; i++)
            set(weights, i,
                get(p, t * experts + get_id(picks, i)) /
                    (SETTINGS(c->node, top_k)->renormalizes ? total : 1));
    }
}

REF_KERNEL(top_k_grad)
{
    const struct tensor *picks = &c->in[0], *p = &c->in[1], *dweights = &c->in[2];
    int64_t experts = tensor_width(p), top = tensor_width(picks);

    EACH_ELEMENT (i) {
        int64_t t = i / experts;
        double total = 0, along = 0, own = 0;
        bool is_picked = false;

        for (int64_t j = t * top; j < (t + 1) * top; j++) {
            total += get(p, t * experts + get_id(picks, j));
            along += get(p, t * experts + get_id(picks, j)) * get(dweights, j);
            if (get_id(picks, j) == i % experts) {
                own = get(dweights, j);
                is_picked = true;
            }
        }
        set(&c->out[0], i,
            is_picked && SETTINGS(c->node, top_k)->renormalizes ? (own - along / total) / total
                                                                : own);
    }
}

/* The balance term is linear in the probabilities. Gives it, and writes any `slopes`. */
static double balance_of(const struct call *c, const struct tensor *slopes, double dloss)
{
    const struct tensor *picks = &c->in[BALANCE_PICKS], *p = &c->in[BALANCE_PROBABILITIES];
    int64_t samples = tensor_dim(p, 0), experts = tensor_width(p), top = tensor_width(picks);
    int64_t all = tensor_rows(p) / MAX(samples, 1), length;
    double sum = 0;

    for (int64_t s = 0; s < samples; s++)
        for (int64_t t = 0; (length = example_length(c->in[BALANCE_LENGTHS].data, s, t, all));
             t += length)
            for (int64_t e = 0, first = s * all + t; e < experts; e++) {
                double count = 0;

                for (int64_t i = first * top; i < (first + length) * top; i++)
                    count += get_id(picks, i) == e;

                double slope = balance_factor(c) * count / (double)(length * length);
                for (int64_t token = first; token < first + length; token++) {
                    sum += slope * get(p, token * experts + e);
                    if (slopes)
                        set(slopes, token * experts + e, slope * dloss);
                }
            }
    return sum;
}

REF_KERNEL(balance)
{
    set(&c->out[0], 0, balance_of(c, NULL, 0));
}

REF_KERNEL(balance_grad)
{
    EACH_ELEMENT (i)
        set(&c->out[0], i, 0);
    balance_of(c, &c->out[0], get(&c->in[BALANCE_DLOSS], 0));
}

REF_KERNEL(count_picks)
{
    const struct tensor *picks = &c->in[BALANCE_PICKS], *lengths = &c->in[BALANCE_LENGTHS];

    EACH_ELEMENT (e) {
        double count = 0;

        for (int64_t i = 0; i < tensor_count(picks); i++)
            count += get_id(picks, i) == e &&
                     (!lengths->data || get_id(lengths, i / tensor_width(picks)));
        set(&c->out[0], e, count);
    }
}

/* Rows */

/* A token in a group, and where both are. */
struct row {
    int64_t index, group; /* among the rows, and among the held groups */
    int64_t token, pick;  /* the latter among all tokens' picks */
};

static bool next_row(const struct pick_groups *groups, struct row *row)
{
    for (row->token++; row->group < range_size(groups->held); row->group++, row->token = 0) {
        struct range experts =
            even_piece(groups->experts, groups->count, groups->held.begin + row->group);

        for (; row->token < groups->tokens; row->token++)
            for (row->pick = row->token * groups->top; row->pick < (row->token + 1) * groups->top;
                 row->pick++)
                if (groups->picks[row->pick] >= experts.begin &&
                    groups->picks[row->pick] < experts.end) {
                    row->index++;
                    return true;
                }
    }
    return false;
}

#define EACH_ROW(row, groups) \
    for (struct row row = {.index = -1, .token = -1}; next_row(&(groups), &(row));)

/* Outputs that rows are added to are summed in the workspace. */
static const struct tensor *summed_output(const struct call *c)
{
    return &c->out[c->node->op == &op_experts_input_grad ? EXPERTS_DX : 0];
}

static struct workspace_size sums_workspace(const struct call *c)
{
    return (struct workspace_size){.bytes =
                                       tensor_count(summed_output(c)) * (int64_t)sizeof(double)};
}

static double *start_sums(const struct call *c)
{
    double *sums = c->workspace;

    for (int64_t i = 0; i < tensor_count(summed_output(c)); i++)
        sums[i] = 0;
    return sums;
}

static void finish_sums(const struct call *c)
{
    const struct tensor *out = summed_output(c);

    for (int64_t i = 0; out->data && i < tensor_count(out); i++)
        set(out, i, ((const double *)c->workspace)[i] + (c->accumulate ? get(out, i) : 0));
}

/* Experts */

static int64_t place_in(const struct tensor *stack, struct row row, int64_t n, int64_t k)
{
    return (row.group * tensor_dim(stack, 1) + n) * tensor_dim(stack, 2) + k;
}

/* What the stack's adapter multiplies the row's input k by. */
static double adapter_scale(const struct call *c, int stack, struct row row, int64_t k)
{
    const struct adapter_masks masks = adapter_masks_of(c, stack);
    int64_t first = first_mask_index(&masks, batch_token(c, row.token),
                                     get_id(&c->in[EXPERTS_PICKS], row.pick));

    return adapter_factor(c, stack) * dropout_factor(c, masks.p, first + k);
}

/* Element (n, k) of the matrix that the row is multiplied by, with any adapter's share. */
static double weight_at(const struct call *c, int stack, struct row row, int64_t n, int64_t k)
{
    const struct tensor *a = &c->in[experts_a(stack)], *b = &c->in[experts_b(stack)];
    double weight = get(&c->in[stack], place_in(&c->in[stack], row, n, k)), update = 0;

    if (!a->shape)
        return weight;
    for (int64_t r = 0; r < tensor_width(b); r++)
        update += get(b, place_in(b, row, n, r)) * get(a, place_in(a, row, r, k));
    return weight + update * adapter_scale(c, stack, row, k);
}

/* The row's token, times the stack's weights for the hidden feature f. */
static double dot(const struct call *c, int stack, struct row row, int64_t f)
{
    const struct tensor *x = &c->in[EXPERTS_TOKENS];
    int64_t width = tensor_width(x);
    double sum = 0;

    for (int64_t d = 0; d < width; d++)
        sum += get(x, row.token * width + d) * (stack == EXPERTS_DOWN
                                                    ? weight_at(c, stack, row, d, f)
                                                    : weight_at(c, stack, row, f, d));
    return sum;
}

REF_KERNEL(experts)
{
    const struct pick_groups groups = pick_groups_of(c);
    int64_t width = tensor_width(&c->in[EXPERTS_TOKENS]);
    int64_t size = tensor_width(&c->out[EXPERTS_GATED]);
    double *y = start_sums(c);

    EACH_ROW(row, groups)
    for (int64_t f = 0; f < size; f++) {
        double gate = dot(c, EXPERTS_GATE, row, f), up = dot(c, EXPERTS_UP, row, f);
        double hidden = get(&c->in[EXPERTS_WEIGHTS], row.pick) * gate * sigmoid(gate) * up;

        set(&c->out[EXPERTS_GATED], row.index * size + f, gate);
        set(&c->out[EXPERTS_UPPED], row.index * size + f, up);
        for (int64_t d = 0; d < width; d++)
            y[row.token * width + d] += hidden * weight_at(c, EXPERTS_DOWN, row, d, f);
    }
    finish_sums(c);
}

REF_KERNEL(experts_input_grad)
{
    const struct pick_groups groups = pick_groups_of(c);
    const struct tensor *dy = &c->in[EXPERTS_TOKENS], *dweights = &c->out[EXPERTS_DWEIGHTS];
    int64_t width = tensor_width(dy), size = tensor_width(&c->out[EXPERTS_HIDDEN]);
    double *dx = start_sums(c);

    for (int64_t i = 0; i < tensor_count(dweights); i++)
        set(dweights, i, 0);
    EACH_ROW(row, groups)
    {
        double weight = get(&c->in[EXPERTS_WEIGHTS], row.pick), dweight = 0;

        for (int64_t f = 0; f < size; f++) {
            int64_t at = row.index * size + f;
            double gate = get(&c->in[EXPERTS_GATE_ROWS], at), s = sigmoid(gate);
            double up = get(&c->in[EXPERTS_UP_ROWS], at);
            double dhidden = dot(c, EXPERTS_DOWN, row, f);
            double dgate = dhidden * weight * up * s * (1 + gate * (1 - s));
            double dup = dhidden * weight * gate * s;

            dweight += dhidden * gate * s * up;
            set(&c->out[EXPERTS_HIDDEN], at, weight * gate * s * up);
            set(&c->out[EXPERTS_DGATED], at, dgate);
            set(&c->out[EXPERTS_DUPPED], at, dup);
            for (int64_t d = 0; c->out[EXPERTS_DX].data && d < width; d++)
                dx[row.token * width + d] += dgate * weight_at(c, EXPERTS_GATE, row, f, d) +
                                             dup * weight_at(c, EXPERTS_UP, row, f, d);
        }
        set(dweights, row.pick, dweight);
    }
    finish_sums(c);
}

REF_KERNEL(experts_weight_grad)
{
    const struct pick_groups groups = pick_groups_of(c);
    const struct tensor *x = &c->in[EXPERTS_TOKENS], *rows = &c->in[EXPERTS_ROWS];
    int64_t width = tensor_width(x), size = tensor_width(rows);
    bool is_down = c->node->op == &op_experts_down_grad;
    double *sums = start_sums(c);

    EACH_ROW(row, groups)
    for (int64_t f = 0; f < size; f++)
        for (int64_t d = 0; d < width; d++)
            sums[row.group * size * width + (is_down ? d * size + f : f * width + d)] +=
                get(rows, row.index * size + f) * get(x, row.token * width + d);
    finish_sums(c);
}

static struct workspace_size adapter_workspace(const struct call *c)
{
    int64_t count = tensor_count(&c->out[EXPERTS_DA]) + tensor_count(&c->out[EXPERTS_DB]);

    return (struct workspace_size){.bytes = count * (int64_t)sizeof(double)};
}

REF_KERNEL(experts_adapter_grad)
{
    const struct pick_groups groups = pick_groups_of(c);
    int stack = adapted_stack(c);
    const struct tensor *x = &c->in[EXPERTS_TOKENS], *rows = &c->in[EXPERTS_ROWS];
    const struct tensor *a = &c->in[experts_a(stack)], *b = &c->in[experts_b(stack)];
    int64_t width = tensor_width(x), size = tensor_width(rows);
    double *da = start_sums(c), *db = da + tensor_count(a);

    for (int64_t i = 0; i < tensor_count(b); i++)
        db[i] = 0;
    EACH_ROW(row, groups)
    for (int64_t i = 0; i < size * width; i++) {
        int64_t f = i / width, d = i % width;
        int64_t n = stack == EXPERTS_DOWN ? d : f, k = stack == EXPERTS_DOWN ? f : d;
        double dweight = get(rows, row.index * size + f) * get(x, row.token * width + d) *
                         adapter_scale(c, stack, row, k);

        for (int64_t r = 0; r < tensor_width(b); r++) {
            da[place_in(a, row, r, k)] += dweight * get(b, place_in(b, row, n, r));
            db[place_in(b, row, n, r)] += dweight * get(a, place_in(a, row, r, k));
        }
    }
    finish_sums(c);
    for (int64_t i = 0; i < tensor_count(b); i++)
        set(&c->out[EXPERTS_DB], i, db[i]);
}

/* The all-to-all */

REF_KERNEL(pack_tokens)
{
    const struct pick_groups groups = pick_groups_of(c);
    int64_t width = tensor_width(&c->out[0]);

    EACH_ROW(row, groups)
    for (int64_t d = 0; d < width; d++)
        set(&c->out[0], row.index * width + d, get(&c->in[DISPATCH_DATA], row.token * width + d));
}

REF_KERNEL(sum_tokens)
{
    const struct pick_groups groups = pick_groups_of(c);
    int64_t width = tensor_width(&c->out[0]);
    double *sums = start_sums(c);

    EACH_ROW(row, groups)
    for (int64_t d = 0; d < width; d++)
        sums[row.token * width + d] += get(&c->in[DISPATCH_DATA], row.index * width + d);
    finish_sums(c);
}

REF_KERNEL(count_tokens)
{
    const struct pick_groups groups = pick_groups_of(c);
    int64_t samples = tensor_dim(&c->in[DISPATCH_PICKS], 0);

    EACH_ELEMENT (i)
        set_id(&c->out[0], i, 0);
    EACH_ROW(row, groups)
    for (int64_t from = 0; from < groups.count; from++) {
        struct range own = even_piece(samples, groups.count, from);
        int64_t sample = row.token / (groups.tokens / samples),
                at = from * groups.count + row.group;

        set_id(&c->out[0], at, get_id(&c->out[0], at) + (sample >= own.begin && sample < own.end));
    }
}

const struct kernel ref_experts[] = {
    {.op = &op_top_k, .run = top_k},
    {.op = &op_top_k_grad, .run = top_k_grad},
    {.op = &op_balance, .run = balance},
    {.op = &op_balance_grad, .run = balance_grad},
    {.op = &op_count_picks, .run = count_picks},
    {.op = &op_experts, .run = experts, .workspace = sums_workspace},
    {.op = &op_experts_input_grad, .run = experts_input_grad, .workspace = sums_workspace},
    {.op = &op_experts_weight_grad, .run = experts_weight_grad, .workspace = sums_workspace},
    {.op = &op_experts_down_grad, .run = experts_weight_grad, .workspace = sums_workspace},
    {.op = &op_experts_adapter_grad, .run = experts_adapter_grad, .workspace = adapter_workspace},
    {.op = &op_experts_down_adapter_grad,
     .run = experts_adapter_grad,
     .workspace = adapter_workspace},
    {.op = &op_pack_tokens, .run = pack_tokens},
    {.op = &op_sum_tokens, .run = sum_tokens, .workspace = sums_workspace},
    {.op = &op_count_tokens, .run = count_tokens},
    {0},
};
