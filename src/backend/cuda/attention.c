/* attention.c: cuts a call's heads into regular groups, and gives each to cuDNN if it can. */
#include "backend/cuda/attention.h"

#include "backend/cuda/cuda.h"
#include "console/console.h"

const struct tensor *role_tensor(const struct call *call, enum role role)
{
    if (call->node->op == &op_attention)
        return role <= V ? &call->in[role] : role <= LOGSUMEXP ? &call->out[role - Y] : NULL;
    return role <= DY ? &call->in[role] : &call->out[role - DQ];
}

bool role_is_result(const struct call *call, enum role role)
{
    return call->node->op == &op_attention ? role == Y || role == LOGSUMEXP : role >= DQ;
}

int64_t role_width(const struct heads *h, enum role role)
{
    return h->count / (role_is_of_keys(role) ? h->group_size : 1) *
           attention_of(h->call)->head_size;
}

struct matrix role_matrix(const struct heads *h, enum role role)
{
    const struct tensor *t = role_tensor(h->call, role);
    int64_t head = role_is_of_keys(role) ? key_head_of(h->call, h->first) : h->first;

    if (!t)
        return (struct matrix){0};
    if (role == LOGSUMEXP)
        return matrix_from(matrix_of(t), h->first_sample * tensor_dim(t, 1) + head, 0);
    return matrix_from(matrix_of(t), h->first_sample * tensor_dim(t, 1),
                       head * attention_of(h->call)->head_size);
}

struct room attention_room(const struct cuda_state *state, const struct call *call)
{
    int64_t bytes = kernel_workspace(cuda_planned_kernel(call->node->op), call).bytes;

    return bytes ? (struct room){call->workspace, bytes} : state->scratch;
}

/* From `first` on: whole groups of heads that share a key head, or the part of one that is here. */
static struct heads regular_heads(const struct call *call, int64_t first)
{
    int64_t left = tensor_dim(role_tensor(call, LOGSUMEXP), 1) - first, group_size = 1;

    while (group_size < left && key_head_of(call, first + group_size) == key_head_of(call, first))
        group_size++;
    return (struct heads){
        .call = call,
        .backward = call->node->op == &op_attention_grad,
        .samples = tensor_dim(&call->in[Q], 0),
        .first = first,
        .count =
            group_size == attention_of(call)->group_size ? left - left % group_size : group_size,
        .group_size = group_size,
    };
}

bool attend(const struct cuda_state *state, const struct call *call, bool may_fuse)
{
    bool fuses = may_fuse && state->fused && fused_suits(call), all_fused = fuses;

    for (int64_t first = 0; first < tensor_dim(role_tensor(call, LOGSUMEXP), 1);) {
        struct heads heads = regular_heads(call, first);

        if (!fuses || !attend_fused(state, &heads)) {
            attend_in_blocks(state, &heads);
            all_fused = false;
        }
        first += heads.count;
    }
    return all_fused;
}

/* The rehearsal cannot try every length that the data will have. */
static void warn_of_decline(struct cuda_state *state, const struct call *call)
{
    console_from_any_rank(arena_printf(
        state->arena,
        "warning: cuDNN does not take %s of %s at some lengths, which will be slow; %s",
        call->node->op->name, call->node->layer->path, fused_failure(state->fused)));
    state->warned_of_decline = true;
}

static void attention(const struct backend *backend, const struct call *c)
{
    struct cuda_state *state = state_of(backend);

    if (!attend(state, c, true) && state->fused && !state->warned_of_decline &&
        !backend->is_on_trial && fused_suits(c))
        warn_of_decline(state, c);
}

const char *cuda_start_libraries(struct cuda_state *state, const struct graph *graph)
{
    struct error why_not;

    EACH (node, graph->nodes)
        if (node->op == &op_attention && node->out[0]->dtype != DTYPE_F32)
            return fused_open(state, &why_not) == 0
                       ? ", cuDNN"
                       : arena_printf(state->arena, ", slow attention without cuDNN (%s)",
                                      why_not.message);
    return "";
}

const struct kernel cuda_attention[] = {
    {.op = &op_attention, .run = attention, .prepare = attention_rehearse},
    {.op = &op_attention_grad, .run = attention, .prepare = attention_rehearse},
    {0},
};
