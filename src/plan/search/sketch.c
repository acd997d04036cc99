/* sketch.c: folds the model, and scales what the folded one takes. */
#include "plan/search/sketch.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "graph/rules.h"
#include "parallel/owners.h"
#include "plan/estimate.h"
#include "plan/search/choices.h"
#include "plan/search/repetitions.h"

/* Folding */

/* The highest index that any text within the setting names, as "block.7.mlp" does; or 0. */
static int64_t highest_index(const struct setting *setting)
{
    int64_t highest = 0;

    for (const char *at = setting->type == SETTING_TEXT ? setting->text : ""; *at; at++)
        if (*at == '.' && isdigit((unsigned char)at[1])) {
            int64_t index = strtol(at + 1, NULL, 10);

            highest = MAX(highest, MIN(index, INT32_MAX));
        }
    EACH (item, setting->items) {
        int64_t inside = highest_index(item);

        highest = MAX(highest, inside);
    }
    return highest;
}

/* The first repetition has other neighbours than the rest, and those that settings name differ. */
static int64_t repetitions_to_keep(const struct config *config)
{
    const setting_list lists[] = {config->parallel.shard, config->parallel.recompute,
                                  config->train.freeze,   config->amp.white,
                                  config->amp.black,      config->optimizer.groups};
    int64_t keep = 2;

    for (int i = 0; i < COUNT(lists); i++) {
        int64_t named = highest_index(&(struct setting){.type = SETTING_LIST, .items = lists[i]});

        keep = MAX(keep, named + 2);
    }
    return keep;
}

static bool count_layers(const struct graph *whole, const struct graph *graph, const int *stand_ins,
                         double *counts)
{
    EACH (layer, whole->layers) {
        const struct layer *folded =
            graph_find_layer(graph, whole->layers.at[stand_ins[layer->index]]->path);

        if (!folded)
            return false;
        counts[folded->index]++;
    }
    return true;
}

static double trained_count(const struct graph *graph)
{
    double count = 0;

    EACH (parameter, graph->parameters)
        count += parameter->frozen ? 0 : (double)shape_count(&parameter->master->shape);
    return count;
}

static int build(struct arena *arena, const struct plan_request *request, struct graph **graph,
                 struct error *err)
{
    return model_build(arena, request->model, request->data, request->config->parallel.shard,
                       request->config->train.freeze, graph, err);
}

int fold_model(struct arena *arena, const struct plan_request *request, struct folded_model *folded,
               struct error *err)
{
    struct model_source *source = arena_copy(arena, request->model, 1, sizeof *source);
    struct repetitions *repetitions = NEW(arena, struct repetitions);
    struct graph *whole, *graph;
    struct error unused;

    TRY(build(arena, request, &whole, err));
    *repetitions = repetitions_find(arena, whole, repetitions_to_keep(request->config));
    source->skipped = &repetitions->skipped;
    *folded = (struct folded_model){.request = *request,
                                    .counts = NEW_ARRAY(arena, double, whole->layers.count),
                                    .layers = whole->layers.count};
    EACH (node, whole->nodes)
        folded->request.experts = MAX(folded->request.experts, node_expert_count(node));
    folded->request.model = source;
    folded->request.reopened |= 1U << CHOICE_CUTS;
    if (build(arena, &folded->request, &graph, &unused) != 0 ||
        !count_layers(whole, graph, repetitions->stand_ins, folded->counts)) {
        folded->request.model = request->model; /* as when a layer reads block.5 */
        graph = whole;
        for (int i = 0; i < whole->layers.count; i++)
            folded->counts[i] = 1;
    }
    folded->weights_factor =
        (double)graph_parameter_count(whole) / fmax((double)graph_parameter_count(graph), 1);
    folded->trained_factor = trained_count(whole) / fmax(trained_count(graph), 1);
    return 0;
}

/* One mesh */

struct plan *sketch_compile(struct arena *arena, const struct folded_model *folded,
                            const struct layout *layout)
{
    struct layout one_stage = *layout;
    struct plan *plan;
    struct error unused;

    one_stage.pp = one_stage.chunks = one_stage.micro_batches = 1;
    one_stage.schedule = SCHEDULE_1F1B;
    return plan_compile(arena, &folded->request, &one_stage, &plan, &unused) == 0 ? plan : NULL;
}

/* The folded model has too few matrices to show how evenly their owners share the work. */
static double update_seconds(const struct folded_model *folded, const struct plan *plan)
{
    const struct mesh *mesh = plan->layout.meshes;
    const struct machine *machine = plan->sites[0].machine;
    double by_all = timing_of_update(plan, 0), by_owners = 0;

    EACH (node, plan->graph->nodes)
        if (runs_on_owner(node)) {
            by_all -= cost_of_node(machine, node, (struct binding){0}, mesh->axes);
            by_owners += folded->counts[node->layer->index] *
                         cost_of_node(machine, node, (struct binding){0}, &(struct axes){0});
        }
    return folded->trained_factor * by_all + by_owners / mesh->size;
}

