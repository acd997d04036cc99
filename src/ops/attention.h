/* attention.h: attention's settings and ops. */
#ifndef APT_OPS_ATTENTION_H
#define APT_OPS_ATTENTION_H

#include "graph/op.h"

struct attention_settings {
    int64_t head_size;
    int64_t heads;      /* of queries */
    int64_t group_size; /* query heads for each key head */
    int64_t window;     /* the most keys that a query sees, with its own; 0 for no limit */
    double scale;       /* of q . k */
    double softcap;     /* of the scaled scores; 0 for none */
    double dropout;
    bool causal;
};

extern const struct op op_attention, op_attention_grad;

/* Whether cp gives each rank a range of the node's queries, and all the keys. */
bool attention_splits_queries(const struct node *node);

#endif
