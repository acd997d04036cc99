/* relay.c: pinned memory is handed out in order, and all taken back on delivery. */
#include "execute/relay.h"

static void *take_pinned(struct relay *r, int64_t bytes)
{
    bytes = round_up(bytes, 256);
    for (;; r->open_block++) {
        if (r->open_block == r->blocks.count) {
            int64_t size = MAX(bytes, MIB);

            PUSH(r->arena, r->blocks,
                 (struct pinned_block){r->backend->gpu->new_pinned(r->backend, size), size});
        }

        struct pinned_block *block = &r->blocks.at[r->open_block];
        if (block->used + bytes <= block->size) {
            block->used += bytes;
            return block->memory + block->used - bytes;
        }
    }
}

void relay_input(struct relay *r, const struct batch *batch, const struct call *call)
{
    const struct gpu *gpu = r->backend->gpu;
    struct tensor piece = call->out[0];

    if (gpu)
        piece.data = take_pinned(r, tensor_bytes(&piece));
    batch->read_input(batch->owner, call->node->out[0]->input, call->first_sample, &piece);
    if (gpu)
        gpu->copy(gpu->compute, call->out[0].data, piece.data, tensor_bytes(&piece));
}

void relay_output(struct relay *r, const struct batch *batch, const struct call *call)
{
    const struct gpu *gpu = r->backend->gpu;
    struct awaited_output output = {call->node->in[0], call->in[0]};

    if (!gpu) {
        batch->take_output(batch->owner, output.result, &output.piece);
        return;
    }
    output.piece.data = take_pinned(r, tensor_bytes(&output.piece));
    gpu->copy(gpu->compute, output.piece.data, call->in[0].data, tensor_bytes(&output.piece));
    PUSH(r->arena, r->outputs, output);
}

void relay_squares(struct relay *r, const float *x, int64_t count, double *total)
{
    const struct gpu *gpu = r->backend->gpu;

    if (!gpu) {
        *total += r->backend->sum_squares(r->backend, x, count);
        return;
    }

    double *parts = take_pinned(r, MOST_SQUARE_PARTS * sizeof *parts);
    PUSH(r->arena, r->sums,
         (struct awaited_sum){total, parts, gpu->sum_squares(gpu->compute, x, count, parts)});
}

void relay_deliver(struct relay *r, const struct batch *batch)
{
    EACH (output, r->outputs)
        batch->take_output(batch->owner, output.result, &output.piece);
    EACH (sum, r->sums)
        for (int i = 0; i < sum.count; i++)
            *sum.total += sum.parts[i];
    for (int i = 0; i < r->blocks.count; i++)
        r->blocks.at[i].used = 0;
    r->open_block = r->outputs.count = r->sums.count = 0;
}
