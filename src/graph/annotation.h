/* annotation.h: what a `shard` entry says of one tensor. It names axes, and knows no mesh. */
#ifndef APT_GRAPH_ANNOTATION_H
#define APT_GRAPH_ANNOTATION_H

#include "base/error.h"
#include "base/text.h"

enum { PARTIAL_DIM = -1 };

struct axis_use {
    const char *axis;
    int dim; /* that it splits, or PARTIAL_DIM for a pending sum */
    struct loc loc;
};

struct annotation {
    struct loc loc;
    LIST(struct axis_use) uses;
    bool leaves_others; /* axes without a use are inferred, and not replicated */
    int input;          /* for `in`: which of the layer's inputs, from 1; else 0 */

    const struct axis_use *sized; /* the use that has sizes, or NULL */
    const int64_t *sizes;
    int size_count;
};

#endif
