/* delta_forward.cuh: the blocks of the forward pass, which the backward pass also begins with.
 * With T = (I + L)^-1 and W = T (beta * entering * K), a chunk's U is T (beta * V) - W S. So all
 * but two products can be made for every chunk at once. */
#ifndef APT_BACKEND_CUDA_KERNELS_RECURRENT_DELTA_FORWARD_CUH
#define APT_BACKEND_CUDA_KERNELS_RECURRENT_DELTA_FORWARD_CUH

#include "backend/cuda/kernels/recurrent/delta_call.cuh"

namespace delta
{

/* For each unit: all of its record that does not depend on a state. U gets T (beta * V). */
template <typename E> struct preparation {
    tile<E> first, second;
    tile<E> for_w, for_u; /* T, with each column times the factor of that row of K or V */
    tile<float> l_across;
    gates g;
    float rates[SIDE];

    __device__ void read_gates(const arguments &a, const unit &u)
    {
        int t = threadIdx.x;

        if (t < SIDE) {
            gate own = t < u.rows ? a.gate_at(u.row + t, u.head) : gate{};

            rates[t] = own.rate;
            g.beta[t] = own.beta;
        }
        __syncthreads();
        if (t >= SIDE)
            return;

        double sum = 0, all = 0;
        for (int i = 0; i < SIDE; i++) {
            all += rates[i];
            sum = i == t ? all : sum;
        }
        g.high[t] = (float)sum;
        g.low[t] = (float)(sum - (float)sum);
        g.entering[t] = expf((float)-sum);
        g.leaving[t] = expf((float)(sum - all));
    }

    __device__ void fetch_keys(const arguments &a, const unit &u, int n)
    {
        __syncthreads();
        fetch(first, a.in_keys(a.in[DELTA_Q], u, n));
        fetch(second, a.in_keys(a.in[DELTA_K], u, n));
    }

    __device__ void make_p_and_l(const arguments &a, const unit &u)
    {
        fragment qk = {}, kk = {};
        values<2> q_squares = {}, k_squares = {};

        for (int n = 0; n < a.at.key_tiles; n++) {
            fetch_keys(a, u, n);
            if (n == 0)
                read_gates(a, u);
            arrive();
            multiply<A_BT>(qk, first, second);
            multiply<A_BT>(kk, second, second);
            add_dots(q_squares, read(first), read(first));
            add_dots(k_squares, read(second), read(second));
        }
        with_row_sums(q_squares, [&](int i, float sum) {
            g.q_factor[i] = a.query_length / sqrtf(sum + (float)DELTA_EPS);
        });
        with_row_sums(k_squares,
                      [&](int i, float sum) { g.k_factor[i] = 1 / sqrtf(sum + (float)DELTA_EPS); });
        __syncthreads();
        EACH_OWN (n, p) {
            float factor = g.decay(i, j) * g.k_factor[j];

            qk.at[n][p] *= factor * g.q_factor[i];
            kk.at[n][p] *= j < i ? factor * g.k_factor[i] * g.beta[i] : 0;
            l_across.at[j][i] = kk.at[n][p];
        }
        emit(u.dense<E>(a.at.p), first, qk);
        if (a.is_backward)
            emit(u.dense<E>(a.at.l), first, kk);
    }

    /* By substitution, with a column in each thread's registers. `first` gets T itself. */
    __device__ void invert(int column)
    {
        float x[SIDE], of_v = g.beta[column],
                       of_k = -of_v * g.entering[column] * g.k_factor[column];

        UNROLLED for (int i = 0; i < SIDE; i++) x[i] = i == column;
        UNROLLED for (int j = 0; j < SIDE; j++)
        {
            set_element(first.at[j][column], x[j]);
            set_element(for_u.at[j][column], x[j] * of_v);
            set_element(for_w.at[j][column], x[j] * of_k);
            UNROLLED for (int i = (j + 1) / 4 * 4; i < SIDE; i += 4)
            { /* L is 0 for i <= j */
                float4 l = *(const float4 *)&l_across.at[j][i];

                x[i] -= l.x * x[j], x[i + 1] -= l.y * x[j];
                x[i + 2] -= l.z * x[j], x[i + 3] -= l.w * x[j];
            }
        }
    }

    __device__ void run(const arguments &a, int64_t index)
    {
        const unit u = a.unit_at(index);

        make_p_and_l(a, u);
        __syncthreads();
        if (threadIdx.x < SIDE)
            invert(threadIdx.x);
        else
            for (int n = threadIdx.x - SIDE; n < (int)(sizeof g / sizeof(float));
                 n += THREADS - SIDE)
                ((float *)&u.kept_gates())[n] = ((const float *)&g)[n];
        __syncthreads();
        if (a.is_backward)
            save(u.dense<E>(a.at.inverse), first);
        for (int n = 0; n < a.at.key_tiles; n++) {
            fetch_keys(a, u, n);
            arrive();
            emit(u.dense<E>(a.at.entering_q + n), first,
                 scaled(read(first), [&](int i) { return g.entering[i] * g.q_factor[i]; }));
            emit(u.dense<E>(a.at.leaving_k + n), first,
                 scaled(read(second), [&](int i) { return g.leaving[i] * g.k_factor[i]; }));
            emit(u.dense<E>(a.at.minus_w + n), first, multiplied<AB>(for_w, second));
        }
        for (int n = 0; n < a.at.value_tiles; n++) {
            __syncthreads();
            fetch(second, a.in_values(a.in[DELTA_V], u, n));
            arrive();
            emit(u.dense<E>(a.at.u + n), first, multiplied<AB>(for_u, second));
        }
    }
};

/*
 * For each sample, head and tile of values: the walk through the chunks, which leaves each one's
 * state in its record. The gradient's walk has the same form, so one launch makes both:
 *
 *     forward    U  += -W S                 S  = entering[last] S  + (leaving * K)^T U
 *     backward   dU += (leaving * K) dS     dS = entering[last] dS + -W^T dU + its addend
 *
 * What it reads does not depend on the state, and is fetched several tiles ahead.
 */
template <typename E> struct walk {
    static constexpr int RING = sizeof(E) == 2 ? 8 : 3, MOST_KEY_TILES = MOST_KEY_SIZE / SIDE;

    tile<E> ring[RING], factors[2];

    struct route {
        int64_t stride;                      /* from a chunk's record to the next one's */
        int x, reads, writes, addend, state; /* in a record; the last two go on by value_tiles */
        bool is_back;
    };

    /* Where the fetching has got to. */
    struct cursor {
        unit chunk;
        int chunks_left, item, slot;
    };

    __device__ void fetch_ahead(const delta_records &at, const route &r, cursor &c)
    {
        int late = c.item - 1 - at.key_tiles, n = late >> r.is_back;
        int index = c.item == 0             ? r.x
                    : late < 0              ? r.reads + c.item - 1
                    : r.is_back && late % 2 ? r.addend + n * at.value_tiles
                                            : r.writes + n;

        if (c.chunks_left > 0)
            fetch(ring[c.slot], c.chunk.template dense<E>(index));
        close_copies();
        c.slot = (c.slot + 1) % RING;
        if (c.item++ == (2 + r.is_back) * at.key_tiles) {
            c.item = 0;
            c.chunks_left--;
            c.chunk.record += r.stride;
        }
    }

    /* It may be read until the next call, which is a barrier. */
    __device__ const tile<E> &next(const delta_records &at, const route &r, cursor &c)
    {
        await_copies<RING - 2>();
        __syncthreads();
        fetch_ahead(at, r, c);
        return ring[c.slot];
    }

    /* Runs body(element, its place in the call's state) on those of tile (n, v). */
    template <typename Body>
    static __device__ void with_state(const arguments &a, int head, int n, int v, fragment &s,
                                      Body body)
    {
        int rows = (int)a.z.key_size - n * SIDE, pitch = (int)a.z.value_size;
        float *first = a.state + (head * a.z.key_size + n * SIDE) * pitch + v * SIDE;

        EACH_OWN (g, p)
            if (i < rows && j < pitch - v * SIDE)
                body(s.at[g][p], first[i * pitch + j]);
    }

    __device__ void run(const arguments &a, int64_t index)
    {
        const delta_records &at = a.at;
        int v = (int)index % at.value_tiles, head = (int)index / at.value_tiles % (int)a.z.heads;
        int64_t sample = (int)index / at.value_tiles / (int)a.z.heads,
                stride = a.z.heads * at.bytes;
        const route r =
            sample < a.z.samples
                ? route{stride, at.u + v, at.minus_w, at.leaving_k, 0, at.state + v, false}
                : route{-stride,       at.du + v, at.leaving_k, at.minus_w, at.dstate_addend + v,
                        at.dstate + v, true};
        unit u = r.is_back ? a.unit_at(sample - a.z.samples, at.chunks - 1, head)
                           : a.unit_at(sample, 0, head);
        cursor c = {u, (int)at.chunks, 0, 0};
        fragment s[MOST_KEY_TILES] = {};

        for (int n = 0; n < RING - 1; n++)
            fetch_ahead(at, r, c);
        UNROLLED for (int n = 0; n < MOST_KEY_TILES; n++) if (a.resumes && n < at.key_tiles)
            with_state(a, head, n, v, s[n], [](float &own, float kept) { own = kept; });
        for (int left = (int)at.chunks, turn = 0; left > 0; left--, u.record += r.stride) {
            float decay = u.kept_gates().entering[SIDE - 1];
            fragment x = read(next(at, r, c));

            UNROLLED for (int n = 0; n < MOST_KEY_TILES; n++) if (n < at.key_tiles)
            {
                emit(u.dense<E>(r.state + n * at.value_tiles), factors[turn ^= 1], s[n]);
                multiply<AB>(x, next(at, r, c), factors[turn]);
            }
            emit(u.dense<E>(r.x), factors[turn ^= 1], x);
            UNROLLED for (int n = 0; n < MOST_KEY_TILES; n++) if (n < at.key_tiles)
            {
                s[n] = scaled(s[n], [=](int) { return decay; });
                multiply<AT_B>(s[n], next(at, r, c), factors[turn]);
                if (r.is_back)
                    add(s[n], read(next(at, r, c)));
            }
        }
        UNROLLED for (int n = 0; n < MOST_KEY_TILES; n++) if (a.state && n < at.key_tiles)
            with_state(a, head, n, v, s[n], [](float own, float &kept) { kept = own; });
    }
};

/* For each unit and tile of values: Y = P U + (entering * Q) S. */
template <typename E> struct readout {
    tile<E> left[2], right[2];

    __device__ void run(const arguments &a, int64_t index)
    {
        const delta_records &at = a.at;
        const unit u = a.unit_at((uint32_t)index / at.value_tiles);
        int v = (uint32_t)index % at.value_tiles;
        fragment y = {};

        fetch(left[0], u.dense<E>(at.p));
        fetch(right[0], u.dense<E>(at.u + v));
        for (int n = 0; n <= at.key_tiles; n++) {
            arrive();
            if (n < at.key_tiles) {
                fetch(left[1 - n % 2], u.dense<E>(at.entering_q + n));
                fetch(right[1 - n % 2], u.dense<E>(at.state + n * at.value_tiles + v));
            }
            multiply<AB>(y, left[n % 2], right[n % 2]);
        }
        emit(a.in_values(a.out[0], u, v), left[1 - at.key_tiles % 2], y);
    }
};

} // namespace delta

#endif
