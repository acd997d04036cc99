/* batch_io.c: pinned memory is handed out in order, and all taken back when the batch finishes. */
#include "execute/batch_io.h"

static void *take_pinned(struct batch_io *io, int64_t bytes)
{
    bytes = round_up(bytes, 256);
    for (;; io->open_block++) {
        if (io->open_block == io->blocks.count) {
            int64_t size = MAX(bytes, MIB);

            PUSH(io->arena, io->blocks,
                 (struct pinned_block){.memory = io->backend->gpu->new_pinned(io->backend, size),
                                       .size = size});
        }

        struct pinned_block *block = &io->blocks.at[io->open_block];
        if (block->used + bytes <= block->size) {
            block->used += bytes;
            return block->memory + block->used - bytes;
        }
    }
}

struct host_input batch_io_input(struct batch_io *io, const struct batch *batch,
                                 const struct call *call)
{
    const struct gpu *gpu = io->backend->gpu;
    const struct data_input *input = call->node->out[0]->input;
    struct tensor piece = call->out[0];

    if (gpu)
        piece.data = take_pinned(io, tensor_bytes(&piece));
    batch->read_input(batch->owner, input, call->first_sample, &piece);
    if (!gpu)
        return (struct host_input){0};
    gpu->copy(gpu->compute, call->out[0].data, piece.data, tensor_bytes(&piece));
    return (struct host_input){.on_host = piece.data,
                               .counted = input->is_target ? tensor_count_not_negative(&piece) : 0};
}

void batch_io_output(struct batch_io *io, const struct batch *batch, const struct call *call)
{
    const struct gpu *gpu = io->backend->gpu;
    struct awaited_output output = {
        .result = call->node->in[0], .first_sample = call->first_sample, .piece = call->in[0]};

    if (!gpu) {
        batch->take_output(batch->owner, output.result, output.first_sample, &output.piece);
        return;
    }
    output.piece.data = take_pinned(io, tensor_bytes(&output.piece));
    gpu->copy(gpu->compute, output.piece.data, call->in[0].data, tensor_bytes(&output.piece));
    PUSH(io->arena, io->outputs, output);
}

void batch_io_squares(struct batch_io *io, const float *x, int64_t count, double *total)
{
    const struct gpu *gpu = io->backend->gpu;

    if (!gpu) {
        *total += io->backend->sum_squares(io->backend, x, count);
        return;
    }

    double *parts = take_pinned(io, MOST_SQUARE_PARTS * sizeof *parts);
    int part_count = gpu->sum_squares(gpu->compute, x, count, parts);
    PUSH(io->arena, io->sums,
         (struct awaited_sum){.total = total, .parts = parts, .count = part_count});
}

void batch_io_finish(struct batch_io *io, const struct batch *batch)
{
    EACH (output, io->outputs)
        batch->take_output(batch->owner, output.result, output.first_sample, &output.piece);
    EACH (sum, io->sums)
        for (int i = 0; i < sum.count; i++)
            *sum.total += sum.parts[i];
    for (int i = 0; i < io->blocks.count; i++)
        io->blocks.at[i].used = 0;
    io->open_block = io->outputs.count = io->sums.count = 0;
}
