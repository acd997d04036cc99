/* outputs.c: cuts a built graph down to its loss, or to its logits. */
#include "model/model.h"

void model_keep_loss(struct graph *graph)
{
    struct value *loss = graph_find_output(graph, OUTPUT_LOSS)->parts.at[0];

    graph->outputs.count = graph->objective.count = 0;
    PUSH(graph->arena, graph->objective, loss);
    graph_prune(graph);
}

struct value *model_logits(const struct graph *graph)
{
    EACH (layer, graph->layers)
        if (layer->logits && layer->logits->shape.ndims == 3)
            return layer->logits;
    return NULL;
}

int model_keep_logits(struct graph *graph, struct error *err)
{
    struct value *logits = model_logits(graph);

    if (!logits)
        return FAIL(err, NOWHERE,
                    "the model has no cross_entropy over tokens, so it writes no text");
    graph->outputs.count = graph->objective.count = 0;
    graph_report(graph, (struct graph_output){.name = OUTPUT_LOGITS, .total = TOTAL_NONE}, logits);
    graph_prune(graph);
    return 0;
}
