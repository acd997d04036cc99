/* phases.h: data.phases: the weights that the mix has at each step. */
#ifndef APT_DATA_PHASES_H
#define APT_DATA_PHASES_H

#include "data/dataset.h"

/* Each phase must have a weight for each source, and each source must be drawn from at some time.
 * It looks at no file. */
int phases_check(struct arena *arena, const struct config *config, struct error *err);

/* The phase that the step is in; NULL while the weights are those of data.train. */
const struct mix_phase *phase_at(const struct config *config, int64_t step);
/* The first step of the phase after that; INT64_MAX if none follows. */
int64_t phase_end(const struct config *config, int64_t step);

/* If a phase starts with the step, which follows `consumed` samples: gives the dataset its weights,
 * and returns it. Else NULL. */
const struct mix_phase *phases_follow(struct arena *arena, const struct config *config,
                                      int64_t step, int64_t consumed, struct dataset *dataset);

/* The tokens, without padding, that one of the step's samples has on average. */
double phase_mean_length(const struct config *config, const struct dataset *dataset, int64_t step);

#endif
