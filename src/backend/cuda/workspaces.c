/* workspaces.c: what the GPU's kernels ask of the memory plan. It stands apart from them, since a
 * build without CUDA plans for GPUs too. */
#include "backend/cuda/cuda.h"
#include "backend/experts.h"
#include "backend/head.h"
#include "backend/images.h"
#include "backend/recurrent.h"
#include "backend/siblings.h"
#include "backend/update.h"
#include "cost/machine.h"
#include "ops/attention.h"
#include "ops/embedding.h"
#include "ops/norm.h"
#include "ops/positions/position.h"

/* The tokens in the order of their ids, and the length of each id's run. */
static struct workspace_size sorted_tokens(const struct call *c)
{
    const struct tensor *ids = &c->in[c->node->op == &op_position_grad]; /* may be absent */

    return (struct workspace_size){
        .bytes = ids->shape ? tensor_count(ids) * 2 * (int64_t)sizeof(int32_t) : 0};
}

/* For each normalised group: its mean and its scale. */
static struct workspace_size group_moments(const struct call *c)
{
    int64_t groups = tensor_count(&c->in[0]) / SETTINGS(c->node, norm)->size;

    return (struct workspace_size){.bytes = groups * 2 * (int64_t)sizeof(float)};
}

static struct workspace_size head_chunk(const struct call *c)
{
    return (struct workspace_size){.bytes = head_room_of(c, GPU_HEAD_CHUNK_BYTES).bytes};
}

/* The sum of squares of each row, and of all. */
static struct workspace_size row_squares(const struct call *c)
{
    int64_t rows = tensor_rows(&c->in[0]);

    return (struct workspace_size){.bytes = rows ? (rows + 1) * (int64_t)sizeof(float) : 0};
}

static struct workspace_size unfolded_samples(const struct call *c)
{
    struct convolution v = convolution_of(c);

    return (struct workspace_size){.bytes =
                                       gpu_unfolded_samples(&v) * gpu_unfolded_sample_bytes(&v)};
}

static struct workspace_size plane_sums(const struct call *c)
{
    return (struct workspace_size){.bytes = tensor_planes(&c->in[0]) * (int64_t)sizeof(float)};
}

/* Each block of rows has its own part of the weight's gradient. */
static struct workspace_size partial_filters(const struct call *c)
{
    int64_t parts = ceil_div(tensor_rows(&c->in[CONV_X]), gpu_conv_grad_rows(c));
    int64_t count = c->node->out[CONV_WEIGHT] ? parts * tensor_count(&c->out[CONV_WEIGHT]) : 0;

    return (struct workspace_size){.bytes = count * (int64_t)sizeof(float)};
}

static struct workspace_size chunk_records(const struct call *c)
{
    struct delta_sizes z = delta_sizes_of(c);
    struct delta_records r = delta_records_of(c);

    return (struct workspace_size){.bytes = z.samples * r.chunks * z.heads * r.bytes};
}

static struct workspace_size sorted_picks(const struct call *c)
{
    return (struct workspace_size){.bytes = gpu_experts_room_of(c).bytes};
}

/* For each sample and expert. */
static struct workspace_size balance_terms(const struct call *c)
{
    const struct tensor *p = &c->in[BALANCE_PROBABILITIES];

    return (struct workspace_size){.bytes =
                                       tensor_dim(p, 0) * tensor_width(p) * (int64_t)sizeof(float)};
}

/* One key head's dk and dv in fp32, and room to work, once they would crowd the common scratch. */
static struct workspace_size long_key_sums(const struct call *c)
{
    int64_t sums = 2 * tensor_dim(&c->in[1], 1) *
                   round_up(SETTINGS(c->node, attention)->head_size, 8) * (int64_t)sizeof(float);

    return (struct workspace_size){
        .bytes = sums > DEVICE_WORKSPACE_BYTES / 2 ? sums + DEVICE_WORKSPACE_BYTES : 0};
}

struct kernel cuda_planned_kernel(const struct op *op)
{
    static const struct kernel workspaces[] = {
        {.op = &op_attention_grad, .workspace = long_key_sums},
        {.op = &op_embedding_grad, .workspace = sorted_tokens},
        {.op = &op_position_grad, .workspace = sorted_tokens},
        {.op = &op_norm_weight_grad, .workspace = group_moments},
        {.op = &op_norm_grad, .workspace = group_moments},
        {.op = &op_linears_input_grad, .workspace = siblings_weights_workspace},
        {.op = &op_conv2d, .workspace = unfolded_samples},
        {.op = &op_conv2d_input_grad, .workspace = unfolded_samples},
        {.op = &op_conv2d_weight_grad, .workspace = unfolded_samples},
        {.op = &op_conv2d_bias_grad, .workspace = plane_sums},
        {.op = &op_causal_conv_grad, .workspace = partial_filters},
        {.op = &op_delta_rule, .workspace = chunk_records},
        {.op = &op_delta_rule_grad, .workspace = chunk_records},
        {.op = &op_head_scores, .workspace = head_chunk},
        {.op = &op_head_grad, .workspace = head_chunk},
        {.op = &op_head_sweep, .workspace = head_chunk},
        {.op = &op_pack_tokens, .workspace = sorted_picks},
        {.op = &op_sum_tokens, .workspace = sorted_picks},
        {.op = &op_balance, .workspace = balance_terms},
        {.op = &op_normalize, .workspace = row_squares},
        {.op = &op_newton_schulz, .workspace = newton_schulz_workspace},
        {0},
    };

    if (op->experts_label)
        return (struct kernel){.op = op, .workspace = sorted_picks};
    return kernel_find((const struct kernel *const[]){workspaces, NULL}, op);
}
