/* delta_backward.cuh: the blocks that come before and after the gradient's walk. */
#ifndef APT_BACKEND_CUDA_KERNELS_RECURRENT_DELTA_BACKWARD_CUH
#define APT_BACKEND_CUDA_KERNELS_RECURRENT_DELTA_BACKWARD_CUH

#include "backend/cuda/kernels/recurrent/delta_call.cuh"

namespace delta
{

/* For each unit and tile of values: dU = P^T dY, and dS's addend, (entering * Q)^T dY. */
template <typename E> struct readout_grad {
    tile<E> left[2], dy, way;

    __device__ void run(const arguments &a, int64_t index)
    {
        const delta_records &at = a.at;
        const unit u = a.unit_at((uint32_t)index / at.value_tiles);
        int v = (uint32_t)index % at.value_tiles;

        fetch(left[0], u.dense<E>(at.p));
        fetch(dy, a.in_values(a.in[DELTA_DY], u, v));
        for (int n = 0; n <= at.key_tiles; n++) {
            arrive();
            if (n < at.key_tiles)
                fetch(left[1 - n % 2], u.dense<E>(at.entering_q + n));
            emit(u.dense<E>(n ? at.dstate_addend + (n - 1) * at.value_tiles + v : at.du + v), way,
                 multiplied<AT_B>(left[n % 2], dy));
        }
    }
};

/* For each unit: the gradients of v and of the gates. Those of q and k, as if their factors were
 * constants, take the places of entering_q and leaving_k, and dV takes dU's. */
template <typename E> struct chunk_grad {
    tile<E> t[3];
    tile<E> dqk, dkk; /* the gradients of Q K^T and K K^T; before that, T and X */
    gates g;
    /* What the gradient of a position's log decay is summed from: */
    float up_to[SIDE], after[SIDE]; /* for the positions up to this one; for those after it */
    float columns[WARPS][SIDE];     /* each warp's part of what up_to lacks */
    float whole[WARPS];             /* for all positions */

    /* Writes dV, and gives dY U^T and X U^T. */
    __device__ void grad_of_values(const arguments &a, const unit &u, fragment &dp, fragment &xu)
    {
        fetch(dqk, u.dense<E>(a.at.inverse));
        for (int v = 0; v < a.at.value_tiles; v++) {
            fetch(t[0], u.dense<E>(a.at.du + v));
            fetch(t[1], u.dense<E>(a.at.u + v));
            fetch(t[2], a.in_values(a.in[DELTA_DY], u, v));
            arrive();
            multiply<A_BT>(dp, t[2], t[1]);

            fragment x = multiplied<AT_B>(dqk, t[0]);
            write(dkk, x);
            emit(u.dense<E>(a.at.du + v), t[2], scaled(x, [&](int i) { return g.beta[i]; }));
            save(a.in_values(a.out[DELTA_V], u, v), t[2]);
            multiply<A_BT>(xu, dkk, t[1]);
            __syncthreads();
        }
    }

    /* Sets dqk and dkk, writes db, and gives the thread's part of up_to. */
    __device__ values<2> grad_within_chunk(const arguments &a, const unit &u)
    {
        fragment dp = {}, xu = {};
        values<2> rows = {}, diagonal = {};

        grad_of_values(a, u, dp, xu);
        fetch(t[0], u.dense<E>(a.at.p));
        fetch(t[1], u.dense<E>(a.at.l));
        arrive();

        fragment terms = read(t[0]), l = read(t[1]);
        EACH_OWN (n, p) {
            float factor = g.decay(i, j) * g.k_factor[j], &term = terms.at[n][p];

            term = j < i ? term * dp.at[n][p] - l.at[n][p] * xu.at[n][p] : 0;
            rows.at[p / 2] += term;
            diagonal.at[p / 2] += j == i ? xu.at[n][p] : 0;
            dp.at[n][p] *= factor * g.q_factor[i];
            xu.at[n][p] *= j < i ? -factor * g.k_factor[i] * g.beta[i] : 0;
        }
        write(dqk, dp);
        write(dkk, xu);
        EACH_OWN (n, p)
            if (p < 2) {
                float sum = sum_lanes(terms.at[n][p] + terms.at[n][p + 2], 4, WARP);

                if (lane() < 4)
                    columns[threadIdx.x / WARP][j] = sum;
            }
        with_row_sums(diagonal, [&](int i, float sum) {
            if (i < u.rows)
                set(a.out[DELTA_B], u.row + i, u.head, sum * (1 - g.beta[i]));
        });
        return rows;
    }

    /* For tile n of the keys. Adds to the thread's parts of up_to, after and whole. */
    __device__ void grad_of_keys(const arguments &a, const unit &u, int n, values<2> &own_up_to,
                                 values<2> &own_after, values<2> &own_whole)
    {
        const delta_records &at = a.at;
        fragment dq = {}, dk = {}, dk_leaving = {};

        for (int v = 0; v < at.value_tiles; v++) {
            __syncthreads();
            fetch(t[0], u.dense<E>(at.state + n * at.value_tiles + v));
            fetch(t[1], a.in_values(a.in[DELTA_DY], u, v));
            fetch(t[2], u.dense<E>(at.du + v));
            arrive();
            multiply<A_BT>(dq, t[1], t[0]);
            multiply<A_BT>(dk, t[2], t[0]);
            __syncthreads();
            fetch(t[1], u.dense<E>(at.u + v));
            fetch(t[2], u.dense<E>(at.dstate + n * at.value_tiles + v));
            arrive();
            multiply<A_BT>(dk_leaving, t[1], t[2]);
            add_dots(own_whole, read(t[0]), read(t[2]));
        }
        __syncthreads();
        fetch(t[0], a.in_keys(a.in[DELTA_Q], u, n));
        fetch(t[1], a.in_keys(a.in[DELTA_K], u, n));
        dq = scaled(dq, [&](int i) { return g.entering[i] * g.q_factor[i]; });
        dk = scaled(dk, [&](int i) { return -g.entering[i] * g.k_factor[i]; });
        dk_leaving = scaled(dk_leaving, [&](int i) { return g.leaving[i] * g.k_factor[i]; });
        arrive();
        add_dots(own_up_to, dq, read(t[0]));
        add_dots(own_up_to, dk, read(t[1]));
        add_dots(own_after, dk_leaving, read(t[1]));
        add(dk, dk_leaving);
        multiply<AB>(dq, dqk, t[1]);
        emit(u.dense<E>(at.entering_q + n), t[2], dq);
        multiply<AT_B>(dk, dqk, t[0]);
        multiply<AB>(dk, dkk, t[1]);
        multiply<AT_B>(dk, dkk, t[1]);
        emit(u.dense<E>(at.leaving_k + n), t[2], dk);
    }

    __device__ void write_decay_grads(const arguments &a, const unit &u, int position) const
    {
        gate own = a.gate_at(u.row + position, u.head);
        float sum = g.entering[SIDE - 1] * ((whole[0] + whole[1]) + (whole[2] + whole[3]));

        for (int i = 0; i < SIDE; i++)
            sum += i < position ? after[i] : up_to[i];

        float drate = own.rate == FORGETTING_RATE ? 0 : -sum;
        set(a.out[DELTA_A], u.row + position, u.head, drate * own.rate_slope);
        set(a.out[DELTA_A_LOG], u.row + position, u.head, drate * own.rate);
    }

    __device__ void run(const arguments &a, int64_t index)
    {
        const unit u = a.unit_at(index);

        for (int n = threadIdx.x; n < (int)(sizeof g / sizeof(uint4)); n += THREADS)
            start_copy((uint4 *)&g + n, (const uint4 *)&u.kept_gates() + n);

        values<2> own_up_to = grad_within_chunk(a, u), own_after = {}, own_whole = {};
        for (int n = 0; n < a.at.key_tiles; n++)
            grad_of_keys(a, u, n, own_up_to, own_after, own_whole);
        with_row_sums(own_up_to, [&](int i, float sum) {
            up_to[i] = sum - ((columns[0][i] + columns[1][i]) + (columns[2][i] + columns[3][i]));
        });
        with_row_sums(own_after, [&](int i, float sum) { after[i] = sum; });

        float of_warp = sum_lanes(own_whole.at[0] + own_whole.at[1], 1, WARP);
        if (lane() == 0)
            whole[threadIdx.x / WARP] = of_warp;
        __syncthreads();
        if ((int)threadIdx.x < u.rows)
            write_decay_grads(a, u, threadIdx.x);
    }
};

} // namespace delta

#endif
