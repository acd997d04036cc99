/* cost.c: a node takes a launch, and its work at the rate for that kind, type and size. */
#include "cost/cost.h"

#include "cost/unfused.h"

static double operand_bytes(const struct node *node, const struct box *pieces)
{
    double bytes = 0, largest_activation = 0, parameter_bytes = 0;

    EACH_OPERAND (i, node) {
        const struct value *value = node_operand(node, i);
        double size = (double)box_count(&pieces[i]) * (double)dtype_size(value->dtype) *
                      (1 - value->spare_share);

        if (value->shape.kind[0] == EXTENT_SAMPLES) {
            bytes += size;
            largest_activation = MAX(largest_activation, size);
        } else {
            parameter_bytes += size;
        }
    }
    /* Without products, a node touches only as much of a table as it has rows for. */
    bool looks_up = !node->op->flops && largest_activation > 0;
    return bytes + (looks_up ? MIN(parameter_bytes, largest_activation) : parameter_bytes);
}

/* Integers only say what to multiply, as the picks of experts do. */
static enum dtype multiplied_type(const struct node *node)
{
    EACH_OPERAND (i, node)
        if (dtype_is_float(node_operand(node, i)->dtype))
            return node_operand(node, i)->dtype;
    return DTYPE_F32;
}

struct effort effort_of_node(const struct node *node, const struct box *pieces)
{
    double bytes = operand_bytes(node, pieces);
    enum dtype dtype = node_operand(node, node_next_operand(node, 0))->dtype;
    struct effort effort = {
        .work = WORK_ELEMENTWISE, .dtype = dtype, .size = bytes, .amount = bytes, .bytes = bytes};

    if (!node->op->flops)
        return effort;
    effort.dtype = multiplied_type(node);
    effort.amount = node->op->flops(node, pieces);
    if (node->op->keys) {
        effort.work = WORK_ATTENTION;
        effort.size = node->op->keys(node, pieces);
        return effort;
    }

    /* 3 / (1/m + 1/n + 1/k) = 3 mnk / (mk + kn + mn). */
    double elements = (double)box_count(&pieces[0]) + (double)box_count(&pieces[1]) +
                      (double)box_count(&pieces[node->ninputs]);
    effort.work = WORK_PRODUCTS;
    effort.size =
        node->op->side ? node->op->side(node, pieces) : 1.5 * effort.amount / MAX(elements, 1);
    return effort;
}

double cost_of_node(const struct machine *machine, const struct node *node, struct binding binding,
                    const struct axes *axes)
{
    struct box pieces[MAX_INPUTS + MAX_OUTPUTS];

    if (node->op->has_no_kernel || node->op->is_view)
        return 0;
    memset(pieces, 0, (size_t)node_operand_count(node) * sizeof *pieces);
    EACH_OPERAND (i, node) {
        const struct value *value = node_operand(node, i);

        pieces[i] =
            placement_box(&value->placement, &value->shape, binding, axes, (struct mesh_point){0});
    }

    struct effort effort = effort_of_node(node, pieces);
    if (effort.bytes == 0 && node->phase == PHASE_UPDATE) /* another rank owns the matrix */
        return 0;

    double seconds = effort.amount / machine_rate(machine, effort.work, effort.dtype, effort.size);
    if (machine->device == DEVICE_CUDA && unfused_reason(machine, node, pieces, true))
        seconds += effort.amount * node->op->unfused_bytes(node) / machine->memory_bandwidth;
    if (effort.work != WORK_ELEMENTWISE) /* a product of few rows waits for its weights */
        seconds = MAX(seconds, effort.bytes / machine->memory_bandwidth);
    else if (node->phase == PHASE_UPDATE) /* no cache still holds the state */
        seconds = effort.bytes / machine->memory_bandwidth;
    return machine->launch + seconds;
}
