/* show.h: a plan, for people and for programs. */
#ifndef APT_REPORT_SHOW_SHOW_H
#define APT_REPORT_SHOW_SHOW_H

#include <jansson.h>
#include <stdio.h>

#include "checkpoint/manifest.h"
#include "plan/estimate.h"

enum { SCREEN_COLUMNS = 100 };

/* "mp 2 x dp 2 x pp 2, 1f1b, 4 micro-batches, ZeRO 1". */
const char *layout_describe(struct arena *arena, const struct layout *layout);

/* "mp", "dp", "ep", "cp", "zero_group", "axes" with the further ones, and "ranks". */
json_t *mesh_json(const struct mesh *mesh);

/* The run that a plan's step is one of. */
struct planned_run {
    int64_t steps;    /* 0 if that is not known */
    int64_t taken;    /* of those, before a branch */
    text_table lines; /* more for the summary */
};

int show_summary(FILE *out, const struct plan *plan, const struct planned_run *run,
                 struct error *err);
void show_settings(FILE *out, const struct plan *plan); /* the summary's last lines */
int show_json(FILE *out, const struct plan *plan, const struct planned_run *run, struct error *err);
int show_schedule(FILE *out, const struct plan *plan, struct error *err);

/* Both fold a repeated block that differs from the one before only in its index. */
void show_placements(FILE *out, const struct plan *plan);
void show_program(FILE *out, const struct plan *plan);

#endif
