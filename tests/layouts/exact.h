/* exact.h: a drawn run under train.exact, against one rank and without annotations. */
#ifndef APT_TESTS_LAYOUTS_EXACT_H
#define APT_TESTS_LAYOUTS_EXACT_H

#include "layouts/draw.h"

/* Draws the size of the leaves, for the plans that follow. Drawn models are so small that with the
 * real size no sum would have a second leaf. Gives the size. */
int draw_leaves(struct fixture *f);

/* Fails unless the losses, the norms, the weights and the optimizer's state have the same bits
 * after a few steps. If a sum leaves its range, both sides must stop alike, which *stopped counts.
 * *layout is the one that was run. */
int check_exact(struct fixture *f, const struct drawn_run *draw, struct comm *comm,
                const struct layout **layout, int *stopped);

#endif
