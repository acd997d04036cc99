/* optimizer.c: the list of optimizers, and what they share. */
#include "ops/optimizers/optimizer.h"

#include "graph/rules.h"

const struct optimizer_kind *optimizer_kind_of(enum optimizer_type type)
{
    static const struct optimizer_kind *const kinds[] = {
        [OPTIMIZER_ADAMW] = &optimizer_adamw,
        [OPTIMIZER_SGD] = &optimizer_sgd,
        [OPTIMIZER_MUON] = &optimizer_muon,
    };

    return kinds[type];
}

bool takes_run_weight_decay(const struct parameter *parameter)
{
    return !parameter->group->has_weight_decay && parameter->master->shape.ndims >= 2;
}

double weight_decay_of(const struct parameter *parameter, const struct optimizer_config *config)
{
    return takes_run_weight_decay(parameter) ? config->weight_decay
                                             : parameter->group->weight_decay;
}

struct node *append_update(struct graph *graph, const struct parameter *parameter, struct node node)
{
    node.layer = parameter->owner;
    node.phase = PHASE_UPDATE;
    node.stage = parameter->master->stage;

    struct node *update = graph_append(graph, node);
    EACH_INPUT (i, update)
        if (update->in[i]->lifetime == LIVES_RUN)
            update->out[update->noutputs++] = update->in[i];
    node_work_in(update, parameter->master->placement);
    return update;
}
