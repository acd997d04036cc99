/* config.c: the bytes as a run file or a model file, as far as the model's graph. */
#include "fuzz.h"
#include "model/model.h"

/* A checkpoint keeps its model as text, so what is written must be read again. */
static void check_round_trip(struct trial *t, const struct setting *layers)
{
    const char *text = arena_printf(&t->arena, "layers = %s;", setting_format(&t->arena, layers));
    struct setting *again;

    if (setting_parse(&t->arena, text, "again", &again, &t->err) != 0)
        __builtin_trap();
}

int fuzz_one(struct trial *t)
{
    struct data_spec data = data_spec_for_tokens(&t->arena, 8, 13);
    struct config config = {0};
    struct setting *root;
    struct graph *graph;

    TRY(setting_read(&t->arena, trial_write(t, "run.cfg", t->data, t->size), NOWHERE, &root,
                     &t->err));

    struct model_source model = {.vars = setting_find(root, "vars"),
                                 .layers = setting_find(root, "layers")};
    if (!model.layers) {
        TRY(config_from_tree(&t->arena, root, &config, &t->err));
        model = (struct model_source){.vars = config.model.vars, .layers = config.model.layers};
    }
    if (!model.layers || (model.vars && model.vars->type != SETTING_GROUP))
        return 0;
    TRY(model_build(&t->arena, &model, &data, config.parallel.shard, config.train.freeze, &graph,
                    &t->err));
    check_round_trip(t, model.layers);
    return 0;
}
