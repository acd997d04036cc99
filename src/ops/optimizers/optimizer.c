/* optimizer.c: the list of optimizers, and what they share. */
#include "ops/optimizers/optimizer.h"

#include "graph/rules.h"

const struct optimizer_kind *optimizer_kind_of(enum optimizer_type type)
{
    static const struct optimizer_kind *const kinds[] = {
        [OPTIMIZER_ADAMW] = &optimizer_adamw,
        [OPTIMIZER_SGD] = &optimizer_sgd,
    };

    return kinds[type];
}

double weight_decay_of(const struct parameter *parameter, const struct optimizer_config *config)
{
    if (parameter->group->has_weight_decay)
        return parameter->group->weight_decay;
    return parameter->master->shape.ndims >= 2 ? config->weight_decay : 0;
}

void append_update(struct graph *graph, const struct parameter *parameter, struct node node)
{
    node.layer = parameter->owner;
    node.phase = PHASE_UPDATE;
    node.stage = parameter->master->stage;

    struct node *update = graph_append(graph, node);
    EACH_INPUT (i, update)
        if (update->in[i]->lifetime == LIVES_RUN)
            update->out[update->noutputs++] = update->in[i];
    node_work_in(update, parameter->master->placement);
}
