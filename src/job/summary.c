/* summary.c: the model, the data, the layout and the machine, a line for each. */
#include "job/summary.h"

#include <math.h>

#include "config/keys.h"
#include "hub/fetch.h"
#include "os/file.h"
#include "pipeline/cuts.h"
#include "report/show/show.h"

enum { MOST_STAGES_NAMED = 8, MOST_COUNTED_EXAMPLES = 1 << 14 };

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

/* Of sources that all hold examples. A sample's last token is no position, and a pair has two. */
static const char *describe_lengths(const struct job *job, source_list sources)
{
    struct cut_counts all = {.shortest = INT64_MAX};
    int last_tokens = source_examples(sources.at);

    EACH (source, sources) {
        all.shortest = MIN(all.shortest, source.lengths.begin);
        all.longest = MAX(all.longest, source.lengths.end - 1);
        all.positions += llround(source.mean_length * (double)source_samples(&source));
    }

    const char *noun = sources.at->is_paired ? "pair" : "example";
    if (sources_samples(sources) == 1)
        return arena_printf(job->arena, "%s of %" PRId64 " tokens", noun,
                            all.longest + last_tokens);
    return arena_printf(job->arena, "%ss of %" PRId64 " to %" PRId64 " tokens, %.1f on average",
                        noun, all.shortest + last_tokens, all.longest + last_tokens,
                        (double)all.positions / (double)sources_samples(sources) + last_tokens);
}

static source_list of_kind(struct arena *arena, source_list sources, enum source_kind kind)
{
    source_list chosen = {0};

    EACH (source, sources)
        if (source.kind == kind)
            PUSH(arena, chosen, source);
    return chosen;
}

static const char *describe_samples(const struct job *job, source_list sources)
{
    struct arena *arena = job->arena;
    source_list examples = of_kind(arena, sources, SOURCE_EXAMPLES);
    int64_t others = sources_samples(sources) - sources_samples(examples);
    int64_t seq_len = job->dataset.spec.seq_len;
    name_list parts = {0};

    if (others > 0)
        PUSH(arena, parts,
             arena_printf(arena, "%s samples%s", format_count((double)others).text,
                          seq_len ? arena_printf(arena, " of %" PRId64 " tokens", seq_len) : ""));
    if (examples.count)
        PUSH(arena, parts,
             arena_printf(arena, "%s %s", format_count((double)sources_samples(examples)).text,
                          describe_lengths(job, examples)));
    return join_texts(arena, parts, " and ");
}

static const char *describe_data(const struct job *job, bool trains)
{
    const struct dataset *data = &job->dataset;
    double valid = (double)sources_samples(data->valid);
    const char *text = describe_samples(job, trains ? data->train : data->valid);

    if (trains)
        text = arena_printf(job->arena, "%s, %s to validate", text,
                            valid > 0 ? format_count(valid).text : "none");
    if (data->tokenizer.kind == TOKENIZER_NONE)
        return text;
    return arena_printf(job->arena, "%s; %" PRId64 " ids (%s)", text,
                        tokenizer_size(&data->tokenizer), tokenizer_name(&data->tokenizer));
}

/* Only rank 0 reads the examples, as only its text is shown. A failure is told by the first step.
 */
static const char *describe_targets(const struct job *job)
{
    double tokens = 0, targets = 0;
    bool is_estimate = false;
    struct error told_later;

    EACH (source, job->dataset.train) {
        int64_t samples = source_samples(&source), read = MIN(samples, MOST_COUNTED_EXAMPLES);
        double own = (double)(samples * source.seq_len);

        if (source.kind == SOURCE_EXAMPLES && comm_rank(job->comm) == 0) {
            source_count_targets(&source, read, &own, &told_later);
            is_estimate |= read < samples;
        }
        targets += own;
        tokens +=
            (double)samples *
            (source.mean_length + (source.kind == SOURCE_EXAMPLES ? source_examples(&source) : 0));
    }
    return arena_printf(job->arena, "counts %s%s of the data's %s tokens (%.0f%%)",
                        is_estimate ? "about " : "", format_count(round(targets)).text,
                        format_count(round(tokens)).text, 100 * targets / tokens);
}

static const char *describe_rate(const struct job *job)
{
    const struct optimizer_config *optimizer = &job->config->optimizer;

    if (optimizer->schedule == RATE_CONSTANT)
        return arena_printf(job->arena, "constant rate %g", optimizer->lr);
    return arena_printf(job->arena, "peak rate %g, %s decay", optimizer->lr,
                        value_of(job, "optimizer.schedule"));
}

static const char *describe_training(const struct job *job, int64_t steps, int64_t samples)
{
    int64_t batch = job->config->train.batch;
    const char *epochs = arena_printf(
        job->arena, "%.3g", (double)samples / (double)sources_samples(job->dataset.train));

    return arena_printf(
        job->arena, "%" PRId64 " step%s of %" PRId64 " sample%s, or %s epoch%s; %s, %s", steps,
        steps == 1 ? "" : "s", batch, batch == 1 ? "" : "s", epochs,
        same_text(epochs, "1") ? "" : "s", value_of(job, "optimizer.type"), describe_rate(job));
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
    if (steps && job->dataset.train.at->kind != SOURCE_TENSORS)
        PUSH(arena, lines, (struct named_text){"loss", describe_targets(job)});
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
