/* siblings.h: the kernel of sibling products, which is the same for every back end. */
#ifndef APT_BACKEND_SIBLINGS_H
#define APT_BACKEND_SIBLINGS_H

#include "backend/backend.h"
#include "ops/siblings.h"

/* Runs the back end's plain product once if the operands lie stacked, and else for each sibling. It
 * needs that product's workspace. */
void siblings_run(const struct backend *backend, const struct call *call);
/* What linears_input_grad needs besides. */
struct workspace_size siblings_weights_workspace(const struct call *call);

#endif
