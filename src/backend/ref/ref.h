/* ref.h: the reference back end: every kernel as its formula, in double, on one thread. */
#ifndef APT_BACKEND_REF_REF_H
#define APT_BACKEND_REF_REF_H

#include "backend/backend.h"

struct backend backend_reference(void);

#endif
