/* fold.h: prints lines about layers, leaving out repeats of a block that say nothing new. */
#ifndef APT_REPORT_SHOW_FOLD_H
#define APT_REPORT_SHOW_FOLD_H

#include <stdio.h>

#include "base/text.h"

struct layer_line {
    const char *path, *text;
};

typedef LIST(struct layer_line) line_list;

void print_folded(FILE *out, line_list lines);

#endif
