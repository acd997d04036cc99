/* recurrent.c: the reference causal convolution and delta rule, one position at a time. */
#include "backend/recurrent.h"

#include <math.h>

#include "backend/ref/element.h"

/* The convolution */

static int64_t taps_of(const struct call *c)
{
    return SETTINGS(c->node, causal_conv)->taps;
}

/* How many rows the result at this one reads. */
static int64_t taps_at(const struct call *c, int64_t row)
{
    return MIN(taps_of(c), position_of_row(&c->in[CONV_X], &c->in[CONV_POSITIONS], row) + 1);
}

/* Rows below 0 are the state's. */
static double x_at(const struct call *c, int64_t row, int64_t n)
{
    int64_t width = tensor_width(&c->in[CONV_X]);

    return row < 0 ? c->state[(taps_of(c) - 1 + row) * width + n]
                   : get(&c->in[CONV_X], row * width + n);
}

/* The index of the weight for the row that lies so far back. */
static int64_t tap(const struct call *c, int64_t n, int64_t back)
{
    return (n + 1) * taps_of(c) - 1 - back;
}

static double convolved(const struct call *c, int64_t row, int64_t n)
{
    double sum = 0;

    for (int64_t back = 0; back < taps_at(c, row); back++)
        sum += get(&c->in[CONV_WEIGHT], tap(c, n, back)) * x_at(c, row - back, n);
    return sum;
}

REF_KERNEL(causal_conv)
{
    int64_t rows = tensor_rows(&c->out[0]), width = tensor_width(&c->out[0]), kept = taps_of(c) - 1;

    EACH_ELEMENT (i) {
        double z = convolved(c, i / width, i % width);

        put(c, i, SETTINGS(c->node, causal_conv)->silu ? z * sigmoid(z) : z);
    }
    for (int64_t i = 0; c->state && i < kept * width; i++)
        c->state[i] = (float)x_at(c, rows - kept + i / width, i % width);
}

/* The gradient of the sum, before any silu. */
static double dz_at(const struct call *c, int64_t row, int64_t n)
{
    double z = convolved(c, row, n), s = sigmoid(z);

    return get(&c->in[CONV_DY], row * tensor_width(&c->in[CONV_DY]) + n) *
           (SETTINGS(c->node, causal_conv)->silu ? s + z * s * (1 - s) : 1);
}

REF_KERNEL(causal_conv_grad)
{
    int64_t rows = tensor_rows(&c->out[0]), width = tensor_width(&c->out[0]);

    for (int64_t n = 0; n < width; n++) {
        double dweight[MOST_TAPS] = {0};

        for (int64_t row = 0; row < rows; row++) {
            double dx = 0;

            for (int64_t on = 0; on < taps_of(c) && row + on < rows; on++) {
                double dz = on < taps_at(c, row + on) ? dz_at(c, row + on, n) : 0;

                dx += dz * get(&c->in[CONV_WEIGHT], tap(c, n, on));
                dweight[on] += dz * x_at(c, row, n);
            }
            set(&c->out[CONV_X], row * width + n, dx);
        }
        for (int64_t back = 0; c->node->out[CONV_WEIGHT] && back < taps_of(c); back++)
            set(&c->out[CONV_WEIGHT], tap(c, n, back), dweight[back]);
    }
}

/* The delta rule */

/* One value head at one position. */
struct step {
    int64_t key_at, value_at, gate_at; /* in q and k; in v and y; in a and b */
    double q[MOST_KEY_SIZE], k[MOST_KEY_SIZE], q_factor, k_factor; /* scaled, and by what */
    double rate, rate_slope;                                       /* the latter by a */
    double decay, beta;
};

/* Scales a head of q or k to that length, and gives the factor. */
static double scale_to(double length, const struct tensor *t, int64_t at, int64_t size, double *x)
{
    double squares = DELTA_EPS;

    for (int64_t i = 0; i < size; i++)
        squares += pow(get(t, at + i), 2);
    for (int64_t i = 0; i < size; i++)
        x[i] = get(t, at + i) * length / sqrt(squares);
    return length / sqrt(squares);
}

