/* softcap.h: softcap's settings and ops. */
#ifndef APT_OPS_POINTWISE_SOFTCAP_H
#define APT_OPS_POINTWISE_SOFTCAP_H

#include "graph/op.h"

struct softcap_settings {
    double cap;
};

extern const struct op op_softcap, op_softcap_grad;

#endif
