/* shard_groups.c: matches the patterns of parallel.shard against layers' paths. */
#include "model/shard_groups.h"

#include "model/model.h"
#include "model/shard.h"

static name_list list_roles(struct arena *arena)
{
    name_list roles = {0};

    for (int i = 0; layer_kind_at(i); i++) {
        const char *listed = layer_kind_at(i)->parameters;
        char *rest = listed ? arena_strdup(arena, listed) : NULL;

        for (const char *role; (role = strsep(&rest, " "));)
            if (!names_hold(roles, role))
                PUSH(arena, roles, role);
    }
    return roles;
}

int shard_groups_open(struct arena *arena, setting_list given, struct shard_groups *groups,
                      struct error *err)
{
    *groups = (struct shard_groups){
        .given = given, .applied = NEW_ARRAY(arena, bool, given.count), .roles = list_roles(arena)};
    groups->keys = arena_printf(arena, "%s " SHARD_KEYS, join_texts(arena, groups->roles, " "));

    EACH (group, given) {
        const char *pattern;

        TRY(setting_check_keys(group, arena_printf(arena, "layer %s", groups->keys), err));
        if (!setting_find(group, "layer"))
            return FAIL(err, group->loc, "each group of parallel.shard needs a layer pattern");
        TRY(setting_text(setting_find(group, "layer"), &pattern, err));
    }
    return 0;
}

int shard_groups_choose(const struct shard_groups *groups, const char *path,
                        const struct setting *own, struct shard_choice *choice, struct error *err)
{
    *choice = (struct shard_choice){.group = own};
    if (own)
        TRY(setting_check_keys(own, groups->keys, err));
    EACH (group, groups->given) {
        size_t covered = pattern_covers(setting_find(group, "layer")->text, path);

        if (!covered)
            continue;
        if (choice->applied)
            *choice->applied = true;
        *choice = (struct shard_choice){.group = group,
                                        .is_lenient = path[covered] != '\0',
                                        .applied = &groups->applied[group_index]};
    }
    return 0;
}

int shard_groups_check_applied(const struct shard_groups *groups, const struct graph *graph,
                               struct error *err)
{
    EACH (group, groups->given) {
        const struct setting *pattern = setting_find(group, "layer");

        TRY(model_check_pattern(graph, pattern, err));
        if (!groups->applied[group_index])
            return FAIL(err, pattern->loc,
                        "no layer in %s has the parameter or rule that this shard group names",
                        pattern->text);
    }
    return 0;
}