static struct step step_at(const struct call *c, const struct delta_sizes *z, int64_t row,
                           int64_t head)
{
    struct step s = {
        .key_at = (row * z->key_heads + key_head_for(z, head)) * z->key_size,
        .value_at = (row * z->heads + head) * z->value_size,
        .gate_at = row * z->heads + head,
    };
    double a = get(&c->in[DELTA_A], s.gate_at) + get(&c->in[DELTA_DT_BIAS], head);
    double speed = exp(get(&c->in[DELTA_A_LOG], head));

    s.q_factor =
        scale_to(1 / sqrt((double)z->key_size), &c->in[DELTA_Q], s.key_at, z->key_size, s.q);
    s.k_factor = scale_to(1, &c->in[DELTA_K], s.key_at, z->key_size, s.k);
    s.rate = speed * (fmax(a, 0) + log1p(exp(-fabs(a))));
    s.rate_slope = speed * sigmoid(a);
    s.decay = position_of_row(&c->in[DELTA_A], &c->in[DELTA_POSITIONS], row) ? exp(-s.rate) : 0;
    s.beta = sigmoid(get(&c->in[DELTA_B], s.gate_at));
    return s;
}

/* Of x and column n of a state. */
static double dot_column(const struct delta_sizes *z, const double *x, const double *state,
                         int64_t n)
{
    double sum = 0;

    for (int64_t i = 0; i < z->key_size; i++)
        sum += x[i] * state[i * z->value_size + n];
    return sum;
}

/* Feature n of v, less what the decayed state holds for the key. */
static double prediction_error(const struct call *c, const struct delta_sizes *z,
                               const struct step *s, const double *before, int64_t n)
{
    return get(&c->in[DELTA_V], s->value_at + n) - s->decay * dot_column(z, s->k, before, n);
}

/* The two states may be one. */
static void advance(const struct call *c, const struct delta_sizes *z, const struct step *s,
                    const double *before, double *after)
{
    for (int64_t n = 0; n < z->value_size; n++) {
        double u = s->beta * prediction_error(c, z, s, before, n);

        for (int64_t i = 0, at = n; i < z->key_size; i++, at += z->value_size)
            after[at] = s->decay * before[at] + s->k[i] * u;
    }
}

static struct workspace_size one_state(const struct call *c)
{
    struct delta_sizes z = delta_sizes_of(c);

    return (struct workspace_size){.bytes = z.key_size * z.value_size * (int64_t)sizeof(double)};
}

REF_KERNEL(delta_rule)
{
    const struct delta_sizes z = delta_sizes_of(c);
    int64_t size = z.key_size * z.value_size;
    double *state = c->workspace;

    for (int64_t task = 0; task < z.samples * z.heads; task++) {
        int64_t first_row = task / z.heads * z.positions, head = task % z.heads;

        for (int64_t i = 0; i < size; i++)
            state[i] = resumes(c) ? c->state[head * size + i] : 0;
        for (int64_t t = 0; t < z.positions; t++) {
            struct step s = step_at(c, &z, first_row + t, head);

            advance(c, &z, &s, state, state);
            for (int64_t n = 0; n < z.value_size; n++)
                put(c, s.value_at + n, dot_column(&z, s.q, state, n));
        }
        for (int64_t i = 0; c->state && i < size; i++)
            c->state[head * size + i] = (float)state[i];
    }
}

/* For one sample and key head. */
struct history {
    double *states; /* before each position, and after the last */
    double *dstate;
    double *dq, *dk; /* [positions, key_size], of the scaled ones, summed over the group */
};

static struct workspace_size history_size(const struct call *c)
{
    struct delta_sizes z = delta_sizes_of(c);
    int64_t count = ((z.positions + 2) * z.value_size + 2 * z.positions) * z.key_size;

    return (struct workspace_size){.bytes = count * (int64_t)sizeof(double)};
}

