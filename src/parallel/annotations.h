/* annotations.h: what `shard` entries mean on a mesh. */
#ifndef APT_PARALLEL_ANNOTATIONS_H
#define APT_PARALLEL_ANNOTATIONS_H

#include "graph/annotation.h"
#include "graph/graph.h"
#include "parallel/granule.h"
#include "parallel/layout.h"

/* Fails if an entry names an axis that the meshes lack; unchecked, such a name splits nothing. Also
 * fails if a mesh has an axis that neither an entry nor parallel.axes names. */
int annotations_check_names(const struct graph *graph, const struct parallel_config *config,
                            const struct axes *axes, struct error *err);
/* Fails unless each list of sizes suits its layer's mesh. Unchecked, one that does not is left out.
 */
int annotations_check_sizes(const struct graph *graph, const struct layout *layout,
                            struct error *err);

/* Whether any entry, or any layer's impl, names an axis that has several ranks. */
bool annotations_split(const struct graph *graph, const struct layout *layout);

/* The annotation of that input of the node, if it is a parameter and has one; else NULL. */
const struct annotation *annotation_of_input(const struct node *node, int input);
/* NULL if the annotation does not name the axis. */
const struct axis_use *annotation_use(const struct annotation *annotation, const struct axis *axis);

/* How the annotated value lies on one axis. `granules` are the value's. */
struct axis_placement annotation_places(struct arena *arena, const struct annotation *annotation,
                                        const struct value *value, const struct granules *granules,
                                        const struct axes *axes, int axis);

#endif
