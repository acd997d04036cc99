/* workspaces.c: what the GPU's kernels ask of the memory plan. It stands apart from them, since a
 * build without CUDA plans for GPUs too. */
#include "backend/cuda/cuda.h"
#include "ops/embedding.h"
#include "ops/norm.h"
#include "ops/position.h"

/* For each token: the next with its id, and whether it is the first. */
static struct workspace_size token_links(const struct call *c)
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

struct kernel cuda_planned_kernel(const struct op *op)
{
    static const struct kernel workspaces[] = {
        {.op = &op_embedding_grad, .workspace = token_links},
        {.op = &op_position_grad, .workspace = token_links},
        {.op = &op_norm_weight_grad, .workspace = group_moments},
        {0},
    };

    return kernel_find((const struct kernel *const[]){workspaces, NULL}, op);
}
