/* scale.h: an axis of a chart: where a value lies on it, and which values are marked. */
#ifndef APT_REPORT_PAGE_SCALE_H
#define APT_REPORT_PAGE_SCALE_H

#include "base/arena.h"

struct scale {
    double low, high; /* values */
    double from, to;  /* their positions */
    bool logarithmic;
};

typedef LIST(double) tick_list;

double scale_position(const struct scale *s, double value);
/* If it is linear: at most about `most` multiples of 1, 2 or 5 times a power of ten, at least
 * `finest` apart. */
tick_list scale_ticks(struct arena *arena, const struct scale *s, int most, double finest);
/* "0.5", "2e-4", "20k". */
const char *tick_text(struct arena *arena, double value);

#endif
