/* shard.h: reads a layer's `shard` group. What depends on the mesh is checked by completion. */
#ifndef APT_MODEL_SHARD_H
#define APT_MODEL_SHARD_H

#include "ops/builder.h"

/* Beside these, the role of any parameter is a key. */
#define SHARD_KEYS "in out partial sizes impl"

/* Each takes a NULL shard as empty. This one comes before the layer is built, and replaces its
 * inputs by pinned copies... */
int shard_inputs(struct layer_builder *b, const struct setting *shard);

/* ...and these after. The first fails if the shard names one of the roles that the layer lacks. */
int shard_check_roles(const struct layer_builder *b, const struct setting *shard, name_list roles);
/* With `lenient`, as for a pattern that names a whole group, entries for
 * a parameter or a rule that the layer lacks are passed over. *applied is set if any entry held. */
int shard_layer(struct layer_builder *b, const struct layer_kind *kind, const struct setting *shard,
                bool lenient, struct value **result, bool *applied);

#endif
