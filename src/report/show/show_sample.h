/* show_sample.h: a sample as the model is given it, for preview. */
#ifndef APT_REPORT_SHOW_SHOW_SAMPLE_H
#define APT_REPORT_SHOW_SHOW_SAMPLE_H

#include <stdio.h>

#include "data/dataset.h"

/* For people: a heading that starts with `title`, and then the text. Each of its lines follows a
 * margin that says whether it counts in the loss, so no text can pass for a mark or a heading. */
int show_sample(FILE *out, const struct dataset *dataset, struct sample sample, const char *title,
                struct error *err);
/* One line of JSON. */
int show_sample_json(FILE *out, const struct dataset *dataset, struct sample sample,
                     struct error *err);

#endif
