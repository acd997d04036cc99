/* update.c: sorts the parameters into groups, and lets each group's optimizer build. */
#include "passes/update.h"

#include "ops/ops.h"

static int matches_nothing(const struct graph *graph, const struct setting *pattern,
                           struct error *err)
{
    name_list names = {0};

    EACH (parameter, graph->parameters) {
        if (pattern_covers(pattern->text, parameter->name))
            return FAIL(err, pattern->loc,
                        "optimizer.groups: \"%s\" matches only parameters that do not train, such "
                        "as %s",
                        pattern->text, parameter->name);
        PUSH(graph->arena, names, parameter->name);
    }
    return FAIL(err, pattern->loc, "optimizer.groups: \"%s\" matches no parameter; %s",
                pattern->text, suggest(graph->arena, pattern->text, names));
}

static int join_group(struct graph *graph, const struct parameter_group *group, struct error *err)
{
    EACH (pattern, group->parameters) {
        bool matched = false;

        EACH (parameter, graph->parameters)
            if (parameter->gradient && pattern_covers(pattern->text, parameter->name)) {
                parameter->group = group;
                matched = true;
            }
        if (!matched)
            return matches_nothing(graph, pattern, err);
    }
    return 0;
}

static int check_has_members(const struct graph *graph, const struct parameter_group *group,
                             struct error *err)
{
    EACH (parameter, graph->parameters)
        if (parameter->group == group)
            return 0;
    return FAIL(err, group->parameters.at[0]->loc,
                "optimizer.groups: later groups take all of this one's parameters; the last match "
                "wins, so put the narrower group last");
}

int update_append(struct graph *graph, const struct optimizer_config *config, struct error *err)
{
    struct parameter_group *rest = NEW(graph->arena, struct parameter_group);

    *rest = parameter_group_default(config);
    EACH (parameter, graph->parameters)
        parameter->group = rest;
    for (int g = 0; g < config->parsed_groups.count; g++)
        TRY(join_group(graph, &config->parsed_groups.at[g], err));
    for (int g = 0; g < config->parsed_groups.count; g++)
        TRY(check_has_members(graph, &config->parsed_groups.at[g], err));
    EACH (parameter, graph->parameters)
        if (parameter->gradient)
            optimizer_kind_of(parameter->group->type)->build(graph, parameter, config);
    return 0;
}
