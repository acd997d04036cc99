/* show_graph.c: every tensor's placement, and every program's instructions. */
#include "graph/annotation.h"
#include "ops/ops.h"
#include "parallel/reshard.h"
#include "parallel/route.h"
#include "report/show/fold.h"
#include "report/show/show.h"

/* The distinct shapes of the pieces, for the largest micro-batch. */
static const char *local_shapes(const struct plan *plan, const struct value *value)
{
    const struct mesh *mesh = layout_mesh(&plan->layout, value->stage);
    const char *text = "";

    for (int i = 0; i < mesh->size; i++) {
        struct box piece =
            placement_box(&value->placement, &value->shape, layout_binding(&plan->layout),
                          mesh->axes, mesh_coordinates(mesh, i));

        if (!strstr(text, box_format(&piece).text))
            text = arena_printf(plan->graph->arena, "%s%s%s", text, i ? " " : "",
                                box_format(&piece).text);
    }
    return text;
}

#define PLACEMENT_COLUMNS "  %-30s %-20s %-10s %-30s %s"

static void add_tensor(const struct plan *plan, const struct layer *layer,
                       const struct value *value, bool annotated, line_list *lines)
{
    struct arena *arena = plan->graph->arena;

    PUSH(arena, *lines,
         (struct layer_line){
             layer->path,
             arena_printf(arena, PLACEMENT_COLUMNS, value->name, shape_format(&value->shape).text,
                          annotated ? "annotated" : "inferred",
                          placement_format(arena, &value->placement,
                                           layout_mesh(&plan->layout, value->stage)->axes),
                          local_shapes(plan, value))});
}

/* As it is kept for the layers. Its optimizer state may be split further. */
static void add_parameter(const struct plan *plan, const struct parameter *parameter,
                          bool annotated, line_list *lines)
{
    struct value held = *parameter->master;

    held.placement = parameter->placed.compute;
    add_tensor(plan, parameter->owner, &held, annotated, lines);
}

/* By layer: the nodes that its shard.in made. */
static node_list *pinned_inputs(const struct graph *graph)
{
    node_list *pins = NEW_ARRAY(graph->arena, node_list, graph->layers.count);

    EACH (node, graph->nodes)
        if (node->pin && node->pin->input && !node->recomputes)
            PUSH(graph->arena, pins[node->layer->index], node);
    return pins;
}

/* "fc1.in", or where several inputs are annotated "skip.in[0]". */
static void add_inputs(const struct plan *plan, node_list pins, line_list *lines)
{
    EACH (node, pins) {
        struct arena *arena = plan->graph->arena;
        struct value input = *node->out[0];

        input.name =
            arena_printf(arena, "%s.in%s", node->layer->path,
                         pins.count > 1 ? arena_printf(arena, "[%d]", node->pin->input - 1) : "");
        add_tensor(plan, node->layer, &input, true, lines);
    }
}

static void add_layer(const struct plan *plan, const struct layer *layer, line_list *lines)
{
    const struct node *producer = layer->result->producer;

    EACH (held, layer->parameters)
        if (held.parameter->owner == layer)
            add_parameter(plan, held.parameter, held.annotation, lines);
    if (producer && same_text(layer->result->name, layer->path))
        add_tensor(plan, layer, layer->result, producer->pin || layer->has_impl, lines);
}

void show_placements(FILE *out, const struct plan *plan)
{
    const node_list *pins = pinned_inputs(plan->graph);

    fprintf(out, "%s\n\n" PLACEMENT_COLUMNS "\n",
            layout_describe(plan->graph->arena, &plan->layout), "tensor", "shape", "source",
            "placement", "pieces");
    for (int stage = 0; stage < layout_stages(&plan->layout); stage++) {
        line_list lines = {0};

        EACH (layer, plan->graph->layers)
            if (layer->stage == stage) {
                add_inputs(plan, pins[layer->index], &lines);
                add_layer(plan, layer, &lines);
            }
        fprintf(out, "stage %d\n", stage);
        print_folded(out, lines);
    }
}

static const char *micro_batches_of(const struct node *node, enum action_kind kind)
{
    if (node->phase == PHASE_PROLOGUE && kind == ACTION_FORWARD)
        return ", first micro-batch only";
    return node->phase == PHASE_REDUCE ? ", last micro-batch only" : "";
}

static const char *describe_transfer(const struct plan *plan, const struct node *node,
                                     enum action_kind kind)
{
    struct move move = move_of(node, &plan->layout);
    int64_t bytes =
        estimate_sent_bytes(plan, node, layout_binding(&plan->layout), move.from_mesh->ranks[0]);

    return arena_printf(plan->graph->arena, "%s: %s, %s, %s%s; %s", move_describe(&move).text,
                        node->in[0]->name, dtype_name(move.dtype), format_bytes(bytes).text,
                        micro_batches_of(node, kind), node->reason);
}

static const char *describe_computation(const struct plan *plan, const struct node *node)
{
    struct arena *arena = plan->graph->arena;
    const char *inputs = "";

    EACH_INPUT (i, node)
        inputs = arena_printf(arena, "%s%s%s", inputs, *inputs ? ", " : "", node->in[i]->name);
    if (node->noutputs == 0)
        return arena_printf(arena, "%s(%s)", node->op->name, inputs);
    return arena_printf(arena, "%s %s %s(%s) as %s%s", node->out[0]->name,
                        node->gradient_of ? "+=" : "=", node->op->name, inputs,
                        dtype_name(node->out[0]->dtype), node->recomputes ? ", recomputed" : "");
}

static void add_instruction(const struct plan *plan, struct instruction instruction,
                            enum action_kind kind, line_list *lines)
{
    struct arena *arena = plan->graph->arena;
    const_node_list nodes = instruction_nodes(&instruction);

    if (instruction.kind == INSTRUCTION_WAIT || reshard_is_idle(instruction.node, &plan->layout))
        return;
    EACH (node, nodes)
        PUSH(arena, *lines,
             (struct layer_line){
                 node->layer->path,
                 instruction.bucket
                     ? arena_printf(arena, "%c %s", node_index ? '+' : '>',
                                    describe_transfer(plan, node, kind))
                     : arena_printf(arena, "  %s", describe_computation(plan, node))});
}

void show_program(FILE *out, const struct plan *plan)
{
    struct arena *arena = plan->graph->arena;

    fprintf(out,
            "%s\nA > marks a transfer, with the bytes that the mesh's first rank sends.\n"
            "A + marks one that goes in the same bucket.\n",
            layout_describe(arena, &plan->layout));
    for (int p = 0; p < plan->programs.count; p++) {
        const struct program *program = &plan->programs.at[p];
        line_list lines = {0};

        EACH (instruction, program->instructions)
            if (plan_runs(plan, instruction.node))
                add_instruction(plan, instruction, program->kind, &lines);
        EACH (link, plan->programs.links)
            if (link.from == p)
                PUSH(arena, lines,
                     (struct layer_line){
                         "", arena_printf(arena, "> to stage %d, %s", link.node->stage,
                                          describe_transfer(plan, link.node, program->kind))});
        if (lines.count)
            fprintf(out, "\nstage %d, %s\n", program->stage, action_name(program->kind));
        print_folded(out, lines);
    }
}
