/* groups.c: optimizer.groups. */
#include "config/keys.h"

struct parameter_group parameter_group_default(const struct optimizer_config *optimizer)
{
    return (struct parameter_group){.type = optimizer->type, .lr_scale = 1};
}

static int read_amount(const struct setting *setting, double *value, struct error *err)
{
    if (!setting)
        return 0;
    TRY(setting_real(setting, value, err));
    if (!(*value >= 0 && *value <= 1e30))
        return FAIL(err, setting->loc, "optimizer.groups: %s is %g; it must be from 0 to 1e30",
                    setting->name, *value);
    return 0;
}

static int read_group(struct arena *arena, const struct setting *setting,
                      struct parameter_group *group, struct error *err)
{
    TRY(setting_check_keys(setting, "parameters lr_scale weight_decay type", err));

    const struct setting *parameters = setting_find(setting, "parameters");
    const struct setting *type = setting_find(setting, "type");
    const char *text;
    int choice = (int)group->type;

    if (parameters)
        group->parameters = setting_items(arena, parameters);
    if (group->parameters.count == 0)
        return FAIL(err, setting->loc,
                    "optimizer.groups: a group needs parameters, such as [\"embed\"]");
    EACH (pattern, group->parameters)
        TRY(setting_text(pattern, &text, err));
    if (type)
        TRY(setting_choice(type, key_find("optimizer.type")->choices, &choice, err));
    group->type = (enum optimizer_type)choice;
    group->has_type = type != NULL;
    group->has_weight_decay = setting_find(setting, "weight_decay") != NULL;
    TRY(read_amount(setting_find(setting, "weight_decay"), &group->weight_decay, err));
    return read_amount(setting_find(setting, "lr_scale"), &group->lr_scale, err);
}

int groups_read(struct arena *arena, struct optimizer_config *optimizer, struct error *err)
{
    EACH (setting, optimizer->groups) {
        struct parameter_group group = parameter_group_default(optimizer);

        TRY(read_group(arena, setting, &group, err));
        PUSH(arena, optimizer->parsed_groups, group);
    }
    return 0;
}

const char *groups_format(struct arena *arena, const struct config *config)
{
    name_list groups = {0};

    EACH (group, config->optimizer.parsed_groups) {
        struct setting patterns = {.type = SETTING_LIST, .items = group.parameters};

        PUSH(arena, groups,
             arena_printf(arena, "%s: %s, lr_scale %s, weight_decay %s",
                          setting_format(arena, &patterns),
                          choice_name(arena, key_find("optimizer.type")->choices, group.type),
                          format_real(group.lr_scale).text,
                          group.has_weight_decay ? format_real(group.weight_decay).text : "unset"));
    }
    return groups.count ? join_texts(arena, groups, "; ") : "none";
}

/* Muon leaves to AdamW what it is not for. */
static bool involves(enum optimizer_type named, enum optimizer_type type)
{
    return named == type || (named == OPTIMIZER_MUON && type == OPTIMIZER_ADAMW);
}

bool optimizer_uses(const struct optimizer_config *optimizer, enum optimizer_type type)
{
    EACH (group, optimizer->parsed_groups)
        if (involves(group.type, type))
            return true;
    return involves(optimizer->type, type);
}
