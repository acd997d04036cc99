/* tie.h: checks on a layer that has been built with a lender, from which it took each parameter of
 * the same role and shape. */
#ifndef APT_MODEL_TIE_H
#define APT_MODEL_TIE_H

#include "ops/builder.h"

/* The lender, if there is one, is what `tie` names. The layer must hold all of its parameters, and
 * may have more. */
int tie_check(const struct layer_builder *b);
/* The lender is the same layer in a shared group's earlier repetition. Neither may have more. */
int tie_check_repetition(const struct layer_builder *b);

#endif
