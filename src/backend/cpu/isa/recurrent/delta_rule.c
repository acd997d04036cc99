/* delta_rule.c: the delta rule in chunks, in the letters of backend/recurrent.h. A task is one
 * sample's key head with its group of value heads, which share the products of Q and K. Backward,
 * a first pass keeps each chunk's S and U. */
#include "backend/cpu/isa/functions.h"
#include "backend/cpu/isa/recurrent/sheets.h"
#include "backend/recurrent.h"

enum { SIDE = 48 }; /* positions in a chunk: whole tiles in both directions */

/* One value head's, over one chunk. */
struct gates {
    float rate[SIDE], rate_slope[SIDE], decay[SIDE], beta[SIDE]; /* the slope is by a */
    float entering[SIDE], leaving[SIDE];
};

struct task {
    const struct call *call;
    struct delta_sizes z;
    int64_t sample_row, key_head;
    struct range heads;

    /* The current chunk. */
    int64_t row, count;
    float q_factors[SIDE], k_factors[SIDE]; /* that scaled them */
    struct sheet q, k, keys_across, qk, kk;
    struct sheet dq, dk, dqk, dkk; /* summed over the group */

    /* Its current head. */
    int64_t head;
    struct gates gates;
    struct sheet decays, p, minus_l;
    struct sheet u, y, x, by_keys; /* y is dY on the way back; the last two are for any use */
    struct sheet u_across, dstate_across, dy_u, x_u;

    struct sheet state;                /* the first head's S, or its dS on the way back */
    struct sheet kept_state, kept_u;   /* the first chunk's and head's S^T and U */
    int64_t state_floats, kept_floats; /* from those to the next */
};

static int64_t floats_taken(const struct carving *room)
{
    return room->bytes / (int64_t)sizeof(float);
}

/* Gives the floats that it takes. */
static int64_t lay_out(struct task *t, void *memory)
{
    int64_t keys = t->z.key_size, values = t->z.value_size,
            group = MIN(t->z.group_size, t->z.heads);
    struct carving room = {.memory = memory};
    struct sheet *const squares[] = {&t->qk, &t->kk,      &t->dqk,  &t->dkk, &t->decays,
                                     &t->p,  &t->minus_l, &t->dy_u, &t->x_u};
    struct sheet *const of_keys[] = {&t->q, &t->k, &t->dq, &t->dk, &t->by_keys};
    struct sheet *const of_values[] = {&t->u, &t->y, &t->x};

    for (int i = 0; i < COUNT(squares); i++)
        *squares[i] = ISA(take_sheet)(&room, SIDE, SIDE);
    for (int i = 0; i < COUNT(of_keys); i++)
        *of_keys[i] = ISA(take_sheet)(&room, SIDE, keys);
    for (int i = 0; i < COUNT(of_values); i++)
        *of_values[i] = ISA(take_sheet)(&room, SIDE, values);
    t->keys_across = ISA(take_sheet)(&room, keys, SIDE);
    t->u_across = ISA(take_sheet)(&room, values, SIDE);
    t->dstate_across = ISA(take_sheet)(&room, values, keys);

    int64_t start = floats_taken(&room);
    t->state = ISA(take_sheet)(&room, keys, values);
    t->state_floats = floats_taken(&room) - start;
    carve(&room, (MAX(group, 1) - 1) * t->state_floats * (int64_t)sizeof(float));
    start = floats_taken(&room);
    if (t->call->node->op == &op_delta_rule)
        return start;
    t->kept_state = ISA(take_sheet)(&room, values, keys);
    t->kept_u = ISA(take_sheet)(&room, SIDE, values);
    t->kept_floats = floats_taken(&room) - start;
    return start + ceil_div(t->z.positions, SIDE) * group * t->kept_floats;
}

static struct workspace_size room_for_task(const struct call *c)
{
    return floats_per_thread(lay_out(&(struct task){.call = c, .z = delta_sizes_of(c)}, NULL));
}

/* The chunk's rows of a sheet, and its square. */
static struct sheet tall(const struct task *t, struct sheet s)
{
    return sheet_part(s, t->count, s.columns);
}

