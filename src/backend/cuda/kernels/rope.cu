/* rope.cu: rotary positions. An angle is reduced in double, as positions reach the millions. That
 * costs more than the memory traffic, so a thread uses its angles on several heads. */
#include "backend/cuda/kernels/chunks.cuh"
#include "ops/positions/rope.h"

constexpr int HEADS_PER_THREAD = 4;

/* Radians become turns, in which the angle is reduced. */
static const char *upload_turns(const backend *backend, const call *c)
{
    const rope_settings *s = SETTINGS(c->node, rope);

    if (cuda_constants(state_of(backend), c->node))
        return nullptr;

    double *turns = (double *)arena_alloc(state_of(backend)->arena, s->pairs, sizeof(double));
    for (int64_t i = 0; i < s->pairs; i++)
        turns[i] = s->frequencies[i] / (2 * M_PI);
    cuda_keep_constants(backend, c->node, turns, s->pairs * (int64_t)sizeof(double));
    return nullptr;
}

/* A launch's row is a few heads of one token, and its columns are the pairs. */
template <bool PLAIN> CUDA_KERNEL(turn)
{
    const tensor *t = &c->in[0];
    const rope_settings *s = SETTINGS(c->node, rope);
    int64_t head_size = s->head_size, pairs = s->pairs, width = tensor_width(t);
    int64_t groups = ceil_div(width, HEADS_PER_THREAD * head_size);
    int64_t first = t->box.at[1].begin, length = tensor_dim(t, 1);
    const int32_t *positions = (const int32_t *)c->in[1].data;
    matrix x = matrix_of(t), y = matrix_of(&c->out[0]);
    const double *turns = (const double *)cuda_constants(state_of(backend), c->node);
    float factor = (float)s->attention_factor, sign = c->node->op == &op_rope_grad ? -1 : 1;

    for_chunks<PLAIN>(
        state_of(backend)->stream, tensor_rows(t) * groups, pairs, [=] __device__(chunk k) {
            int64_t token = quotient(k.row, groups);
            int64_t head = (k.row - token * groups) * HEADS_PER_THREAD * head_size;
            int64_t position =
                positions ? positions[token] : first + token - quotient(token, length) * length;
            floats sines, cosines;

            EACH_LANE (i) {
                double angle = i < k.count ? (double)position * turns[k.column + i] : 0;

                sincospif(2 * sign * (float)(angle - rint(angle)), &sines.at[i], &cosines.at[i]);
            }
            for (int i = 0; i < HEADS_PER_THREAD && head < width; i++, head += head_size) {
                chunk own = {token, head + k.column, k.count, k.is_plain}, partner = own;

                partner.column += pairs;
                floats u = load(x, own), v = load(x, partner);
                store(y, own, (u * cosines + v * sines * -1) * factor);
                store(y, partner, (v * cosines + u * sines) * factor);
            }
        });
}

CUDA_KERNEL(rope)
{
    const tensor *t = &c->in[0];
    const rope_settings *s = SETTINGS(c->node, rope);
    int64_t head_size = s->head_size, turned = 2 * s->pairs, heads = tensor_width(t) / head_size;
    matrix x = matrix_of(t), y = matrix_of(&c->out[0]);
    bool is_plain = are_plain({x, y}) && (head_size | s->pairs) % LANES == 0;

    (is_plain ? turn<true> : turn<false>)(backend, c);
    if (x.data != y.data)
        for_chunks(state_of(backend)->stream, tensor_rows(t) * heads, head_size - turned,
                   [=] __device__(chunk k) {
                       int64_t token = quotient(k.row, heads), head = k.row - token * heads;
                       chunk rest = {token, head * head_size + turned + k.column, k.count};

                       store(y, rest, load(x, rest));
                   });
}

const struct kernel cuda_rope[] = {
    {.op = &op_rope, .run = rope, .prepare = upload_turns},
    {.op = &op_rope_grad, .run = rope, .prepare = upload_turns},
    {},
};
