/* sampler.c: the order of the training samples. */
#include "data/dataset.h"

int64_t sources_samples(source_list sources)
{
    int64_t samples = 0;

    EACH (source, sources)
        samples += source_samples(&source);
    return samples;
}

struct place source_first_place(struct arena *arena, const struct source *source, int position,
                                bool shuffle, int64_t seed)
{
    struct place place = {
        .name = source->name,
        .contents = source->fingerprint,
        .weight = source->weight,
        .stream = position,
        .samples = source_samples(source),
        .span = source->kind == SOURCE_STREAM ? source->seq_len : 1,
    };

    PUSH(arena, place.orders, (struct epoch_order){.shuffle = shuffle, .seed = shuffle ? seed : 0});
    return place;
}

struct mix dataset_first_mix(struct arena *arena, const struct dataset *dataset)
{
    struct mix mix = {0};

    EACH (source, dataset->train)
        PUSH(arena, mix.places,
             source_first_place(arena, &source, source_index, dataset->shuffle, dataset->seed));
    return mix;
}

void dataset_set_mix(struct arena *arena, struct dataset *dataset, struct mix mix)
{
    dataset->mix = mix;
    dataset->shares = mix_shares(arena, &mix);
}

int64_t dataset_into_epoch(const struct dataset *dataset, int64_t consumed)
{
    uint64_t given = (uint64_t)(consumed - dataset->mix.start);
    int64_t samples = sources_samples(dataset->train);

    assert(samples > 0);
    for (int i = 0; i < dataset->train.count; i++) {
        const struct place *place = &dataset->mix.places.at[i];

        given += (uint64_t)place->epoch * (uint64_t)place->samples + (uint64_t)place->taken;
    }
    return (int64_t)(given % (uint64_t)samples);
}

struct sample dataset_training_sample(const struct dataset *dataset, int64_t consumed)
{
    struct draw draw = mix_draw(&dataset->mix, dataset->shares, consumed);

    return (struct sample){&dataset->train.at[draw.source], draw.index};
}