static struct sheet square(const struct task *t, struct sheet s)
{
    return sheet_part(s, t->count, t->count);
}

static struct sheet head_state(const struct task *t)
{
    struct sheet s = t->state;

    s.at += (t->head - t->heads.begin) * t->state_floats;
    return s;
}

/* kept_state or kept_u, for this chunk and head. */
static struct sheet kept(const struct task *t, struct sheet s)
{
    int64_t chunk = (t->row - t->sample_row) / SIDE;

    s.at += (chunk * range_size(t->heads) + t->head - t->heads.begin) * t->kept_floats;
    return s;
}

/* Row i of the chunk, in a head of that size. */
static const float *read_head(const struct task *t, int input, int64_t i, int64_t head,
                              int64_t size, float *spare)
{
    const struct tensor *in = &t->call->in[input];
    int64_t at = (t->row + i) * in->pitch + head * size;

    prefetch(in->data, in->dtype, at + 4 * in->pitch, size);
    return read_floats(in, at, size, spare);
}

static void write_head(const struct task *t, int output, int64_t head, struct sheet from)
{
    const struct tensor *out = &t->call->out[output];

    for (int64_t i = 0; i < t->count; i++)
        ISA(narrow)
    (sheet_row(from, i), from.columns, out->dtype,
     element_at(out->data, out->dtype, (t->row + i) * out->pitch + head * from.columns));
}

static void read_scaled(const struct task *t, int input, float length, struct sheet to,
                        float *factors)
{
    for (int64_t i = 0; i < t->count; i++) {
        const float *x = read_head(t, input, i, t->key_head, to.columns, sheet_row(to, i));

        factors[i] = length / sqrtf(dot_floats(x, x, to.columns) + (float)DELTA_EPS);
        scale_floats(sheet_row(to, i), x, factors[i], to.columns);
    }
}

static float query_length(const struct task *t)
{
    return 1 / sqrtf((float)t->z.key_size);
}

static void open_chunk(struct task *t, int64_t position, bool with_queries)
{
    t->row = t->sample_row + position;
    t->count = MIN(SIDE, t->z.positions - position);
    read_scaled(t, DELTA_K, 1, t->k, t->k_factors);

    struct sheet across = ISA(transpose_sheet)(t->keys_across, tall(t, t->k));
    ISA(multiply_sheets)(t->kk, tall(t, t->k), across, LOWER_RESULT);
    if (!with_queries)
        return;
    read_scaled(t, DELTA_Q, query_length(t), t->q, t->q_factors);
    ISA(multiply_sheets)(t->qk, tall(t, t->q), across, LOWER_RESULT);
}

static float element(const struct tensor *x, int64_t row, int64_t column)
{
    return element_get(x->data, x->dtype, row * x->pitch + column);
}

static void read_gates(struct task *t)
{
    const struct tensor *in = t->call->in;
    struct gates *g = &t->gates;
    float speed = fast_exp_unbounded(element(&in[DELTA_A_LOG], 0, t->head));
    float a[SIDE] = {0}, b[SIDE] = {0}, goes_on[SIDE] = {0};

    for (int64_t i = 0; i < t->count; i++) {
        a[i] = element(&in[DELTA_A], t->row + i, t->head) + element(&in[DELTA_DT_BIAS], 0, t->head);
        b[i] = element(&in[DELTA_B], t->row + i, t->head);
        goes_on[i] = position_of_row(&in[DELTA_A], &in[DELTA_POSITIONS], t->row + i) ? 1.0F : 0;
    }
#pragma omp simd
    for (int i = 0; i < SIDE; i++) {
        g->rate[i] = speed * ((a[i] < 0 ? 0 : a[i]) + fast_log1p(fast_exp(-fabsf(a[i]))));
        g->rate_slope[i] = speed * fast_sigmoid(a[i]);
        g->decay[i] = goes_on[i] * fast_exp(-g->rate[i]);
        g->beta[i] = fast_sigmoid(b[i]);
    }
}

