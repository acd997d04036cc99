/* tensor_names.h: a stored tensor's kind, by the prefix of its name. */
#ifndef APT_WEIGHTS_TENSOR_NAMES_H
#define APT_WEIGHTS_TENSOR_NAMES_H

#include "base/text.h"

/* A tensor that the model does not read, such as a vision tower's, has this before its name. It
 * passes through checkpoints to the export. */
#define CARRIED "carried/"

/* Optimizer state has a prefix too, such as exp_avg/, and only a parameter has none. */
static inline bool is_parameter_name(const char *name)
{
    return !strchr(name, '/');
}

#endif
