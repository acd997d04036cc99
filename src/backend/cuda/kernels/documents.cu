/* documents.cu: carries attention's operands between their packed rows and a group's slots. */
#include "backend/cuda/attention.h"
#include "backend/cuda/kernels/chunks.cuh"

constexpr int MOST_CARRIED = 5; /* q, k, v, y and dy */

/* An operand with a row for each position, from the first of the heads. */
struct carried {
    matrix packed, padded;
    int64_t width; /* 0: none */
};

struct cargo {
    carried at[MOST_CARRIED];
};

/* cuDNN's conditions hold, so every chunk is one aligned word. */
static void carry_rows(cudaStream_t stream, const heads *h, cargo all, bool unpacks)
{
    const document_group group = *h->group;
    int64_t first_slot = h->first_sample, length = tensor_dim(&h->call->in[Q], 1);

    for_chunks(stream, h->samples * group.positions, role_width(h, Q), [=] __device__(chunk k) {
        int64_t slot = quotient(k.row, group.positions), t = k.row - slot * group.positions;
        document_place d = group.at[first_slot + slot];
        chunk place = {d.sample * length + d.start + t, k.column, k.count};

#pragma unroll
        for (int i = 0; i < MOST_CARRIED; i++) {
            const carried &c = all.at[i];

            if (k.column >= c.width)
                continue;
            if (unpacks)
                *words_of(c.padded, k) = t < d.length ? *words_of(c.packed, place) : uint4{};
            else if (t < d.length)
                *words_of(c.packed, place) = *words_of(c.padded, k);
        }
    });
}

/* These have a row for each head, and a column for each position. */
static void carry_logsumexps(cudaStream_t stream, const heads *h, matrix packed, matrix padded,
                             bool unpacks)
{
    const document_group group = *h->group;
    int64_t first_slot = h->first_sample, count = h->count;
    int64_t call_heads = tensor_dim(role_tensor(h->call, LOGSUMEXP), 1);

    for_chunks(stream, h->samples * count, group.positions, [=] __device__(chunk k) {
        int64_t slot = quotient(k.row, count), head = k.row - slot * count;
        document_place d = group.at[first_slot + slot];
        chunk place =
            chunk_at(d.sample * call_heads + head, d.start + k.column, d.start + d.length);

        if (unpacks)
            store(padded, k, load(packed, place));
        else
            store(packed, place, load(padded, k));
    });
}

static void carry(cudaStream_t stream, const heads *h, const matrix *padded, bool unpacks)
{
    heads whole = *h;
    cargo rows = {};
    int count = 0;

    whole.first_sample = 0;
    for (int r = Q; r < ROLES; r++) {
        const role which = (role)r;

        if (!role_tensor(h->call, which) || role_is_result(h->call, which) == unpacks)
            continue;
        if (which == LOGSUMEXP)
            carry_logsumexps(stream, h, role_matrix(&whole, which), padded[r], unpacks);
        else
            rows.at[count++] = {role_matrix(&whole, which), padded[r], role_width(h, which)};
    }
    carry_rows(stream, h, rows, unpacks);
}

void unpack_inputs(cudaStream_t stream, const heads *h, const matrix padded[ROLES])
{
    carry(stream, h, padded, true);
}

void pack_results(cudaStream_t stream, const heads *h, const matrix padded[ROLES])
{
    carry(stream, h, padded, false);
}
