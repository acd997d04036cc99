/* muon.c: PyTorch's Muon, with Nesterov momentum and match_rms_adamw. With g the scaled gradient of
 * a matrix w[n, k]:
 *
 *     muon_momentum   m = 0.95 m + 0.05 g      x = 0.95 m + 0.05 g
 *     normalize       x = x / max(|x|, 1e-7), by the Frobenius norm
 *     newton_schulz   x = (a + b s + c s s) x, where s = x x^T; five times
 *     muon            w = w (1 - lr decay) - lr 0.2 sqrt(max(n, k)) x
 *
 * The middle two need all of x, so they split nothing, and parallel/owners.h gives them to one
 * rank. Of a stack of matrices, as experts have, they take each alone.
 */
#include "ops/optimizers/muon.h"

#include <math.h>

#include "graph/rules.h"
#include "ops/optimizers/optimizer.h"

enum { ITERATIONS = 5 };

/* Kernels form s on x's shorter side: a tall x becomes x (a + b s + c s s), where s = x^T x. */
static double short_side(const struct box *x)
{
    return (double)MIN(range_size(x->at[x->ndims - 2]), range_size(x->at[x->ndims - 1]));
}

static double matrix_elements(const struct box *x)
{
    return (double)(range_size(x->at[x->ndims - 2]) * range_size(x->at[x->ndims - 1]));
}

static double iteration_flops(const struct node *node, const struct box *operands)
{
    double side = short_side(operands), count = matrix_elements(operands);

    (void)node;
    return 2 * side * (2 * count + side * side) * ((double)box_count(operands) / MAX(count, 1));
}

static double iteration_side(const struct node *node, const struct box *operands)
{
    double side = short_side(operands), count = matrix_elements(operands);

    (void)node;
    return 3 * count * side / MAX(2 * count + side * side, 1);
}

const struct op op_muon_momentum = {.name = "muon_momentum", .signature = "*,*>*,*", .splits = "*"};

const struct op op_normalize = {.name = "normalize", .signature = "*nk>*nk", .splits = ""};

const struct op op_newton_schulz = {
    .name = "newton_schulz",
    .signature = "*nk>*nk",
    .splits = "",
    .flops = iteration_flops,
    .side = iteration_side,
    .rounds_within = true,
};

const struct op op_muon = {.name = "muon", .signature = "*,*>*", .splits = "*"};

static int state_count(const struct optimizer_config *config)
{
    (void)config;
    return 1;
}

/* The direction is in bf16 wherever the layer computes in 16 bits: fp16 lacks the range. */
static struct value *append_momentum(struct graph *graph, struct parameter *parameter)
{
    struct node node = {.op = &op_muon_momentum};
    struct value *direction = graph_value_like(graph, parameter->gradient);

    direction->name = arena_printf(graph->arena, "direction(%s)", parameter->name);
    direction->dtype = parameter->owner->result->dtype == DTYPE_F32 ? DTYPE_F32 : DTYPE_BF16;
    node.in[MUON_BUFFER] = graph_add_state(graph, parameter, "momentum_buffer");
    node.in[MUON_GRADIENT] = parameter->gradient;
    return node_produce(append_update(graph, parameter, node), direction);
}

static struct value *append_on_whole(struct graph *graph, const struct parameter *parameter,
                                     const struct op *op, struct value *x)
{
    struct node *node = append_update(graph, parameter,
                                      (struct node){.op = op, .in = {x}, .operand_type = x->dtype});

    node_produce(node, graph_value_like(graph, x));
    node_work_in(node, (struct placement){0});
    return node->out[0];
}

static void build(struct graph *graph, struct parameter *parameter,
                  const struct optimizer_config *config)
{
    const struct shape *shape = &parameter->master->shape;
    const int64_t *sides = shape->dim + shape->ndims - 2;
    struct muon_settings *s = NEW(graph->arena, struct muon_settings);
    struct node step = {.op = &op_muon, .settings = {s, sizeof *s}};
    struct value *x =
        append_on_whole(graph, parameter, &op_normalize, append_momentum(graph, parameter));

    for (int i = 0; i < ITERATIONS; i++)
        x = append_on_whole(graph, parameter, &op_newton_schulz, x);
    s->lr_scale = parameter->group->lr_scale;
    s->weight_decay = weight_decay_of(parameter, config);
    s->gain = 0.2 * sqrt((double)MAX(sides[0], sides[1]));
    step.in[MUON_WEIGHT] = parameter->master;
    step.in[MUON_DIRECTION] = x;
    append_update(graph, parameter, step);
}

const struct optimizer_kind optimizer_muon = {.state_count = state_count, .build = build};
