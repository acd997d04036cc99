/* random.h: counter-based random numbers, so that no rank owns random state.
 *
 * A stream is named by the seed, a name and a round (the step or the epoch). Word i of it is
 * Philox 4x32-10 with key = the hash of seed and name, and counter = {i / 4, round}, which is
 * also what cuRAND's device API gives for that seed, subsequence and offset. */
#ifndef APT_BASE_RANDOM_H
#define APT_BASE_RANDOM_H

#include "base/base.h"

struct random_stream {
    uint64_t key, round;
};

struct random_stream random_stream(int64_t seed, const char *name, int64_t round);

/* Words first to first + count - 1. */
void random_words(struct random_stream stream, int64_t first, int64_t count, uint32_t *words);

/* Normal deviates first to first + count - 1, times `deviation`. */
void random_normals(struct random_stream stream, int64_t first, int64_t count, double deviation,
                    float *out);

/* Where `index` goes in the stream's permutation of [0, count). Needs no table. */
int64_t random_permute(struct random_stream stream, int64_t count, int64_t index);

/* Dropout drops an element when its word is below this. */
static inline uint32_t drop_threshold(double p)
{
    return (uint32_t)(p * 0x1p32);
}

#endif
