/*
 * search.h: finds the fastest layout that fits in memory.
 *
 * Requires: a request that plan_make has filled in.
 * Ensures:  the result is a function of the request alone. If nothing fits, it is the smallest.
 * Method:   every layout that the open choices allow gets a sketch. The most promising is compiled,
 *           simulated and given real memory plans; what the sketch was off by corrects the others
 *           with the same meshes and schedule; and so on, until none promises to beat the best.
 */
#ifndef APT_PLAN_SEARCH_SEARCH_H
#define APT_PLAN_SEARCH_SEARCH_H

#include "plan/search/choices.h"

/* The plan has its runners-up. */
int search_layouts(struct arena *arena, const struct plan_request *request, struct plan **plan,
                   struct error *err);

/* The same, cut short: the first layout found to fit. False if there is none. */
bool search_any_fit(struct arena *arena, const struct plan_request *request, struct trial *found);
/* Among layouts with these meshes, and in a few trials: one that fits, and takes under `seconds`.
 */
bool search_faster(struct arena *arena, const struct plan_request *request, layout_list meshes,
                   double seconds, struct trial *found);

/* advice.c. What to tell the user if parallel.cp is left out and would save time; or NULL. */
const char *search_advise_cp(struct arena *arena, const struct plan *plan);

#endif
