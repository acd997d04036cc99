/* summary.c: the model, the data, the layout and the machine, a line for each. */
#include "job/summary.h"

#include "config/keys.h"
#include "hub/fetch.h"
#include "os/file.h"
#include "pipeline/cuts.h"
#include "report/show/show.h"

enum { MOST_STAGES_NAMED = 8 };

static const char *value_of(const struct job *job, const char *key)
{
    return key_format(job->arena, key_find(key), job->config);
}

static double count_kept_as(const struct graph *graph, enum storage storage)
{
    double count = 0;

    EACH (parameter, graph->parameters)
        count += parameter->storage == storage ? (double)shape_count(&parameter->master->shape) : 0;
    return count;
}

static const char *describe_model(const struct job *job)
{
    const struct config *config = job->config;
    const struct setting *use = config->model.use;
    const char *text =
        arena_printf(job->arena, "%s parameters",
                     format_count((double)graph_parameter_count(job->plan->graph)).text);
    int64_t frozen = 0;

    EACH (parameter, job->plan->graph->parameters)
        frozen += parameter->frozen ? shape_count(&parameter->master->shape) : 0;
    if (use && use->text)
        text = arena_printf(job->arena, "%s, %s", path_name(use->text), text);
    if (job->model.adapter)
        text = arena_printf(
            job->arena, "%s (%s train, with LoRA of rank %" PRId64 " on %d layers)", text,
            format_count((double)(graph_parameter_count(job->plan->graph) - frozen)).text,
            job->model.adapter->rank, job->model.adapter->layers.count);
    else if (frozen)
        text = arena_printf(job->arena, "%s (%s frozen)", text, format_count((double)frozen).text);
    for (enum storage storage = STORAGE_BF16; storage <= STORAGE_NF4; storage++)
        if (count_kept_as(job->plan->graph, storage) > 0)
            text = arena_printf(job->arena, "%s, %s kept in %s", text,
                                format_count(count_kept_as(job->plan->graph, storage)).text,
                                storage_name(storage));
    return arena_printf(job->arena, "%s, %s", text, config_precision(config));
}

static const char *describe_data(const struct job *job, bool trains)
{
    const struct dataset *data = &job->dataset;
    double valid = (double)sources_samples(data->valid);
    const char *text =
        arena_printf(job->arena, "%s %s",
                     format_count(trains ? (double)sources_samples(data->train) : valid).text,
                     data->spec.is_paired ? "pairs" : "samples");

    if (data->spec.seq_len)
        text = arena_printf(job->arena, "%s of %s%" PRId64 " tokens", text,
                            data->spec.is_paired ? "up to 2 x " : "", data->spec.seq_len);
    if (trains)
        text = arena_printf(job->arena, "%s, %s to validate", text,
                            valid > 0 ? format_count(valid).text : "none");
    if (data->tokenizer.kind == TOKENIZER_NONE)
        return text;
    return arena_printf(job->arena, "%s; %" PRId64 " ids (%s)", text,
                        tokenizer_size(&data->tokenizer), tokenizer_name(&data->tokenizer));
}

static const char *describe_training(const struct job *job, int64_t steps, int64_t samples)
{
    int64_t batch = job->config->train.batch;
    double epochs = (double)samples / (double)sources_samples(job->dataset.train);

    return arena_printf(
        job->arena, "%" PRId64 " steps of %" PRId64 " samples, or %.3g epochs; %s, %s rate of %g",
        steps, batch, epochs, value_of(job, "optimizer.type"), value_of(job, "optimizer.schedule"),
        job->config->optimizer.lr);
}

static const char *describe_stages(const struct job *job)
{
    int stages = layout_stages(&job->plan->layout);
    const char *text = "";

    for (int stage = 0; stage < stages; stage++)
        if (stage < MOST_STAGES_NAMED - 1 || stage == stages - 1)
            text = arena_printf(job->arena, "%s%s%d from %s", text,
                                stage >= MOST_STAGES_NAMED ? ", ..., "
                                : stage                    ? ", "
                                                           : "",
                                stage, stage_first_layer(job->plan->graph, stage));
    return text;
}

static const char *describe_device(const struct job *job)
{
    if (comm_size(job->comm) == 1)
        return job->backend.description;
    return arena_printf(job->arena, "%d ranks, the first on %s", comm_size(job->comm),
                        job->backend.description);
}

static const char *describe_memory(const struct job *job)
{
    int64_t peak = -comm_min(job->comm, -estimate_peak_bytes(job->memplan), "start");
    int64_t limit = job->config->train.memory ? job->config->train.memory : job->resources.memory;

    return arena_printf(job->arena, "up to %s for a rank, of %s", format_bytes(peak).text,
                        format_bytes(limit).text);
}

text_table summary_of(const struct job *job, int64_t steps, int64_t samples)
{
    struct arena *arena = job->arena;
    const struct layout *layout = &job->plan->layout;
    text_table lines = {0};

    PUSH(arena, lines, (struct named_text){"model", describe_model(job)});
    PUSH(arena, lines, (struct named_text){"data", describe_data(job, steps > 0)});
    if (job->commits.count)
        PUSH(arena, lines, (struct named_text){"hub", commits_text(arena, job->commits)});
    if (steps)
        PUSH(arena, lines, (struct named_text){"train", describe_training(job, steps, samples)});
    PUSH(arena, lines, (struct named_text){"layout", layout_describe(arena, layout)});
    if (layout_stages(layout) > 1)
        PUSH(arena, lines, (struct named_text){"stages", describe_stages(job)});
    PUSH(arena, lines, (struct named_text){"device", describe_device(job)});
    PUSH(arena, lines, (struct named_text){"memory", describe_memory(job)});
    return lines;
}
