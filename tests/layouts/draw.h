/* draw.h: small random models and parallel strategies. */
#ifndef APT_TESTS_LAYOUTS_DRAW_H
#define APT_TESTS_LAYOUTS_DRAW_H

#include "support/fixture.h"

enum { SEED_SHIFT = 20 }; /* of a seed, in the fixture's count of draws */

enum { DRAWN_VOCAB = 11 };

/* A run file with annotations, and sets of settings for it. */
struct drawn_run {
    const char *run_file;
    const char *on_one_rank; /* declares the axes that it names */
    const char *layout;
    const char *plain_order; /* two ways to run that layout, which must give the same bits */
    const char *other_order;
    bool uses_muon; /* else plain SGD */

    /* These are for a draw in 16 bits, and else empty. */
    const char *amp;           /* its settings */
    const char *storage;       /* the setting, or "" */
    double unit_roundoff;      /* of its type */
    const char *bare_run_file; /* without the annotations */
    const char *by_samples;    /* a layout for that one, which splits only the samples */
};

/* The last has ep and cp too, and only ops that train.exact takes. */
enum repertoire { DRAW_PLAIN, DRAW_WITH_EP_AND_CP, DRAW_FOR_EXACT };

struct drawn_run draw_run(struct fixture *f, int ranks, int least_batch, enum repertoire kind);

/* With B at zero an adapter would add nothing, and its A would get no gradient. */
int draw_adapters(struct job *job, struct error *err);

#endif
