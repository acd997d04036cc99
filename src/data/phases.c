/* phases.c: looks steps up in the phases, which are in order. */
#include "data/phases.h"

static bool is_ever_drawn(const struct config *config, const struct source *source, int index)
{
    EACH (phase, config->data.parsed_phases)
        if (phase.weights.at[index] > 0)
            return true;
    return source->weight > 0 && !phase_at(config, 1);
}

int phases_check(struct arena *arena, const struct config *config, struct error *err)
{
    source_list sources = sources_named(arena, config->data.train);
    bool can_start = false;

    if (sources.count == 0)
        return 0;
    EACH (phase, config->data.parsed_phases) {
        if (sources.count == 1)
            return FAIL(err, phase.loc,
                        "data.phases has no effect, as data.train is one source; write it as a "
                        "mix, ({ path = A; }, { path = B; })");
        if (phase.weights.count != sources.count)
            return FAIL(err, phase.loc,
                        "data.phases: the phase from step %" PRId64 " has %d weight%s, and "
                        "data.train has %d sources; give one for each, in their order",
                        phase.from, phase.weights.count, phase.weights.count == 1 ? "" : "s",
                        sources.count);
    }
    EACH (source, sources) {
        if (!is_ever_drawn(config, &source, source_index))
            return FAIL(err, config->data.train->loc,
                        "%s would never be read; give it a weight above 0, from the start or in "
                        "one of data.phases",
                        source.name);
        can_start |= source.weight > 0;
    }
    if (!can_start)
        return FAIL(err, config->data.train->loc,
                    "data.train needs a source with a weight above 0");
    return 0;
}

static int phases_begun(const struct config *config, int64_t step)
{
    EACH (phase, config->data.parsed_phases)
        if (phase.from > step)
            return phase_index;
    return config->data.parsed_phases.count;
}

const struct mix_phase *phase_at(const struct config *config, int64_t step)
{
    int begun = phases_begun(config, step);

    return begun ? &config->data.parsed_phases.at[begun - 1] : NULL;
}

int64_t phase_end(const struct config *config, int64_t step)
{
    int begun = phases_begun(config, step);

    return begun < config->data.parsed_phases.count ? config->data.parsed_phases.at[begun].from
                                                    : INT64_MAX;
}

const struct mix_phase *phases_follow(struct arena *arena, const struct config *config,
                                      int64_t step, int64_t consumed, struct dataset *dataset)
{
    const struct mix_phase *phase = phase_at(config, step);

    if (!phase || phase->from != step)
        return NULL;
    dataset_set_mix(arena, dataset, mix_reweight(arena, &dataset->mix, phase->weights, consumed));
    return phase;
}

double phase_mean_length(const struct config *config, const struct dataset *dataset, int64_t step)
{
    const struct mix_phase *phase = phase_at(config, step);
    double weights = 0, length = 0;

    if (dataset->spec.mean_length == 0 || dataset->train.count == 0)
        return (double)data_spec_positions(&dataset->spec);
    EACH (source, dataset->train) {
        double weight = phase ? phase->weights.at[source_index] : source.weight;

        weights += weight;
        length += weight * source.mean_length;
    }
    return length / weights;
}