static void add_seconds(struct arena *arena, const struct folded_model *folded,
                        const struct plan *plan, struct sketch *s)
{
    phase_seconds *layers = NEW_ARRAY(arena, phase_seconds, plan->graph->layers.count);
    double squares = 0;

    timing_by_layer(plan, layers);
    s->per_step = update_seconds(folded, plan);
    for (int i = 0; i < plan->graph->layers.count; i++) {
        const double *in = layers[i], count = folded->counts[i];
        double all = in[PHASE_FORWARD] + in[PHASE_INPUT_GRAD] + in[PHASE_WEIGHT_GRAD];

        s->forward += count * in[PHASE_FORWARD];
        s->input_grad += count * in[PHASE_INPUT_GRAD];
        s->weight_grad += count * in[PHASE_WEIGHT_GRAD];
        s->per_step += count * (in[PHASE_PROLOGUE] + in[PHASE_REDUCE] + in[PHASE_EPILOGUE]);
        s->largest_layer = MAX(s->largest_layer, all);
        squares += count * all * all;
    }
    s->typical_layer = squares > 0 ? squares / (s->forward + s->input_grad + s->weight_grad) : 0;
}

/* Of what nodes from phase `reader` on read from a micro-batch's earlier phases: in the whole
 * model, and in the folded one. */
static double bytes_awaiting(struct arena *arena, const struct folded_model *folded,
                             const struct plan *plan, enum phase reader, double *in_folded)
{
    bool *counted = NEW_ARRAY(arena, bool, plan->graph->values.count);
    double total = 0;

    *in_folded = 0;
    EACH (node, plan->graph->nodes)
        EACH_INPUT (i, node) {
            const struct value *value = node->in[i];

            if (node->phase < reader || value->lifetime != LIVES_MICRO_BATCH ||
                value->producer->phase >= reader || counted[value->id])
                continue;

            struct box piece =
                plan_piece(plan, (struct rank_coords){0}, value, layout_binding(&plan->layout));
            double bytes = (double)value_storage(value, &piece);
            total += folded->counts[value->producer->layer->index] * bytes;
            *in_folded += bytes;
            counted[value->id] = true;
        }
    return total;
}

static void add_bytes(struct arena *arena, const struct folded_model *folded,
                      const struct plan *plan, struct sketch *s)
{
    const struct memplan *m = memplan_build(arena, plan, (struct rank_coords){0});
    double in_folded;

    s->held_bytes = folded->weights_factor * (double)m->parameter_bytes +
                    folded->trained_factor * (double)(m->gradient_bytes + m->state_bytes);
    s->deferred_bytes = bytes_awaiting(arena, folded, plan, PHASE_WEIGHT_GRAD, &in_folded);
    s->kept_bytes = bytes_awaiting(arena, folded, plan, PHASE_INPUT_GRAD, &in_folded);
    s->other_bytes = (double)(m->activation_bytes + estimate_overhead_bytes(plan, 0)) - in_folded;
}

struct sketch sketch_take(const struct folded_model *folded, struct plan *compiled,
                          const struct layout *layout)
{
    struct arena arena = {0};
    struct sketch sketch = {0};

    compiled->layout.batch = layout_binding(layout).samples;
    add_seconds(&arena, folded, compiled, &sketch);
    arena_free(&arena);
    return sketch;
}

void sketch_weigh(const struct folded_model *folded, const struct plan *compiled,
                  struct sketch *sketch)
{
    struct arena arena = {0};

    if (folded->request.memory_limit)
        add_bytes(&arena, folded, compiled, sketch);
    arena_free(&arena);
}

/* The pipeline */

static double micro_batch_seconds(const struct sketch *s)
{
    return s->forward + s->input_grad + s->weight_grad;
}

/* The slowest stage over the mean one, as cuts fall only between layers. */
static double imbalance(const struct sketch *s, const struct layout *layout)
{
    double mean = micro_batch_seconds(s) / layout_stages(layout);

    if (layout->pp == 1 || !(mean > 0))
        return 1;
    return MAX(mean + s->typical_layer / 2, s->largest_layer) / mean;
}

/* The part of a micro-batch's time that other meshes wait for as the pipeline fills and drains. */
static double awaited_seconds(const struct sketch *s, enum schedule_kind schedule)
{
    if (schedule == SCHEDULE_ZB_H1)
        return MAX(s->forward + s->input_grad - s->weight_grad, s->forward);
    return schedule == SCHEDULE_ZB_V ? s->forward : micro_batch_seconds(s);
}

/* The count of micro-batches, less what a rank is spared where some have a sample fewer. */
static double full_micro_batches(const struct layout *layout)
{
    int64_t dp = axes_replicas(layout_axes(layout)), micros = layout->micro_batches;
    int64_t larger = layout->batch % micros, most = ceil_div(layout_binding(layout).samples, dp);

    return (double)(larger * most + (micros - larger) * ceil_div(layout->batch / micros, dp)) /
           (double)most;
}

double sketch_seconds(const struct sketch *s, const struct layout *layout)
{
    double stages = layout_stages(layout), micros = full_micro_batches(layout);
    double stage = imbalance(s, layout) * micro_batch_seconds(s) / stages;
    double busiest = micros * layout->chunks * stage +
                     (layout->pp - 1) * awaited_seconds(s, layout->schedule) / stages;
    double longest_path = s->forward + s->input_grad + (micros - 1) * stage;

    return MAX(busiest, longest_path) + s->per_step / layout->pp;
}

double sketch_bytes(const struct sketch *s, const struct layout *layout)
{
    double live = schedule_in_flight(layout, 0), activations = live * s->kept_bytes;

    /* ZB-V lets weight gradients fall behind only as it drains, after the first pp. */
    double behind = layout->schedule == SCHEDULE_ZB_V ? layout->micro_batches - live + 1 : live;

    if (schedule_defers_weights(layout->schedule))
        activations = MAX(activations + s->deferred_bytes / layout->chunks,
                          MIN(behind, live) * s->deferred_bytes);
    return imbalance(s, layout) * (s->held_bytes + activations) / layout->pp + s->other_bytes;
}
