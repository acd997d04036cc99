/* ref.h: the reference back end: every kernel as its formula, in double, on one thread. */
#ifndef APT_BACKEND_REF_REF_H
#define APT_BACKEND_REF_REF_H

#include "backend/backend.h"

struct backend backend_reference(void);
/* Every op has one. The CPU runs it where it has none of its own. */
struct kernel reference_kernel(const struct op *op);

#endif