/* Takes dstate from after position t to before it. */
static void step_back(const struct call *c, const struct delta_sizes *z, const struct step *s,
                      const struct history *h, int64_t t)
{
    const double *before = h->states + t * z->key_size * z->value_size;
    const double *after = before + z->key_size * z->value_size;
    double *dq = h->dq + t * z->key_size, *dk = h->dk + t * z->key_size, dbeta = 0, drate = 0;

    for (int64_t n = 0; n < z->value_size; n++) {
        double dy = get(&c->in[DELTA_DY], s->value_at + n),
               r = prediction_error(c, z, s, before, n);

        for (int64_t i = 0, at = n; i < z->key_size; i++, at += z->value_size) {
            dq[i] += after[at] * dy;
            h->dstate[at] += s->q[i] * dy;
        }

        double du = dot_column(z, s->k, h->dstate, n), dv = s->beta * du;
        for (int64_t i = 0, at = n; i < z->key_size; i++, at += z->value_size) {
            dk[i] += h->dstate[at] * s->beta * r - s->decay * before[at] * dv;
            h->dstate[at] = s->decay * (h->dstate[at] - s->k[i] * dv);
            drate -= h->dstate[at] * before[at];
        }
        dbeta += du * r;
        set(&c->out[DELTA_V], s->value_at + n, dv);
    }
    set(&c->out[DELTA_A], s->gate_at, drate * s->rate_slope);
    set(&c->out[DELTA_B], s->gate_at, dbeta * s->beta * (1 - s->beta));
    set(&c->out[DELTA_A_LOG], s->gate_at, drate * s->rate);
}

/* Writes the gradient of what scale_to read, given that of its result x. */
static void unscale(const struct tensor *out, int64_t at, int64_t size, double length,
                    double factor, const double *x, const double *dx)
{
    double along = 0;

    for (int64_t i = 0; i < size; i++)
        along += x[i] * dx[i] / (length * length);
    for (int64_t i = 0; i < size; i++)
        set(out, at + i, factor * (dx[i] - x[i] * along));
}

static void group_grad(const struct call *c, const struct delta_sizes *z, int64_t first_row,
                       struct range heads)
{
    int64_t size = z->key_size * z->value_size, keys = z->key_size;
    struct history h = {.states = memset(c->workspace, 0, (size_t)history_size(c).bytes)};

    h.dstate = h.states + (z->positions + 1) * size;
    h.dq = h.dstate + size;
    h.dk = h.dq + z->positions * keys;
    for (int64_t head = heads.begin; head < heads.end; head++) {
        for (int64_t t = 0; t < z->positions; t++) {
            struct step s = step_at(c, z, first_row + t, head);

            advance(c, z, &s, h.states + t * size, h.states + (t + 1) * size);
        }
        memset(h.dstate, 0, (size_t)size * sizeof *h.dstate);
        for (int64_t t = z->positions - 1; t >= 0; t--) {
            struct step s = step_at(c, z, first_row + t, head);

            step_back(c, z, &s, &h, t);
        }
    }
    for (int64_t t = 0; t < z->positions; t++) {
        struct step s = step_at(c, z, first_row + t, heads.begin);

        unscale(&c->out[DELTA_Q], s.key_at, keys, 1 / sqrt((double)keys), s.q_factor, s.q,
                h.dq + t * keys);
        unscale(&c->out[DELTA_K], s.key_at, keys, 1, s.k_factor, s.k, h.dk + t * keys);
    }
}

REF_KERNEL(delta_rule_grad)
{
    const struct delta_sizes z = delta_sizes_of(c);

    for (int64_t task = 0; task < z.samples * z.key_heads; task++)
        group_grad(c, &z, task / z.key_heads * z.positions, group_of(&z, task % z.key_heads));
}

const struct kernel ref_recurrent[] = {
    {.op = &op_causal_conv, .run = causal_conv},
    {.op = &op_causal_conv_grad, .run = causal_conv_grad},
    {.op = &op_delta_rule, .run = delta_rule, .workspace = one_state},
    {.op = &op_delta_rule_grad, .run = delta_rule_grad, .workspace = history_size},
    {0},
};
