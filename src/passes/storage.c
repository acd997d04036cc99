/* storage.c: one sweep over the parameters' readers. */
#include "passes/storage.h"

void storage_assign(struct graph *graph, bool trains)
{
    bool *has_reader = NEW_ARRAY(graph->arena, bool, graph->parameters.count);

    EACH (node, graph->nodes)
        EACH_INPUT (i, node) {
            struct value *weight = node->in[i];

            if (!weight->parameter || (trains && !weight->parameter->frozen))
                continue;

            enum dtype wanted = node_reads_as(node, weight);
            bool *is_read = &has_reader[weight->parameter->index];

            weight->dtype = !*is_read || weight->dtype == wanted ? wanted : DTYPE_F32;
            *is_read = true;
        }
}

void storage_keep_narrow(struct graph *graph, struct stored_types types)
{
    EACH (parameter, graph->parameters)
        if (types.of && parameter->master->dtype == DTYPE_F32 &&
            parameter->master->shape.ndims == 2) {
            parameter->master->dtype = types.of(types.owner, parameter->name);
            parameter->is_read_as_kept = parameter->master->dtype != DTYPE_F32;
        }
}
