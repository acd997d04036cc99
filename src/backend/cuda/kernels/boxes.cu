/* boxes.cu: the copies and sums of a reshard. */
#include "backend/cuda/kernels/chunks.cuh"

/* A run of arrays, as a kernel reads one box of each. */
struct boxes {
    matrix first;
    row_map rows;
    int count;
    int64_t step; /* elements */
};

struct term_runs {
    boxes at[MOST_TERM_RUNS];
};

static boxes boxes_of(const box_sum *sum, arrays a)
{
    if (a.count == 0)
        return {};
    /* Integers are never summed, and a copy of a float keeps its bits. */
    return {{a.first, sum->dtype == DTYPE_I32 ? DTYPE_F32 : sum->dtype, 0, false},
            map_rows(sum->box, a.box),
            a.count,
            a.step / dtype_size(sum->dtype)};
}

DEVICE chunk chunk_in(const boxes &b, chunk k)
{
    return {0, row_start(b.rows, k.row) + k.column, k.count};
}

static void sum_boxes(struct gpu_stream *stream, const box_sum *sum)
{
    term_runs terms;
    boxes target = boxes_of(sum, sum->target);
    int64_t count = box_count(sum->box), last = sum->box->ndims - 1;
    int64_t width = last >= 0 ? range_size(sum->box->at[last]) : 1;
    bool takes_maximum = sum->reduction == PENDING_MAX;

    for (int run = 0; run < MOST_TERM_RUNS; run++)
        terms.at[run] = boxes_of(sum, sum->terms[run]);
    for_chunks((cudaStream_t)stream, count / MAX(width, 1), width, [=] __device__(chunk k) {
        floats total = {};

#pragma unroll
        for (int run = 0; run < MOST_TERM_RUNS; run++) {
            const boxes &b = terms.at[run];
            chunk place = b.count ? chunk_in(b, k) : k;

            for (int t = 0; t < b.count; t++, place.column += b.step) {
                floats x = load(b.first, place);

                EACH_LANE (i)
                    total.at[i] = run + t == 0    ? x.at[i]
                                  : takes_maximum ? fmaxf(total.at[i], x.at[i])
                                                  : total.at[i] + x.at[i];
            }
        }
        store(target.first, chunk_in(target, k), total);
    });
}

void cuda_install_boxes(backend *backend)
{
    state_of(backend)->gpu.sum_boxes = sum_boxes;
}
