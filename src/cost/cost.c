/* cost.c: a roofline: a node takes the longer of its arithmetic and its memory traffic. */
#include "cost/cost.h"

const struct machine machine_cpu = {
    .flops = 60e9,
    .memory_bandwidth = 12e9,
    .launch = 2e-6,
    .link_bandwidth = 4e9,
    .link_latency = 10e-6,
};

double cost_of_node(const struct machine *machine, const struct node *node, struct binding binding,
                    struct mesh_point degrees)
{
    struct box pieces[MAX_INPUTS + MAX_OUTPUTS];
    double bytes = 0, largest_activation = 0, parameter_bytes = 0;

    if (node->op->kernel == KERNEL_NONE)
        return 0;
    for (int i = 0; i < node_operand_count(node); i++) {
        const struct value *value = node_operand(node, i);

        pieces[i] = placement_box(&value->placement, &value->shape, binding, degrees,
                                  (struct mesh_point){0});

        double size = (double)box_count(&pieces[i]) * (double)dtype_size(value->dtype);
        if (value->shape.kind[0] == EXTENT_SAMPLES) {
            bytes += size;
            largest_activation = MAX(largest_activation, size);
        } else {
            parameter_bytes += size;
        }
    }
    /* Without products, a node reads only as much of a table as it has rows to fill. */
    bool looks_up = !node->op->flops && largest_activation > 0 && !node->gradient_of;
    bytes += looks_up ? MIN(parameter_bytes, largest_activation) : parameter_bytes;

    double arithmetic = node->op->flops ? node->op->flops(node, pieces) / machine->flops : 0;
    return machine->launch + MAX(arithmetic, bytes / machine->memory_bandwidth);
}

double cost_of_transfer(const struct machine *machine, int64_t bytes)
{
    return bytes ? machine->link_latency + (double)bytes / machine->link_bandwidth : 0;
}
