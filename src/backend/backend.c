/* backend.c: finds an op's kernel, and asks it what it needs. */
#include "backend/backend.h"

struct kernel kernel_find(const struct kernel *const *tables, const struct op *op)
{
    for (; *tables; tables++)
        for (const struct kernel *kernel = *tables; kernel->op; kernel++)
            if (kernel->op == op)
                return *kernel;
    return (struct kernel){0};
}

struct workspace_size kernel_workspace(struct kernel kernel, const struct call *call)
{
    struct workspace_size size = {0};

    if (kernel.workspace)
        size = kernel.workspace(call);
    size.bytes = round_up(size.bytes, WORKSPACE_ALIGNMENT);
    size.per_thread = round_up(size.per_thread, WORKSPACE_ALIGNMENT);
    return size;
}

int backend_prepare(const struct backend *backend, const struct call *call, const char **warning,
                    struct error *err)
{
    const struct node *node = call->node;
    struct kernel kernel = backend->kernel(backend, node->op);

    if (!kernel.run)
        return FAIL(err, node->layer->loc, "%s: %s has no kernel for %s", node->layer->path,
                    node->op->name, backend->gpu ? "a GPU; set train.device = \"cpu\"" : "the CPU");
    *warning = kernel.prepare ? kernel.prepare(backend, call) : NULL;
    return 0;
}

void call_pieces(const struct call *call, struct box pieces[MAX_INPUTS + MAX_OUTPUTS])
{
    int inputs = call->node->ninputs;

    for (int i = 0; i < node_operand_count(call->node); i++)
        pieces[i] = (i < inputs ? &call->in[i] : &call->out[i - inputs])->box;
}
