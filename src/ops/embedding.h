/* embedding.h: embedding's ops. */
#ifndef APT_OPS_EMBEDDING_H
#define APT_OPS_EMBEDDING_H

#include "graph/op.h"

extern const struct op op_embedding, op_embedding_grad;

#endif