/* Decays are products, since differences of summed rates would lose a small rate after a large. */
static void open_head(struct task *t, int64_t head)
{
    struct gates *g = &t->gates;

    t->head = head;
    read_gates(t);
    for (int i = 0; i < t->count; i++) {
        const float *above = sheet_row(t->decays, MAX(i - 1, 0));
        const float *qk = sheet_row(t->qk, i), *kk = sheet_row(t->kk, i);
        float *d = sheet_row(t->decays, i), *p = sheet_row(t->p, i), *l = sheet_row(t->minus_l, i);
        float decay = g->decay[i], beta = g->beta[i];

        g->entering[i] = i ? g->entering[i - 1] * decay : decay;
#pragma omp simd
        for (int j = 0; j < SIDE; j++) {
            float spanned = above[j] * decay, score = qk[j], overlap = kk[j];

            spanned = j < i ? spanned : (float)(j == i);
            d[j] = spanned;
            p[j] = j <= i ? score * spanned : 0;
            l[j] = j < i ? -beta * overlap * spanned : 0;
        }
    }
    memcpy(g->leaving, sheet_row(t->decays, t->count - 1), sizeof g->leaving);
}

static void find_writes(const struct task *t, struct sheet u)
{
    ISA(multiply_sheets)(u, tall(t, t->k), head_state(t), OVERWRITES);
    for (int64_t i = 0; i < t->count; i++) {
        const float *v = read_head(t, DELTA_V, i, t->head, u.columns, t->x.at);
        float *row = sheet_row(u, i), beta = t->gates.beta[i], entering = t->gates.entering[i];

#pragma omp simd
        for (int64_t n = 0; n < u.columns; n++)
            row[n] = beta * fused(-entering, row[n], v[n]);
    }
    ISA(solve_sheets)(square(t, t->minus_l), u, LOWER_FACTOR);
}

static void advance_state(const struct task *t, struct sheet u)
{
    scale_rows(t->x, u, t->gates.leaving);
    scale_sheet(head_state(t), t->gates.entering[t->count - 1]);
    ISA(multiply_sheets)
    (head_state(t), sheet_part(t->keys_across, t->z.key_size, t->count), t->x, ADDS);
}

static void clear_states(struct task *t)
{
    for (t->head = t->heads.begin; t->head < t->heads.end; t->head++)
        clear_sheet(head_state(t));
}

/* From or to the call's. */
static void copy_states(struct task *t, bool to_call)
{
    int64_t keys = t->z.key_size, values = t->z.value_size;

    for (t->head = t->heads.begin; t->head < t->heads.end; t->head++)
        for (int64_t i = 0; i < keys; i++) {
            float *own = sheet_row(head_state(t), i);
            float *calls = t->call->state + (t->head * keys + i) * values;

            memcpy(to_call ? calls : own, to_call ? own : calls, (size_t)values * sizeof *own);
        }
}

static void forward_task(struct task *t)
{
    if (resumes(t->call))
        copy_states(t, false);
    else
        clear_states(t);
    for (int64_t position = 0; position < t->z.positions; position += SIDE) {
        open_chunk(t, position, true);
        for (int64_t head = t->heads.begin; head < t->heads.end; head++) {
            struct sheet u = tall(t, t->u), y = tall(t, t->y);

            open_head(t, head);
            find_writes(t, u);
            ISA(multiply_sheets)(y, tall(t, t->q), head_state(t), OVERWRITES);
            scale_rows(y, y, t->gates.entering);
            ISA(multiply_sheets)(y, square(t, t->p), u, ADDS | LOWER_FACTOR);
            write_head(t, 0, head, y);
            advance_state(t, u);
        }
    }
    if (t->call->state)
        copy_states(t, true);
}

/* Backward */

/* What the gradients of a chunk's log decays are summed from. */
struct decay_terms {
    float up_to[SIDE]; /* for each position up to this one */
    float after[SIDE]; /* for each position after this one */
};

static void set_gate_grad(const struct task *t, int output, int64_t i, float x)
{
    const struct tensor *out = &t->call->out[output];

    element_set(out->data, out->dtype, (t->row + i) * out->pitch + t->head, x);
}

static void read_dy(const struct task *t)
{
    for (int64_t i = 0; i < t->count; i++) {
        float *row = sheet_row(t->y, i);

        scale_floats(row, read_head(t, DELTA_DY, i, t->head, t->y.columns, row), 1, t->y.columns);
    }
}

