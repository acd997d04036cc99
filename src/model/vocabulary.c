/* vocabulary.c: finds the tables by what they read and feed, since another size may be equal. */
#include "model/vocabulary.h"

#include "graph/op.h"

const struct layer *vocabulary_head_of(const struct layer *loss)
{
    const struct node *node = loss->logits ? loss->logits->producer : NULL;

    while (node && !node->op->flops && !node->layer->adapts)
        node = node->ninputs == 1 || node->op->adds == ADDS_BIAS ? node->in[0]->producer : NULL;
    return !node ? NULL : node->layer->adapts ? node->layer->adapts : node->layer;
}

static int64_t rows_of(const struct parameter *parameter)
{
    return parameter->master->shape.dim[0];
}

void vocabulary_mark_tables(struct graph *graph)
{
    int64_t tokens = 0;

    EACH (node, graph->nodes) {
        const struct layer *head = vocabulary_head_of(node->layer);

        if (node->op->looks_up && node->in[0]->input &&
            same_text(node->in[0]->input->name, "tokens")) {
            node->in[1]->parameter->has_token_rows = true;
            tokens = rows_of(node->in[1]->parameter);
        }
        if (head)
            EACH (held, head->parameters)
                held.parameter->has_token_rows |= rows_of(held.parameter) == tokens;
    }
}

/* *table is NULL if every table has a row for each of the data's tokens. */
static int find_short_table(struct arena *arena, const struct model_source *source,
                            const struct data_spec *data, const struct parameter **table,
                            struct error *err)
{
    struct graph *graph;

    *table = NULL;
    TRY(model_build_plain(arena, source, data, &graph, err));
    EACH (parameter, graph->parameters)
        if (!*table && parameter->has_token_rows && rows_of(parameter) < data->vocab)
            *table = parameter;
    return 0;
}

int vocabulary_fit(struct arena *arena, const struct config *config, const struct data_spec *data,
                   struct model_source *source, const char **notice, struct error *err)
{
    /* A checkpoint's model has data_vocab as a var, from which vocab may follow. */
    static const char *const vars[] = {"data_vocab", "vocab"};
    const struct setting size = {
        .type = SETTING_INT, .integer = data->vocab, .real = (double)data->vocab};
    const struct parameter *table = NULL;

    *notice = NULL;
    if (config->data.add_tokens.count)
        TRY(find_short_table(arena, source, data, &table, err));
    for (int i = 0; table && i < COUNT(vars); i++) {
        if (!setting_find(source->vars, vars[i]))
            continue;
        *notice = arena_printf(arena, "data.add_tokens raises %s from %" PRId64 " to %" PRId64,
                               vars[i], rows_of(table), data->vocab);
        model_set_var(arena, source, vars[i], &size);
        TRY(find_short_table(arena, source, data, &table, err));
    }
    if (!table)
        return 0;
    return FAIL(err, config_loc(config, "data.add_tokens"),
                "data.add_tokens makes %" PRId64 " tokens, but %s has %" PRId64
                " rows; raise those, or take them from a var named vocab",
                data->vocab, table->name, rows_of(table));
}
