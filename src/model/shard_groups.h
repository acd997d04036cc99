/* shard_groups.h: which `shard` group holds for a layer: the last of parallel.shard whose pattern
 * covers it, or else the layer's own. */
#ifndef APT_MODEL_SHARD_GROUPS_H
#define APT_MODEL_SHARD_GROUPS_H

#include "config/setting.h"
#include "graph/graph.h"

/* While a graph is built. */
struct shard_groups {
    setting_list given; /* parallel.shard */
    bool *applied;      /* by group: it has had an effect, or a later one has replaced it */
    name_list roles;    /* of the parameters of all kinds of layer */
    const char *keys;   /* that a group may have, between spaces */
};

struct shard_choice {
    const struct setting *group; /* NULL if there is none */
    bool is_lenient;             /* its pattern names a group around the layer; see shard_layer */
    bool *applied;               /* its flag in shard_groups; NULL for the layer's own */
};

int shard_groups_open(struct arena *arena, setting_list given, struct shard_groups *groups,
                      struct error *err);
/* `own` may be NULL. */
int shard_groups_choose(const struct shard_groups *groups, const char *path,
                        const struct setting *own, struct shard_choice *choice, struct error *err);
/* Once all layers are built. Fails for a group that has had no effect. */
int shard_groups_check_applied(const struct shard_groups *groups, const struct graph *graph,
                               struct error *err);

#endif
