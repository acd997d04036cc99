/* choices.h: which parts of the layout are open, and the values that are worth trying for each.
 * Every list has its plainest value first, which wins a tie. */
#ifndef APT_PLAN_SEARCH_CHOICES_H
#define APT_PLAN_SEARCH_CHOICES_H

#include "plan/plan.h"

enum choice {
    CHOICE_MP,
    CHOICE_DP,
    CHOICE_EP,
    CHOICE_CP,
    CHOICE_PP, /* the last of the degrees */
    CHOICE_CUTS,
    CHOICE_SCHEDULE,
    CHOICE_CHUNKS,
    CHOICE_ZERO,
    CHOICE_ZERO_GROUP,
    CHOICE_SEQUENCE,
    CHOICE_RECOMPUTE,
    CHOICE_MICRO_BATCHES,
    CHOICES,
};

enum origin { ORIGIN_SET, ORIGIN_CHOSEN, ORIGIN_DEFAULT, ORIGINS };

/* "parallel.mp". */
const char *choice_key(enum choice choice);
enum origin choice_origin(const struct plan_request *request, enum choice choice);
/* The layout's value in libconfig syntax. It does not hold the cuts, which are in the graph. */
const char *choice_format(struct arena *arena, const struct layout *layout, enum choice choice);
/* A value of parallel.zero_group that gives the layout's groups. */
int choice_zero_group(const struct layout *layout);
/* parallel.cuts, or NULL if they are open. */
const struct setting *choice_cuts(const struct plan_request *request);

typedef LIST(struct layout) layout_list;

/* Layouts that have only their meshes. Open degrees of ep and cp would multiply their number, so
 * those that are worth trying only to save memory are apart, as `unlikely`. There may be none. */
int choices_of_meshes(struct arena *arena, const struct plan_request *request, bool unlikely,
                      layout_list *layouts, struct error *err);
/* Those in which cp takes a factor of one of this layout's mp, dp and pp. */
layout_list choices_of_cp(struct arena *arena, const struct plan_request *request,
                          const struct layout *layout);

/* Each gives copies of a layout that has its meshes, which differ in what the name says. */
layout_list
choices_of_placement(struct arena *arena, const struct plan_request *request,
                     struct layout layout); /* ZeRO, its groups, and sequence parallelism */
layout_list choices_of_recompute(struct arena *arena, const struct plan_request *request,
                                 struct layout layout); /* from least to most */
layout_list choices_of_schedule(struct arena *arena, const struct plan_request *request,
                                struct layout layout); /* with its chunks */
int choices_of_micro_batches(struct arena *arena, const struct plan_request *request,
                             struct layout layout, layout_list *layouts, struct error *err);

#endif
