/* places.h: where a run stands in each source of its training data, as a checkpoint keeps it. */
#ifndef APT_CHECKPOINT_PLACES_H
#define APT_CHECKPOINT_PLACES_H

#include "store/schema.h"

enum { MOST_SOURCES = 1 << 16 };        /* that a run has had */
#define MOST_SAMPLES ((int64_t)1 << 55) /* the most steps, of the largest batch */

/* The order of what was left of an epoch after `from` samples. */
struct epoch_order {
    int64_t from;
    bool shuffle;
    int64_t seed; /* 0 without shuffle */
};

typedef LIST(struct epoch_order) order_list;

struct place {
    const char *name;     /* the source's first path, as the settings gave it */
    uint64_t contents;    /* source_fingerprint; 0 if it is not known */
    double weight;        /* 0 in a phase without it, and once it has left the mix */
    int64_t stream;       /* names its random stream, and stays with it wherever it moves */
    int64_t samples;      /* in an epoch; 0 if that is not known */
    int64_t span;         /* the tokens or rows from one sample to the next */
    int64_t epoch, taken; /* at the mix's start; `taken` is of that epoch */
    /* Of that epoch: one from 0, and one for each change. Later epochs have the last. */
    order_list orders;
};

/* It changes only with the settings or the phase, so the count of samples consumed gives all the
 * rest. */
struct mix {
    int64_t start;             /* the samples consumed when these weights came into force */
    LIST(struct place) places; /* those of data.train in its order, then those that have left */
};

extern const struct schema mix_schema;

/* Whether its numbers fit together, in a run that has consumed so many samples. */
bool mix_is_sound(const struct mix *mix, int64_t consumed);

#endif
