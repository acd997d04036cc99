/* sgd.c: PyTorch's SGD. With g the scaled gradient: v = momentum v + g + decay w; w -= lr v. */
#include "ops/optimizers/sgd.h"

#include "ops/optimizers/optimizer.h"

const struct op op_sgd = {.name = "sgd", .signature = "*,*,*>*,*", .splits = "*"};

static int state_count(const struct optimizer_config *config)
{
    return config->momentum > 0;
}

static void build(struct graph *graph, struct parameter *parameter,
                  const struct optimizer_config *config)
{
    struct sgd_settings *s = NEW(graph->arena, struct sgd_settings);
    struct node node = {.op = &op_sgd, .settings = {s, sizeof *s}};

    s->lr_scale = parameter->group->lr_scale;
    s->weight_decay = weight_decay_of(parameter, config);
    s->momentum = config->momentum;
    node.in[SGD_WEIGHT] = parameter->master;
    if (s->momentum > 0)
        node.in[SGD_VELOCITY] = graph_add_state(graph, parameter, "momentum");
    node.in[SGD_GRADIENT] = parameter->gradient;
    append_update(graph, parameter, node);
}

const struct optimizer_kind optimizer_sgd = {.state_count = state_count, .build = build};