/* Through P and L, to the products of Q and K and to the gates. */
static void grad_within_chunk(const struct task *t, struct sheet u, struct decay_terms *terms)
{
    struct sheet across = ISA(transpose_sheet)(t->u_across, u);
    float *up_to = terms->up_to;

    ISA(multiply_sheets)(t->dy_u, tall(t, t->y), across, LOWER_RESULT);
    ISA(multiply_sheets)(t->x_u, tall(t, t->x), across, LOWER_RESULT);
    for (int64_t row = 0; row < t->count; row++) {
        const float *dp = sheet_row(t->dy_u, row), *xu = sheet_row(t->x_u, row);
        const float *d = sheet_row(t->decays, row), *p = sheet_row(t->p, row);
        const float *minus_l = sheet_row(t->minus_l, row);
        float *dqk = sheet_row(t->dqk, row), *dkk = sheet_row(t->dkk, row);
        float beta = t->gates.beta[row], sums[MOST_LANES] = {0};

        IN_LANES(row, {
            float term = fused(dp[i], p[i], xu[i] * minus_l[i]);

            dqk[i] = fused(dp[i], d[i], dqk[i]);
            dkk[i] = fused(-beta * xu[i], d[i], dkk[i]);
            up_to[i] -= term;
            sums[lane] += term;
        });
        dqk[row] += dp[row];
        up_to[row] += lanes_total(sums);
        set_gate_grad(t, DELTA_B, row, (1 - beta) * xu[row]);
    }
}

/* Adds a b to the gradient of Q or K, and each row's dot product with that one's to `terms`. */
static void grad_through_state(const struct task *t, int input, struct sheet a, struct sheet b,
                               float *terms)
{
    struct sheet x = input == DELTA_Q ? t->q : t->k, dx = input == DELTA_Q ? t->dq : t->dk;

    ISA(multiply_sheets)(t->by_keys, a, b, OVERWRITES);
    for (int64_t i = 0; i < t->count; i++) {
        terms[i] += dot_floats(sheet_row(t->by_keys, i), sheet_row(x, i), x.columns);
        add_floats(sheet_row(dx, i), sheet_row(t->by_keys, i), x.columns);
    }
}

static void write_decay_grads(const struct task *t, const struct decay_terms *terms)
{
    const struct gates *g = &t->gates;
    float from_later[SIDE + 1] = {0}, from_earlier = 0;

    for (int64_t i = t->count - 1; i >= 0; i--)
        from_later[i] = from_later[i + 1] + terms->up_to[i];
    for (int64_t i = 0; i < t->count; from_earlier += terms->after[i++]) {
        float drate = g->decay[i] == 0 ? 0 : -(from_later[i] + from_earlier);

        set_gate_grad(t, DELTA_A, i, drate * g->rate_slope[i]);
        set_gate_grad(t, DELTA_A_LOG, i, drate * g->rate[i]);
    }
}

static void backward_head(const struct task *t)
{
    const struct gates *g = &t->gates;
    struct sheet dy = tall(t, t->y), x = tall(t, t->x), u = tall(t, kept(t, t->kept_u));
    struct sheet dstate = head_state(t), state_across = kept(t, t->kept_state);
    struct sheet dstate_across = ISA(transpose_sheet)(t->dstate_across, dstate);
    struct decay_terms terms = {0};
    float whole_decay = g->entering[t->count - 1];

    read_dy(t);
    ISA(multiply_sheets)(x, tall(t, t->k), dstate, OVERWRITES);
    scale_rows(x, x, g->leaving);
    ISA(multiply_sheets)(x, sheet_transposed(square(t, t->p)), dy, ADDS | UPPER_FACTOR);
    ISA(solve_sheets)(sheet_transposed(square(t, t->minus_l)), x, UPPER_FACTOR);
    grad_within_chunk(t, u, &terms);
    scale_rows(x, x, g->beta);
    write_head(t, DELTA_V, t->head, x);

    scale_rows(u, u, g->leaving);
    grad_through_state(t, DELTA_K, u, dstate_across, terms.after);
    for (int64_t n = 0; n < state_across.rows; n++)
        terms.up_to[t->count - 1] +=
            whole_decay *
            dot_floats(sheet_row(state_across, n), sheet_row(dstate_across, n), t->z.key_size);

    scale_rows(dy, dy, g->entering);
    for (int64_t i = 0; i < t->count; i++)
        scale_floats(sheet_row(x, i), sheet_row(x, i), -g->entering[i], x.columns);
    grad_through_state(t, DELTA_Q, dy, state_across, terms.up_to);
    grad_through_state(t, DELTA_K, x, state_across, terms.up_to);
    write_decay_grads(t, &terms);

    scale_sheet(dstate, whole_decay);
    ISA(multiply_sheets)(dstate, sheet_transposed(tall(t, t->q)), dy, ADDS);
    ISA(multiply_sheets)(dstate, sheet_transposed(tall(t, t->k)), x, ADDS);
}

