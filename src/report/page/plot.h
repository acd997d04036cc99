/* plot.h: one view of a chart, in SVG. The page holds every view, and its controls choose one. */
#ifndef APT_REPORT_PAGE_PLOT_H
#define APT_REPORT_PAGE_PLOT_H

#include "report/page/parts.h"

enum course { BY_STEP, BY_TOKENS, BY_TIME, COURSES }; /* what runs along the x axis */

struct plot {
    const char *title;
    const struct series *const *series; /* of each run; NULL if it has no values */
    double least, most;                 /* that must be in sight */
    int columns;                        /* of the page */
    enum course course;
    bool logarithmic;
    const char *scales; /* the choices of scale under which it is shown, as classes */
};

void draw_plot(const struct page *page, const struct plot *plot);

#endif
