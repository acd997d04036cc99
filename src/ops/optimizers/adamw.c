/* adamw.c: PyTorch's AdamW. With g the scaled gradient, at a parameter's update t:
 *
 *     m = b1 m + (1 - b1) g      v = b2 v + (1 - b2) g^2
 *     w = w (1 - lr decay) - lr m / (1 - b1^t) / (sqrt(v / (1 - b2^t)) + eps)
 */
#include "ops/optimizers/adamw.h"

#include "ops/optimizers/optimizer.h"

const struct op op_adamw = {.name = "adamw", .signature = "*,*,*,*>*,*,*", .splits = "*"};

static int state_count(const struct optimizer_config *config)
{
    (void)config;
    return 2;
}

static void build(struct graph *graph, struct parameter *parameter,
                  const struct optimizer_config *config)
{
    struct adamw_settings *s = NEW(graph->arena, struct adamw_settings);
    struct node node = {.op = &op_adamw, .settings = {s, sizeof *s}};

    s->lr_scale = parameter->group->lr_scale;
    s->weight_decay = weight_decay_of(parameter, config);
    memcpy(s->betas, config->betas, sizeof s->betas);
    s->eps = config->eps;
    node.in[ADAMW_WEIGHT] = parameter->master;
    node.in[ADAMW_MEAN] = graph_add_state(graph, parameter, "exp_avg");
    node.in[ADAMW_SQUARE] = graph_add_state(graph, parameter, "exp_avg_sq");
    node.in[ADAMW_GRADIENT] = parameter->gradient;
    append_update(graph, parameter, node);
}

const struct optimizer_kind optimizer_adamw = {.state_count = state_count, .build = build};
