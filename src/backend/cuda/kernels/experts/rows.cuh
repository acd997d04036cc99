/* rows.cuh: sorts picks into rows, in an order that no race decides, and moves tokens into those
 * rows and back. */
#ifndef APT_BACKEND_CUDA_KERNELS_EXPERTS_ROWS_CUH
#define APT_BACKEND_CUDA_KERNELS_EXPERTS_ROWS_CUH

#include "backend/cuda/kernels/reductions.cuh"

extern "C" {
#include "backend/experts.h"
}

/* The index of the token's first pick in that group, among all tokens' picks; or -1. */
DEVICE int64_t pick_in_group(const pick_groups &groups, int64_t token, int64_t group)
{
    int32_t experts = (int32_t)groups.experts, count = (int32_t)groups.count;
    int32_t size = experts / count, extra = experts % count;
    int32_t begin = (int32_t)group * size + MIN((int32_t)group, extra);
    int32_t end = begin + size + (group < extra);

    for (int64_t pick = token * groups.top; pick < (token + 1) * groups.top; pick++)
        if (groups.picks[pick] >= begin && groups.picks[pick] < end)
            return pick;
    return -1;
}

struct sorted_picks {
    pick_groups groups;
    gpu_experts_room room;
    int64_t held;
};

/* Neighbouring threads take the same segment of tokens for different groups. */
static inline sorted_picks sort_picks(cudaStream_t stream, const call *c)
{
    const pick_groups groups = pick_groups_of(c);
    const gpu_experts_room room = gpu_experts_room_of(c);
    int64_t held = range_size(groups.held), segments = ceil_div(groups.tokens, SEGMENT_TOKENS);

    assert(groups.tokens * groups.top <= INT32_MAX);
    for_each(stream, groups.tokens * groups.top, [=] __device__(int64_t i) { room.rows[i] = -1; });
    for_each(stream, segments * held, [=] __device__(int64_t i) {
        int64_t segment = quotient(i, held), first = segment * SEGMENT_TOKENS;
        int32_t count = 0;

        for (int64_t token = first; token < MIN(first + SEGMENT_TOKENS, groups.tokens); token++)
            count += pick_in_group(groups, token, groups.held.begin + i - segment * held) >= 0;
        room.before[i] = count;
    });
    for_each(stream, held, [=] __device__(int64_t group) {
        int32_t total = 0;

        for (int64_t i = group; i < segments * held; i += held) {
            int32_t count = room.before[i];

            room.before[i] = total;
            total += count;
        }
        room.counts[group] = total;
    });
    for_each(stream, segments * held, [=] __device__(int64_t i) {
        int64_t segment = quotient(i, held), first = segment * SEGMENT_TOKENS;
        int64_t group = i - segment * held;
        int32_t row = room.before[i];

        for (int64_t earlier = 0; earlier < group; earlier++)
            row += room.counts[earlier];
        for (int64_t token = first; token < MIN(first + SEGMENT_TOKENS, groups.tokens); token++) {
            int64_t pick = pick_in_group(groups, token, groups.held.begin + group);

            if (pick >= 0) {
                room.sources[row] = (int32_t)pick;
                room.rows[pick] = row++;
            }
        }
    });
    return {groups, room, held};
}

/* Both go by token, so the host need not know how many rows there are. */

static inline void spread_tokens(cudaStream_t stream, const sorted_picks &sorted, const tensor *x,
                                 matrix to)
{
    const int32_t *rows = sorted.room.rows;
    int64_t top = sorted.groups.top;
    matrix from = matrix_of(x);

    for_chunks(stream, tensor_rows(x), tensor_width(x), {from, to}, [=] __device__(chunk k) {
        const int32_t *own = rows + k.row * top;

        for (int64_t j = 0; j < top; j++)
            if (own[j] >= 0)
                store(to, chunk{own[j], k.column, k.count, k.is_plain}, load(from, k));
    });
}

/* In the order of the rows. */
static inline void sum_by_token(cudaStream_t stream, const sorted_picks &sorted, matrix from,
                                const tensor *y)
{
    const int32_t *rows = sorted.room.rows;
    int64_t top = sorted.groups.top;
    matrix to = matrix_of(y);

    for_chunks(stream, tensor_rows(y), tensor_width(y), {from, to}, [=] __device__(chunk k) {
        const int32_t *own = rows + k.row * top;
        floats sum = {};

        for (int32_t last = -1, next;; last = next) {
            next = INT32_MAX;
            for (int64_t j = 0; j < top; j++)
                next = own[j] > last ? MIN(next, own[j]) : next;
            if (next == INT32_MAX)
                break;
            sum = sum + load(from, chunk{next, k.column, k.count, k.is_plain});
        }
        store(to, k, sum);
    });
}

#endif
