/*
 * mix.h: which source gives each sample, and which of its samples; and how a run's places pass to
 * a mix that has changed.
 *
 * Of any first n samples since the mix's start, the first source gives its share of n, rounded.
 * The other sources divide what is left in the same way. With weights 2, 1 and 1:
 *
 *     sample   0 1 2 3 4 5 6 7
 *     source   a b a c a b a c
 *
 * Each source counts on from its own place. So a change of weights is: bring every place up to the
 * samples consumed, and start again there.
 */
#ifndef APT_DATA_MIX_H
#define APT_DATA_MIX_H

#include "base/text.h"
#include "checkpoint/places.h"
#include "config/config.h"

/* For each source up to the last in use: its weight, over that of itself and those after it. */
typedef LIST(double) share_list;

share_list mix_shares(struct arena *arena, const struct mix *mix);
bool mix_same_shares(struct arena *arena, const struct mix *a, const struct mix *b);

/* Of the sample that follows `consumed` others, which is not before the mix's start. */
struct draw {
    int source;
    int64_t index;
};

struct draw mix_draw(const struct mix *mix, share_list shares, int64_t consumed);

/* The same order of samples, as a mix that starts after `consumed` of them. */
struct mix mix_advance(struct arena *arena, const struct mix *mix, int64_t consumed);
/* With these weights for its first sources, after `consumed` samples. Weights in the same
 * proportion as before change nothing. */
struct mix mix_reweight(struct arena *arena, const struct mix *mix, weight_list weights,
                        int64_t consumed);

/* Gives each source of `wanted`, a new run's mix, its place in `saved` after `consumed` samples.
 * A source is known by its contents, or else by its name. `notices` gets whole lines. */
struct mix mix_resume(struct arena *arena, const struct mix *saved, const struct mix *wanted,
                      int64_t consumed, name_list *notices);

#endif
