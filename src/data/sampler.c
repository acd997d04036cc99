/* sampler.c: from a count of samples to the next one. */
#include <math.h>
#include <stdio.h>

#include "base/random.h"
#include "data/dataset.h"

int64_t sources_samples(source_list sources)
{
    int64_t samples = 0;

    EACH (source, sources)
        samples += source_samples(&source);
    return samples;
}

/* Of any first n samples, the first source gives its share of n, rounded. The other sources
 * divide what is left in the same way. *count becomes the number that the source has given. */
static int pick_source(source_list sources, int64_t *count)
{
    for (int i = 0; i + 1 < sources.count; i++) {
        double rest = 0;

        for (int j = i; j < sources.count; j++)
            rest += sources.at[j].weight;

        double share = sources.at[i].weight / rest;
        int64_t before = llround(share * (double)*count);
        if (llround(share * (double)(*count + 1)) > before) {
            *count = before;
            return i;
        }
        *count -= before;
    }
    return sources.count - 1;
}

struct sample dataset_training_sample(const struct dataset *dataset, int64_t consumed)
{
    int picked = pick_source(dataset->train, &consumed);
    const struct source *source = &dataset->train.at[picked];
    int64_t samples = source_samples(source);
    char name[32];

    assert(samples > 0);

    int64_t index = consumed % samples;
    snprintf(name, sizeof name, "data:%d", picked);
    if (dataset->shuffle)
        index =
            random_permute(random_stream(dataset->seed, name, consumed / samples), samples, index);
    return (struct sample){source, index};
}

struct sample dataset_validation_sample(const struct dataset *dataset, int64_t index, int64_t count)
{
    int64_t total = sources_samples(dataset->valid);
    struct sample sample = {dataset->valid.at,
                            index * (total / count) + index * (total % count) / count};

    for (; sample.index >= source_samples(sample.source); sample.source++)
        sample.index -= source_samples(sample.source);
    return sample;
}
