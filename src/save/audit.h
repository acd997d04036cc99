/* audit.h: what must hold of the weights before they are saved. */
#ifndef APT_SAVE_AUDIT_H
#define APT_SAVE_AUDIT_H

#include "execute/executor.h"

/* Collective. Every weight is finite, and any two ranks that hold it have the same bits: only one
 * of them saves it, so a fault in either would otherwise be lost from sight, or kept for good. */
int audit_weights(const struct executor *e, int64_t step, struct error *err);

#endif
