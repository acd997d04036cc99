/* draw.h: small random models and parallel strategies. */
#ifndef APT_TESTS_LAYOUTS_DRAW_H
#define APT_TESTS_LAYOUTS_DRAW_H

#include "support/fixture.h"

enum { DRAWN_VOCAB = 11 };

/* A run file with annotations, and three sets of settings for it. */
struct draw {
    const char *run_file;
    const char *layout;
    const char *plain_order; /* two ways to run that layout, which must give the same bits */
    const char *other_order;
    bool is_half; /* the run file asks for 16 bits */
};

struct draw draw_run(struct fixture *f, int ranks, int least_batch);

#endif
