/* storage.c: one sweep over the parameters' readers, and a choice for each. */
#include "passes/types/storage.h"

#include "passes/hidden_matrices.h"

/* By parameter: the type that all its readers take, or else fp32. */
static const enum dtype *types_read(const struct graph *graph)
{
    enum dtype *types = NEW_ARRAY(graph->arena, enum dtype, graph->parameters.count);
    bool *is_read = NEW_ARRAY(graph->arena, bool, graph->parameters.count);

    EACH (node, graph->nodes)
        EACH_INPUT (i, node) {
            if (!node->in[i]->parameter)
                continue;

            int index = node->in[i]->parameter->index;
            bool agrees = !is_read[index] || types[index] == node->weight_type;
            types[index] = agrees ? node->weight_type : DTYPE_F32;
            is_read[index] = true;
        }
    return types;
}

/* Vectors are too small to repay their widening. */
static enum dtype narrowest_exact(const struct parameter *parameter, enum dtype read,
                                  enum dtype stored)
{
    return read == DTYPE_F32 && parameter->master->shape.ndims >= 2 ? stored : read;
}

static int check_has_effect(const struct graph *graph, const struct config *config,
                            const bool *is_hidden, struct error *err)
{
    enum storage asked = config->model.storage;
    const struct parameter *example = NULL;
    struct loc loc = config_loc(config, "model.storage");

    if (asked <= STORAGE_F32)
        return 0;
    EACH (parameter, graph->parameters) {
        if (parameter->storage == asked)
            return 0;
        if (!example && !parameter->owner->adapts &&
            (asked < STORAGE_INT8 || is_hidden[parameter->index]))
            example = parameter;
    }
    if (!example)
        return FAIL(
            err, loc,
            "model.storage = \"%s\" is for linear layers other than the head, and the model "
            "has none whose weight is not shared; remove it",
            storage_name(asked));
    return FAIL(err, loc,
                "model.storage = \"%s\" is for frozen weights, and %s trains, as do all that it "
                "could apply to; set lora.rank or train.freeze, or remove it",
                storage_name(asked), example->name);
}

int storage_assign(struct graph *graph, const struct config *config, bool trains,
                   struct stored_types types, struct error *err)
{
    const bool *is_hidden = hidden_matrices_find(graph);
    const enum dtype *read = types_read(graph);
    bool is_for_all = !trains;

    EACH (parameter, graph->parameters)
        is_for_all &= !parameter->frozen;
    EACH (parameter, graph->parameters) {
        if (trains && !parameter->frozen)
            continue;

        struct file_type stored =
            types.of ? types.of(types.owner, parameter) : (struct file_type){0};
        bool is_asked =
            config->model.storage && (parameter->frozen || is_for_all) && !parameter->owner->adapts;
        enum storage storage = is_asked ? config->model.storage : stored.kept_as;

        if (storage >= STORAGE_INT8 && !is_hidden[parameter->index])
            storage = STORAGE_AUTO;
        parameter->storage = storage;
        parameter->master->dtype =
            storage ? storage_dtype(storage)
                    : narrowest_exact(parameter, read[parameter->index], stored.dtype);
    }
    return check_has_effect(graph, config, is_hidden, err);
}
