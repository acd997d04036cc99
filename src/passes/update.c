/* update.c: sorts the parameters into groups, and lets each group's optimizer build. */
#include "passes/update.h"

#include "config/keys.h"
#include "model/model.h"
#include "ops/ops.h"
#include "passes/hidden_matrices.h"

static int join_group(struct graph *graph, const struct parameter_group *group,
                      struct setting *pattern, struct error *err)
{
    const char *example = NULL;
    bool *covered, trains = false;

    TRY(model_match_parameters(graph, "optimizer.groups",
                               (setting_list){.at = &pattern, .count = 1}, &covered, err));
    EACH (parameter, graph->parameters)
        if (covered[parameter->index]) {
            parameter->group = group;
            trains |= parameter->gradient != NULL;
            example = example ? example : parameter->name;
        }
    if (trains)
        return 0;
    return FAIL(err, pattern->loc,
                "optimizer.groups: \"%s\" matches only parameters that do not train, such as %s",
                pattern->text, example);
}

static bool has_members(const struct graph *graph, const struct parameter_group *group)
{
    EACH (parameter, graph->parameters)
        if (parameter->gradient && parameter->group == group)
            return true;
    return false;
}

/* Moves the members that Muon is not for into a group like it, under AdamW. */
static void keep_hidden_matrices(struct graph *graph, const struct parameter_group *group,
                                 const bool *is_hidden)
{
    struct parameter_group *others = arena_copy(graph->arena, group, 1, sizeof *group);

    others->type = OPTIMIZER_ADAMW;
    EACH (parameter, graph->parameters)
        if (parameter->group == group && !is_hidden[parameter->index])
            parameter->group = others;
}

static int settle_group(struct graph *graph, const struct parameter_group *group,
                        const bool *is_hidden, struct error *err)
{
    struct loc loc = group->parameters.at[0]->loc;

    if (!has_members(graph, group))
        return FAIL(err, loc,
                    "optimizer.groups: later groups take all of this one's parameters; the last "
                    "match wins, so put the narrower group last");
    if (group->type == OPTIMIZER_MUON)
        keep_hidden_matrices(graph, group, is_hidden);
    if (group->has_type && !has_members(graph, group))
        return FAIL(err, loc,
                    "optimizer.groups: this group has no matrix for muon, which takes linear "
                    "layers' weights but not the head's or tied ones; set type = \"adamw\"");
    return 0;
}

int update_append(struct graph *graph, const struct optimizer_config *config, struct error *err)
{
    struct parameter_group *rest = NEW(graph->arena, struct parameter_group);
    const bool *is_hidden = hidden_matrices_find(graph);

    *rest = parameter_group_default(config);
    EACH (parameter, graph->parameters)
        parameter->group = rest;
    for (int g = 0; g < config->parsed_groups.count; g++)
        EACH (pattern, config->parsed_groups.at[g].parameters)
            TRY(join_group(graph, &config->parsed_groups.at[g], pattern, err));
    for (int g = 0; g < config->parsed_groups.count; g++)
        TRY(settle_group(graph, &config->parsed_groups.at[g], is_hidden, err));
    if (rest->type == OPTIMIZER_MUON)
        keep_hidden_matrices(graph, rest, is_hidden);
    EACH (parameter, graph->parameters)
        if (parameter->gradient)
            optimizer_kind_of(parameter->group->type)->build(graph, parameter, config);
    return 0;
}

name_list update_notices(struct arena *arena, const struct graph *graph,
                         const struct config *config)
{
    const struct optimizer_config *o = &config->optimizer;
    bool gets[OPTIMIZER_TYPES] = {0}, decays = false;
    name_list notices = {0};

    EACH (parameter, graph->parameters)
        if (parameter->gradient) {
            gets[parameter->group->type] = true;
            decays |= takes_run_weight_decay(parameter);
        }

    const struct {
        bool useless;
        const char *key, *lack;
    } rows[] = {
        {!gets[o->type] && o->type == OPTIMIZER_MUON, "optimizer.type", "gets Muon"},
        {!gets[OPTIMIZER_ADAMW] && optimizer_uses(o, OPTIMIZER_ADAMW), "optimizer.betas",
         "gets AdamW"},
        {!gets[OPTIMIZER_ADAMW] && optimizer_uses(o, OPTIMIZER_ADAMW), "optimizer.eps",
         "gets AdamW"},
        {!gets[OPTIMIZER_SGD] && optimizer_uses(o, OPTIMIZER_SGD) && o->momentum > 0,
         "optimizer.momentum", "gets SGD"},
        {!decays && o->weight_decay > 0, "optimizer.weight_decay",
         "is a matrix without a group's weight_decay"},
    };
    for (int i = 0; i < COUNT(rows); i++)
        if (rows[i].useless && config_given(config, rows[i].key))
            PUSH(arena, notices,
                 arena_printf(arena, "%s has no effect, as no parameter that trains %s",
                              rows[i].key, rows[i].lack));
    return notices;
}
