/* weights.h: fills a rank's pieces of the parameters, from the seed or from files. */
#ifndef APT_WEIGHTS_WEIGHTS_H
#define APT_WEIGHTS_WEIGHTS_H

#include "execute/executor.h"
#include "weights/originals.h"
#include "weights/stored.h"

/* Every parameter must be there in its shape, and nothing else but optimizer state. */
int weights_check_shapes(const struct graph *graph, const struct pieces *pieces, struct error *err);
/* The ids that the model's vocabulary has beyond that of the pieces; empty if there are none. */
struct range weights_new_tokens(const struct graph *graph, const struct pieces *pieces);
/* Checks the shapes first, but lets the vocabulary grow: a new row starts as the mean of the old.
 */
int weights_load(const struct executor *executor, const struct pieces *pieces,
                 struct originals *originals, struct error *err);
int weights_initialise(const struct executor *executor, int64_t seed, int threads,
                       struct originals *originals, struct error *err);

/* What the parameter starts as, unless it is loaded. */
struct distribution weights_distribution(const struct graph *graph,
                                         const struct parameter *parameter, int64_t seed);

#endif
