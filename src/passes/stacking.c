/* stacking.c: takes the stacks that ops ask for, where every rank's pieces allow them. */
#include "passes/stacking.h"

#include "graph/op.h"

enum { GPU_ACCESS_BYTES = 16 }; /* rows must start at multiples of this for the fast kernels */

static int64_t width_at(const struct value *value, const struct axes *axes, struct mesh_point at)
{
    struct box piece =
        placement_box(&value->placement, &value->shape, (struct binding){1, 1}, axes, at);

    return range_size(piece.at[piece.ndims - 1]);
}

/* On the ranks that differ from `at` in the axes from this one on. */
static bool has_even_shares(const struct stack *stack, const struct axes *axes, int axis,
                            struct mesh_point at, int64_t alignment)
{
    const struct value *first = stack->at[0];

    if (axis < axes->count) {
        struct axis_placement on = first->placement.on[axis];
        int count = on.split && on.dim == first->shape.ndims - 1 ? axes->at[axis].degree : 1;

        for (; at.on[axis] < count; at.on[axis]++)
            if (!has_even_shares(stack, axes, axis + 1, at, alignment))
                return false;
        return true;
    }
    for (int i = 0; i < stack->count; i++) {
        const struct value *value = stack->at[i];
        int64_t width = width_at(value, axes, at);

        if (value->stack || width * dtype_size(value->dtype) % alignment != 0 ||
            width * shape_width(&first->shape) !=
                width_at(first, axes, at) * shape_width(&value->shape))
            return false;
    }
    return true;
}

static void take(struct graph *graph, struct stack stack, const struct axes *axes, bool on_gpu)
{
    if (shape_has_samples(&stack.at[0]->shape)) {
        if (!has_even_shares(&stack, axes, 0, (struct mesh_point){0},
                             on_gpu ? GPU_ACCESS_BYTES : 1))
            return;

        const struct stack *kept = arena_copy(graph->arena, &stack, 1, sizeof stack);
        for (int i = 0; i < stack.count; i++)
            stack.at[i]->stack = kept;
    }
    PUSH(graph->arena, graph->stacks, stack);
}

static void overwrite_stacked(struct graph *graph, const bool *on_gpu)
{
    const int *readers = graph_count_readers(graph);
    bool *must_be_dense = NEW_ARRAY(graph->arena, bool, graph->values.count);

    EACH (node, graph->nodes)
        EACH_OPERAND (i, node)
            must_be_dense[node_operand(node, i)->id] |=
                !goes_by_pitch(node, i, on_gpu[node->stage]);
    EACH (node, graph->nodes) {
        const struct value *x = node->in[0];
        struct value *y = node->out[0];

        if (node->op->may_overwrite && x->stack && readers[x->id] == 1 && y->dtype == x->dtype &&
            !y->stack && !must_be_dense[y->id]) {
            node->in_place = true;
            y->stack = x->stack;
        }
    }
}

void stacking_assign(struct graph *graph, const struct axes *const *axes, const bool *on_gpu)
{
    /* Weight gradients choose last: which of them are joined depends on ZeRO, and stacking moves
     * no rounding in them, as it does in the input's. */
    for (int is_last = 0; is_last < 2; is_last++)
        EACH (node, graph->nodes) {
            if (!node->op->stack || (node->phase == PHASE_WEIGHT_GRAD) != is_last)
                continue;
            for (int index = 0; node->op->stack(node, index).count; index++)
                take(graph, node->op->stack(node, index), axes[node->stage], on_gpu[node->stage]);
        }
    overwrite_stacked(graph, on_gpu);
}
