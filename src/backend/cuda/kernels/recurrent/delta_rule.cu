/* delta_rule.cu: the delta rule in chunks, in the letters of backend/recurrent.h. Only the walk
 * goes from chunk to chunk; the other blocks take all chunks at once. They meet in the workspace.
 */
#include "backend/cuda/kernels/recurrent/delta_backward.cuh"
#include "backend/cuda/kernels/recurrent/delta_forward.cuh"

namespace delta
{

/* Generation's usual call, with one position. A warp takes eight columns of a head's state. */
static void step_once(cudaStream_t stream, const arguments &a)
{
    int64_t per_head = ceil_div(a.z.value_size, LANES), size = a.z.key_size;

    for_teams<false>(stream, a.z.heads * per_head, size, WARP, [=] __device__(team t) {
        int head = t.width ? (int)quotient(t.row, per_head) : 0;
        int64_t first_key = key_head_for(&a.z, head) * size;
        chunk own = chunk_at(0, t.width ? (t.row - head * per_head) * LANES : 0, a.z.value_size);
        matrix state = {a.state + head * size * a.z.value_size, DTYPE_F32, a.z.value_size};
        auto row_of = [&](int i) { return chunk{i, own.column, own.count}; };
        floats by_q = {}, by_k = {};
        values<3> dots = {}; /* q q, k k and q k */

        for (int i = t.member; i < t.width; i += WARP) {
            float q = get(a.in[DELTA_Q], 0, first_key + i),
                  k = get(a.in[DELTA_K], 0, first_key + i);
            floats row = load(state, row_of(i));

            by_q = by_q + row * q;
            by_k = by_k + row * k;
            dots = {{dots.at[0] + q * q, dots.at[1] + k * k, dots.at[2] + q * k}};
        }
        by_q = t.sums(by_q), by_k = t.sums(by_k), dots = t.sums(dots);

        gate g = a.gate_at(0, head);
        chunk of_values = {0, head * a.z.value_size + own.column, own.count};
        float decay = expf(-g.rate), k_factor = 1 / sqrtf(dots.at[1] + (float)DELTA_EPS);
        floats u =
            (load(a.in[DELTA_V], of_values) + by_k * (-decay * k_factor)) * (g.beta * k_factor);

        for (int i = t.member; i < t.width; i += WARP)
            store(state, row_of(i),
                  load(state, row_of(i)) * decay + u * get(a.in[DELTA_K], 0, first_key + i));
        if (t.leads)
            store(a.out[0], of_values,
                  (by_q * decay + u * dots.at[2]) *
                      (a.query_length / sqrtf(dots.at[0] + (float)DELTA_EPS)));
    });
}

/* Sums a group's gradients of q or k, and takes out the part along the vector itself. */
template <typename E>
static void finish_keys(cudaStream_t stream, const arguments &a, int operand, int first_tile)
{
    matrix x = a.in[operand], dx = a.out[operand];

    for_rows(
        stream, a.z.samples * a.z.positions * a.z.key_heads, a.z.key_size, [=] __device__(team t) {
            int64_t row = quotient(t.row, a.z.key_heads), key_head = t.row - row * a.z.key_heads;
            int64_t sample = quotient(row, a.z.positions), position = row - sample * a.z.positions;
            range heads = group_of(&a.z, key_head);
            auto in_tensor = [&](chunk k) {
                return chunk{row, key_head * a.z.key_size + k.column, k.count};
            };
            auto summed = [&](chunk k) {
                floats sum = {};

                for (int64_t head = heads.begin; head < heads.end; head++) {
                    E *dense = a.unit_at(sample, position / SIDE, head)
                                   .dense<E>(first_tile + (int)k.column / SIDE);

                    sum = sum + load(matrix{dense, TYPE_OF<E>, SIDE},
                                     chunk{position % SIDE, k.column % SIDE, LANES});
                }
                return sum;
            };
            values<2> dots = {}; /* x x, and x dx */

            t.each([&](chunk k) {
                floats own = load(x, in_tensor(k));

                dots = {{dots.at[0] + sum_of(own * own), dots.at[1] + sum_of(own * summed(k))}};
            });
            dots = t.sums(dots);

            float along = dots.at[1] / (dots.at[0] + (float)DELTA_EPS);
            t.each([&](chunk k) {
                store(dx, in_tensor(k), summed(k) + load(x, in_tensor(k)) * -along);
            });
        });
}

template <typename E> static void run_chunked(cudaStream_t stream, const arguments &a)
{
    int64_t walks = a.z.samples * a.z.heads * a.at.value_tiles;

    for_blocks<preparation<E>>(stream, a.units(), a);
    if (!a.is_backward) {
        for_blocks<walk<E>>(stream, walks, a);
        for_blocks<readout<E>>(stream, a.units() * a.at.value_tiles, a);
        return;
    }
    for_blocks<readout_grad<E>>(stream, a.units() * a.at.value_tiles, a);
    for_blocks<walk<E>>(stream, 2 * walks, a);
    for_blocks<chunk_grad<E>>(stream, a.units(), a);
    finish_keys<E>(stream, a, DELTA_Q, a.at.entering_q);
    finish_keys<E>(stream, a, DELTA_K, a.at.leaving_k);
}

CUDA_KERNEL(run)
{
    const arguments a = arguments_of(c);

    if (a.resumes && a.z.positions == 1)
        step_once(state_of(backend)->stream, a);
    else if (a.at.dtype == DTYPE_BF16)
        run_chunked<bf16>(state_of(backend)->stream, a);
    else
        run_chunked<float>(state_of(backend)->stream, a);
}

} // namespace delta

const struct kernel cuda_delta_rule[] = {
    {.op = &op_delta_rule, .run = delta::run},
    {.op = &op_delta_rule_grad, .run = delta::run},
    {},
};
