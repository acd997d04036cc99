/* muon.h: Muon's constants, settings and ops. */
#ifndef APT_OPS_OPTIMIZERS_MUON_H
#define APT_OPS_OPTIMIZERS_MUON_H

#include "graph/op.h"

/* torch.optim.Muon's defaults. */
#define MUON_MOMENTUM 0.95
#define MUON_LEAST_NORM 1e-7
#define NEWTON_SCHULZ_A 3.4445
#define NEWTON_SCHULZ_B (-4.7750)
#define NEWTON_SCHULZ_C 2.0315

struct muon_settings {
    double lr_scale, weight_decay;
    double gain; /* of the step, so that its RMS is about AdamW's */
};

/* The inputs of the momentum, whose outputs are the buffer and the direction; and of the step. */
enum { MUON_BUFFER, MUON_GRADIENT };
enum { MUON_WEIGHT, MUON_DIRECTION };

extern const struct op op_muon_momentum, op_normalize, op_newton_schulz, op_muon;

#endif