/* Writes the gradient of what read_scaled read, given that of its result x. */
static void write_unscaled(const struct task *t, int output, float length, const float *factors,
                           struct sheet x, struct sheet dx)
{
    for (int64_t i = 0; i < t->count; i++) {
        float *row = sheet_row(dx, i), along = dot_floats(sheet_row(x, i), row, x.columns);

        add_scaled(row, sheet_row(x, i), -along / (length * length), x.columns);
    }
    scale_rows(dx, tall(t, dx), factors);
    write_head(t, output, t->key_head, dx);
}

static void backward_chunk(struct task *t)
{
    const struct sheet sums[] = {t->dq, t->dk, t->dqk, t->dkk};
    struct sheet dqk = square(t, t->dqk), dkk = square(t, t->dkk);

    for (int i = 0; i < COUNT(sums); i++)
        clear_sheet(sums[i]);
    for (int64_t head = t->heads.begin; head < t->heads.end; head++) {
        open_head(t, head);
        backward_head(t);
    }
    ISA(multiply_sheets)(t->dq, dqk, t->k, ADDS | LOWER_FACTOR);
    ISA(multiply_sheets)(t->dk, sheet_transposed(dqk), t->q, ADDS | UPPER_FACTOR);
    ISA(multiply_sheets)(t->dk, dkk, t->k, ADDS | LOWER_FACTOR);
    ISA(multiply_sheets)(t->dk, sheet_transposed(dkk), t->k, ADDS | UPPER_FACTOR);
    write_unscaled(t, DELTA_Q, query_length(t), t->q_factors, t->q, t->dq);
    write_unscaled(t, DELTA_K, 1, t->k_factors, t->k, t->dk);
}

static void backward_task(struct task *t)
{
    int64_t position = 0;

    clear_states(t);
    for (; position < t->z.positions; position += SIDE) {
        open_chunk(t, position, false);
        for (int64_t head = t->heads.begin; head < t->heads.end; head++) {
            open_head(t, head);

            struct sheet u = tall(t, kept(t, t->kept_u));
            ISA(transpose_sheet)(kept(t, t->kept_state), head_state(t));
            find_writes(t, u);
            advance_state(t, u);
        }
    }
    clear_states(t);
    while ((position -= SIDE) >= 0) {
        open_chunk(t, position, true);
        backward_chunk(t);
    }
}

static void run_tasks(const struct backend *backend, const struct call *c)
{
    const struct delta_sizes z = delta_sizes_of(c);

#pragma omp parallel for schedule(dynamic) \
    num_threads(threads_for(backend, tensor_count(&c->in[DELTA_V]) * z.key_size))
    for (int64_t index = 0; index < z.samples * z.key_heads; index++) {
        struct task t = {.call = c,
                         .z = z,
                         .sample_row = index / z.key_heads * z.positions,
                         .key_head = index % z.key_heads,
                         .heads = group_of(&z, index % z.key_heads)};

        lay_out(&t, own_workspace(c));
        (c->node->op == &op_delta_rule ? forward_task : backward_task)(&t);
    }
}

const struct kernel ISA(delta_rule)[] = {
    {.op = &op_delta_rule, .run = run_tasks, .workspace = room_for_task},
    {.op = &op_delta_rule_grad, .run = run_tasks, .workspace = room_for_task},
    {0},
};
