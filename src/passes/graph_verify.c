/* graph_verify.c: checks each node against its op's signature and its own rules. */
#include "passes/graph_verify.h"

#include "graph/rules.h"
#include "ops/ops.h"

static int fault(const struct node *node, const char *problem, const struct value *value,
                 struct error *err)
{
    return FAIL(err, NOWHERE, "internal error: %s of %s has %s %s", node->op->name,
                node->layer->path, value->name, problem);
}

static int check_order(const struct node *node, const struct node **made_by, struct error *err)
{
    EACH_INPUT (i, node) {
        const struct node *maker = made_by[node->in[i]->id];

        if (maker ? maker->phase > node->phase : node->in[i]->lifetime != LIVES_RUN)
            return fault(node, "too early", node->in[i], err);
    }
    for (int o = 0; o < node->noutputs; o++)
        made_by[node->out[o]->id] = node;
    return 0;
}

static int check_reshard(const struct node *node, struct error *err)
{
    return node->in[0]->dtype == node->out[0]->dtype
               ? 0
               : fault(node, "in another type than its result", node->in[0], err);
}

static int check_operands(struct arena *arena, const struct node *node, struct error *err)
{
    EACH_OPERAND (i, node) {
        const struct value *value = node_operand(node, i);
        bool is_addend = i > 0 && i < node->ninputs && i == node->op->addend_input;
        int result = node->ninputs + accumulated_outputs(node); /* an addend lies as that does */
        struct placement wanted = node_wants(arena, node, is_addend ? result : i);

        if (value->stage != node->stage)
            return fault(node, "on another stage", value, err);
        if (!node->op->reads_pending && !node->op->stack &&
            !placement_equal(&value->placement, &wanted))
            return fault(node, "in the wrong placement", value, err);
        if (i < node->ninputs && !is_addend && value->dtype != node_reads_as(node, value))
            return fault(node, "in the wrong type", value, err);
    }
    return 0;
}

static bool lies_as(const struct value *value, const struct value *master)
{
    return value->dtype == DTYPE_F32 && value->stage == master->stage &&
           placement_equal(&value->placement, &master->placement);
}

static int check_parameter(const struct parameter *parameter, struct error *err)
{
    bool agrees = !parameter->gradient || lies_as(parameter->gradient, parameter->master);

    EACH (state, parameter->state)
        agrees &= lies_as(state, parameter->master);
    if (agrees)
        return 0;
    return FAIL(err, NOWHERE, "internal error: the gradient or state of %s does not lie as it does",
                parameter->name);
}

int graph_verify(const struct graph *graph, struct error *err)
{
    const struct node **made_by = NEW_ARRAY(graph->arena, const struct node *, graph->values.count);

    EACH (node, graph->nodes) {
        TRY(check_order(node, made_by, err));
        if (node->ninputs)
            TRY(node->op == &op_reshard ? check_reshard(node, err)
                                        : check_operands(graph->arena, node, err));
    }
    EACH (parameter, graph->parameters)
        TRY(check_parameter(parameter, err));
    return 0;
}
