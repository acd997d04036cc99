/* results.h: what eval prints. */
#ifndef APT_EVAL_RESULTS_H
#define APT_EVAL_RESULTS_H

#include "eval/validation.h"

/* A line for the whole, and one for each named set. */
name_list results_describe(const struct job *job, struct validation validation);

/* Each prints one line of JSON. */
void results_print_json(const struct job *job, struct validation validation);
void results_print_row(const struct scored_row *scored);

#endif
