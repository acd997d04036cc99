/* build.c: walks the declared layers, resolving names and unrolling repeats. */
#include <ctype.h>

#include "model/adapter_layers.h"
#include "model/model.h"
#include "model/shard.h"
#include "model/shard_groups.h"
#include "model/tie.h"
#include "model/vocabulary.h"

enum { MOST_LAYERS = 50000, MOST_NAMES = 2 * MOST_LAYERS, LONGEST_PATH = 1024 };
enum { MOST_VISITS = 500000 }; /* of entries, whether built or left out, and of their inputs */
/* Powers of two that bound the elements of a parameter, and of one sample of a value. */
enum { PARAMETER_BITS = 36, SAMPLE_BITS = 44 };

struct named_value {
    const char *path;
    struct value *value;
    bool left_out; /* by `when`; the value is then the entry's input */
};

struct walk {
    struct graph *graph;
    const struct data_spec *data;
    struct scope scope;
    const char *op_names;           /* as choices */
    LIST(struct named_value) names; /* of the layers and groups that have ended */
    struct name_table name_indices;
    int64_t visits, expression_characters;
    struct shard_groups shards;
    struct adapting adapting;
    struct name_table first_shared;   /* layers' indices, by their groups' shared_path and name */
    const struct name_table *skipped; /* or NULL */
    const char *opening;              /* the outermost group that has no layer yet */
    struct error *err;
};

/* A group, or one repetition of it, while its layers are built. */
struct group {
    const struct group *outer;
    const char *path;                /* "" for the model itself */
    struct value *in;                /* NULL if the model's first layer must name its input */
    struct value *last;              /* the default input of the next layer */
    const struct setting *stage;     /* the innermost `stage` key around its layers, or NULL */
    const struct scope *stage_scope; /* in which that is worked out */
    const char *shared_path; /* the path, with * for each shared repeat's index; NULL if none is */
};

static const char *child_path(const struct walk *w, const char *group_path, const char *name)
{
    return *group_path ? arena_printf(w->graph->arena, "%s.%s", group_path, name) : name;
}

/* Gives a zeroed entry if there is none. */
static struct named_value find_path(const struct walk *w, const char *path)
{
    int index = name_table_find(&w->name_indices, path);

    assert(index == NOT_FOUND || w->names.at);
    return index == NOT_FOUND ? (struct named_value){0} : w->names.at[index];
}

static void add_name(struct walk *w, struct named_value entry)
{
    name_table_set(w->graph->arena, &w->name_indices, entry.path, w->names.count);
    PUSH(w->graph->arena, w->names, entry);
}

static name_list input_names(const struct walk *w)
{
    name_list names = {0};

    EACH (input, w->graph->inputs)
        PUSH(w->graph->arena, names, input->name);
    return names;
}

static int unknown_input(const struct walk *w, const struct group *group, const char *path,
                         const struct setting *name)
{
    struct arena *arena = w->graph->arena;
    name_list known = {0}, inputs = input_names(w);

    if (w->data->lacked)
        *w->data->lacked = name->text;
    for (; group; group = group->outer) {
        size_t prefix = strlen(group->path) + (*group->path != '\0');

        EACH (entry, w->names)
            if (!prefix || (pattern_covers(group->path, entry.path) && strlen(entry.path) > prefix))
                PUSH(arena, known, entry.path + prefix);
    }
    EACH (input, inputs)
        PUSH(arena, known, input);
    return FAIL(w->err, name->loc, "%s: \"%s\" is no earlier layer and no input of the data; %s",
                path, name->text, suggest(arena, name->text, known));
}

static int resolve(const struct walk *w, const struct group *group, const char *path,
                   const struct setting *name, struct value **value)
{
    const char *text;

    TRY(setting_text(name, &text, w->err));
    *value = same_text(text, "in") ? group->in : NULL;
    for (const struct group *g = group; g && !*value; g = g->outer)
        *value = find_path(w, child_path(w, g->path, text)).value;
    EACH (input, w->graph->inputs)
        if (!*value && same_text(input->name, text))
            *value = input->value;
    return *value ? 0 : unknown_input(w, group, path, name);
}

static int read_inputs(const struct walk *w, const struct group *group, const struct setting *keys,
                       const char *path, value_list *inputs)
{
    struct arena *arena = w->graph->arena;
    setting_list names = setting_items(arena, setting_find(keys, "in"));

    *inputs = (value_list){0};
    EACH (name, names) {
        struct value *value;

        TRY(resolve(w, group, path, name, &value));
        PUSH(arena, *inputs, value);
    }
    if (!setting_find(keys, "in") && group->last)
        PUSH(arena, *inputs, group->last);
    return 0;
}

static int missing_input(const struct walk *w, const struct setting *keys, const char *path)
{
    return FAIL(w->err, keys->loc, "%s has no layer before it; set in to %s", path,
                join_choices(w->graph->arena, input_names(w)));
}

/* Gives the group the entry's own `stage`, if it has one. */
static struct group with_stage(struct group group, const struct setting *keys,
                               const struct scope *scope)
{
    if (setting_find(keys, "stage")) {
        group.stage = setting_find(keys, "stage");
        group.stage_scope = scope;
    }
    return group;
}

static int new_layer(struct walk *w, const struct setting *keys, const char *path,
                     const struct layer_kind *kind, const struct group *staged, struct layer **out)
{
    const struct setting *given = staged ? staged->stage : NULL;
    struct layer *layer = NEW(w->graph->arena, struct layer);
    int64_t stage = -1;

    if (w->graph->layers.count == MOST_LAYERS)
        return FAIL(w->err, keys->loc, "the model has over %d layers; lower repeat", MOST_LAYERS);
    if (given) {
        TRY(expr_int(staged->stage_scope, given, &stage, w->err));
        if (stage < 0 || stage > INT32_MAX)
            return FAIL(w->err, given->loc, "%s: stage is %" PRId64 "; stages count from 0", path,
                        stage);
    }
    *layer = (struct layer){
        .path = path,
        .opens = w->opening ? w->opening : path,
        .op_name = kind->name,
        .loc = keys->loc,
        .precision = kind->precision,
        .pinned_stage = (int)stage,
        .pinned_at = given ? given->loc : NOWHERE,
    };
    w->opening = NULL;
    graph_add_layer(w->graph, layer);
    *out = layer;
    return 0;
}

static const char *list_ops(struct arena *arena)
{
    name_list names = {0};

    for (int i = 0; layer_kind_at(i); i++)
        PUSH(arena, names, layer_kind_at(i)->name);
    return join_texts(arena, names, " ");
}

static int find_kind(const struct walk *w, const struct setting *op, const struct layer_kind **kind)
{
    int index;

    TRY(setting_choice(op, w->op_names, &index, w->err));
    *kind = layer_kind_at(index);
    return 0;
}

static int check_size(const struct layer_builder *b, const struct value *value)
{
    int bits = shape_has_samples(&value->shape) ? SAMPLE_BITS : PARAMETER_BITS;
    double elements = 1;

    for (int d = 0; d < value->shape.ndims; d++)
        elements *= (double)value->shape.dim[d];
    if (elements > (double)((int64_t)1 << bits))
        return REFUSE(b, "%s is %s; a tensor holds at most 2^%d elements", value->name,
                      shape_format(&value->shape).text, bits);
    return 0;
}

/* Builds the layer between the annotations of its inputs and those of its parameters and result. */
static int build_sharded(struct walk *w, struct layer_builder *b, const struct layer_kind *kind)
{
    struct layer *layer = b->layer;
    struct shard_choice shard;

    TRY(shard_groups_choose(&w->shards, layer->path, setting_find(b->keys, "shard"), &shard,
                            w->err));
    TRY(shard_inputs(b, shard.group));
    TRY(kind->build(b, &layer->result));
    b->settings = (struct op_settings){0};
    TRY(check_size(b, layer->result));
    EACH (held, layer->parameters) {
        assert(names_hold(w->shards.roles, held.role) && "its layer_kind must list the parameter");
        TRY(check_size(b, held.parameter->master));
    }
    if (!shard.is_lenient)
        TRY(shard_check_roles(b, shard.group, w->shards.roles));
    return shard_layer(b, kind, shard.group, shard.is_lenient, &layer->result,
                       shard.applied ? shard.applied : &(bool){false});
}

/* The same layer in an earlier repetition of a shared group; NULL if this is the first. */
static const struct layer *first_of_shared(struct walk *w, const struct group *group,
                                           const struct layer *layer)
{
    if (!group->shared_path)
        return NULL;

    const char *path = child_path(w, group->shared_path, strrchr(layer->path, '.') + 1);
    int first = name_table_find(&w->first_shared, path);
    if (first != NOT_FOUND)
        return w->graph->layers.at[first];
    name_table_set(w->graph->arena, &w->first_shared, path, layer->index);
    return NULL;
}

/* Makes the layer that `tie` names the lender, looking outward as `in` does. A parameter's name is
 * left to the layer's kind. */
static int find_tied_layer(const struct walk *w, const struct group *group, struct layer_builder *b)
{
    const char *name;

    TRY(setting_text(setting_find(b->keys, "tie"), &name, w->err));
    if (graph_find_parameter(w->graph, name))
        return 0;
    for (; group && !b->lender; group = group->outer) {
        const struct layer *layer = graph_find_layer(w->graph, child_path(w, group->path, name));

        b->lender = layer == b->layer ? NULL : layer;
    }
    return 0;
}

static int give_inputs(const struct walk *w, const struct group *group,
                       const struct layer_kind *kind, struct layer_builder *b)
{
    int least = MAX(kind->min_inputs, 1);
    value_list in;

    if (kind->takes_no_input)
        return has_key(b, "in") ? REFUSE(b, "%s takes no input; remove in", kind->name) : 0;
    TRY(read_inputs(w, group, b->keys, b->layer->path, &in));
    if (in.count == 0)
        return missing_input(w, b->keys, b->layer->path);
    if (in.count < least || (in.count > least && !kind->takes_more_inputs))
        return REFUSE(b, "it has %d input%s; %s takes %s", in.count, in.count == 1 ? "" : "s",
                      kind->name, kind->inputs ? kind->inputs : "one");
    b->in = in.at;
    b->ninputs = in.count;
    return 0;
}

static int build_layer(struct walk *w, const struct group *group, const struct setting *keys,
                       const struct layer_kind *kind, const char *path, struct value **result)
{
    const struct group staged = with_stage(*group, keys, &w->scope);
    struct layer_builder b = {.graph = w->graph, .keys = keys, .scope = &w->scope, .err = w->err};

    TRY(new_layer(w, keys, path, kind, &staged, &b.layer));
    TRY(give_inputs(w, group, kind, &b));

    const struct value *unpinned = b.in ? b.in[0] : NULL;
    const struct layer *first = first_of_shared(w, group, b.layer);
    b.lender = first;
    if (!first && setting_find(keys, "tie"))
        TRY(find_tied_layer(w, group, &b));
    TRY(build_sharded(w, &b, kind));
    TRY(first ? tie_check_repetition(&b) : tie_check(&b));
    *result = b.layer->result;
    return adapting_follow(&w->adapting, &b, unpinned, result);
}

static int close_residual(struct walk *w, struct group *group, const struct setting *keys)
{
    struct value *in[] = {group->last, group->in};
    struct layer_builder b = {.graph = w->graph, .in = in, .ninputs = 2, .err = w->err};

    if (!group->in)
        return missing_input(w, keys, group->path);
    TRY(new_layer(w, keys, group->path, residual_kind, NULL, &b.layer));
    if (!shape_equal(&in[0]->shape, &in[1]->shape)) /* to broadcast would hide a mistake */
        return REFUSE(&b, "a residual needs equal shapes, but %s is %s and %s is %s", in[0]->name,
                      shape_format(&in[0]->shape).text, in[1]->name,
                      shape_format(&in[1]->shape).text);
    b.layer->closes_group = true;
    TRY(residual_kind->build(&b, &b.layer->result));
    group->last = b.layer->result;
    return 0;
}

static int build_list(struct walk *w, struct group *group, const struct setting *layers);

/* Builds the group's layers once. The walk's scope has the repetition's index. */
static int build_repetition(struct walk *w, struct group group, const struct setting *keys,
                            struct value **result)
{
    const struct setting *residual_key = setting_find(keys, "residual");
    const struct scope scope = w->scope;
    bool residual = false;

    if (w->names.count > MOST_NAMES)
        return FAIL(w->err, keys->loc, "the model has over %d layers and groups; lower repeat",
                    MOST_NAMES);
    if (residual_key)
        TRY(expr_bool(&scope, residual_key, &residual, w->err));
    if (!w->opening)
        w->opening = group.path;
    group = with_stage(group, keys, &scope);
    group.in = group.last = *result;
    TRY(build_list(w, &group, setting_find(keys, "layers")));
    if (residual)
        TRY(close_residual(w, &group, keys));
    *result = group.last;
    return 0;
}

static int build_repeat(struct walk *w, const struct group *group, const struct setting *keys,
                        struct value **result)
{
    const struct setting *repeat = setting_find(keys, "repeat");
    const struct scope outside = w->scope;
    int64_t count;
    bool shared = false;

    TRY(expr_int(&outside, repeat, &count, w->err));
    if (count < 0 || count > MOST_LAYERS)
        return FAIL(w->err, repeat->loc, "%s: repeat is %" PRId64 "; it must be from 0 to %d",
                    group->path, count, MOST_LAYERS);
    if (setting_find(keys, "shared"))
        TRY(expr_bool(&outside, setting_find(keys, "shared"), &shared, w->err));
    w->scope.in_repeat = true;
    for (int64_t i = 0; i < count; i++) {
        const char *number = arena_printf(w->graph->arena, "%" PRId64, i);
        struct group one = *group;

        one.path = child_path(w, group->path, number);
        if (w->skipped && name_table_find(w->skipped, one.path) != NOT_FOUND)
            continue;
        if (shared || group->shared_path)
            one.shared_path = child_path(w, group->shared_path ? group->shared_path : group->path,
                                         shared ? "*" : number);
        w->scope.index = i;
        TRY(build_repetition(w, one, keys, result));
        add_name(w, (struct named_value){.path = one.path, .value = *result});
    }
    w->scope = outside;
    return 0;
}

static int build_group(struct walk *w, const struct group *outer, const struct setting *keys,
                       const char *path, struct value **result)
{
    struct group group = {
        .outer = outer, .path = path, .stage = outer->stage, .stage_scope = outer->stage_scope};
    const struct setting *shared = setting_find(keys, "shared");
    value_list in;

    if (shared && !setting_find(keys, "repeat"))
        return FAIL(w->err, shared->loc,
                    "%s: shared has no effect without repeat; add that, or tie its layers", path);
    TRY(read_inputs(w, outer, keys, path, &in));
    if (in.count > 1)
        return FAIL(w->err, keys->loc, "%s has %d inputs; a group takes one", path, in.count);
    if (outer->shared_path)
        group.shared_path = child_path(w, outer->shared_path, strrchr(path, '.') + 1);
    *result = in.count ? in.at[0] : NULL;
    TRY(setting_find(keys, "repeat") ? build_repeat(w, &group, keys, result)
                                     : build_repetition(w, group, keys, result));
    return *result ? 0 : missing_input(w, keys, path);
}

static int read_name(const struct walk *w, const struct setting *keys,
                     const struct layer_kind *kind, const char **name)
{
    const struct setting *given = setting_find(keys, "name");

    if (!given && !kind)
        return FAIL(w->err, keys->loc, "a group needs a name");
    if (!given) {
        *name = kind->name;
        return 0;
    }
    TRY(setting_text(given, name, w->err));

    bool plain = **name && !same_text(*name, "in");
    for (const char *c = *name; *c; c++)
        plain &= isalnum((unsigned char)*c) || *c == '_' || *c == '-';
    if (!plain)
        return FAIL(w->err, given->loc,
                    "\"%s\" cannot be a name; use letters, digits, _ and -, and not \"in\"", *name);
    return 0;
}

static int check_entry_keys(const struct walk *w, const struct setting *keys,
                            const struct layer_kind *kind)
{
    const char *known =
        kind ? arena_printf(w->graph->arena, "name op in when stage shard %s%s",
                            kind->parameters ? "tie " : "", kind->keys ? kind->keys : "")
             : "name layers in when repeat shared residual stage";

    return setting_check_keys(keys, known, w->err);
}

/* The name stands for the entry's first input, unless an entry that is built has it. */
static int leave_out(struct walk *w, const struct group *group, const struct setting *keys,
                     const char *path)
{
    value_list in;

    TRY(read_inputs(w, group, keys, path, &in));
    if (in.count && !find_path(w, path).value)
        add_name(w, (struct named_value){.path = path, .value = in.at[0], .left_out = true});
    return 0;
}

static int count_visits(struct walk *w, const struct setting *keys)
{
    const struct setting *in = setting_find(keys, "in");

    w->visits += 1 + (in ? in->items.count : 0);
    if (w->visits > MOST_VISITS)
        return FAIL(w->err, keys->loc,
                    "the model has over %d entries and inputs, with those that when leaves out; "
                    "lower repeat",
                    MOST_VISITS);
    return 0;
}

static int build_entry(struct walk *w, struct group *group, const struct setting *keys)
{
    const struct setting *op = setting_find(keys, "op"), *when = setting_find(keys, "when");
    const struct layer_kind *kind = NULL;
    const char *name;
    bool wanted = true;

    if (!op == !setting_find(keys, "layers"))
        return FAIL(w->err, keys->loc,
                    "each entry of layers is a group with either op or layers: { op = \"relu\"; }");
    TRY(count_visits(w, keys));
    if (op)
        TRY(find_kind(w, op, &kind));
    TRY(read_name(w, keys, kind, &name));
    TRY(check_entry_keys(w, keys, kind));
    if (when)
        TRY(expr_bool(&w->scope, when, &wanted, w->err));

    struct named_value entry = {.path = child_path(w, group->path, name)};
    struct named_value earlier = find_path(w, entry.path);
    if (strlen(entry.path) > LONGEST_PATH)
        return FAIL(w->err, keys->loc,
                    "a path has at most %d characters; shorten the names in %.60s", LONGEST_PATH,
                    entry.path);
    if (!wanted)
        return leave_out(w, group, keys, entry.path);
    if (earlier.value && !earlier.left_out)
        return FAIL(w->err, keys->loc, "there is already a layer %s; give this one another name",
                    entry.path);
    TRY(kind ? build_layer(w, group, keys, kind, entry.path, &entry.value)
             : build_group(w, group, keys, entry.path, &entry.value));
    group->last = entry.value;
    add_name(w, entry);
    return 0;
}

static int build_list(struct walk *w, struct group *group, const struct setting *layers)
{
    if (layers->type != SETTING_LIST || layers->items.count == 0)
        return FAIL(w->err, layers->loc, "layers must be a list of one or more: ( { ... }, ... )");
    EACH (keys, layers->items)
        TRY(build_entry(w, group, keys));
    return 0;
}

static void declare_inputs(struct graph *graph, const struct data_spec *data)
{
    EACH (spec, data->inputs)
        graph_add_input(graph, spec.name, spec.role, spec.shape, spec.dtype)->counted_share =
            data->target_share > 0 ? data->target_share : 1;
}

/* An unused var with a mistake in it would otherwise go unnoticed. */
static int check_vars(const struct walk *w)
{
    struct scope any_data = w->scope;

    any_data.seq_len = MAX(any_data.seq_len, 1);
    any_data.data_vocab = MAX(any_data.data_vocab, 1);
    if (w->scope.vars)
        EACH (var, w->scope.vars->items)
            if (var->type != SETTING_GROUP)
                TRY(expr_check(&any_data, var, w->err));
    return 0;
}

static int check_leads_to_loss(struct graph *graph, const struct value *loss, struct error *err)
{
    const struct layer *last = graph->layers.at[graph->layers.count - 1];
    int *readers = graph_count_readers(graph);

    if (loss->shape.ndims != 0)
        return FAIL(err, last->loc,
                    "the last layer, %s, is no loss; end with cross_entropy, mse or average",
                    last->path);
    EACH (layer, graph->layers)
        if (layer->result != loss && readers[layer->result->id] == 0)
            return FAIL(err, layer->loc,
                        "nothing reads %s; name it in a later layer's in, or remove it",
                        layer->path);
    return 0;
}

int model_build(struct arena *arena, const struct model_source *source,
                const struct data_spec *data, setting_list shards, setting_list freeze,
                struct graph **graph, struct error *err)
{
    struct walk w = {
        .graph = NEW(arena, struct graph),
        .data = data,
        .scope = {.vars = source->vars,
                  .seq_len = data->seq_len,
                  .data_vocab = data->vocab,
                  .characters = &w.expression_characters},
        .op_names = list_ops(arena),
        .adapting = adapting_start(arena, source->adapter),
        .skipped = source->skipped,
        .err = err,
    };
    struct group model = {.path = ""};

    w.graph->arena = arena;
    declare_inputs(w.graph, data);
    TRY(check_vars(&w));
    TRY(shard_groups_open(arena, shards, &w.shards, err));
    TRY(build_list(&w, &model, source->layers));
    if (w.graph->layers.count == 0 || !model.last)
        return FAIL(err, source->layers->loc, "the model has no layers; every repeat is 0");
    TRY(check_leads_to_loss(w.graph, model.last, err));
    graph_report(w.graph, (struct graph_output){.name = OUTPUT_LOSS, .total = TOTAL_SUM},
                 model.last);
    PUSH(arena, w.graph->objective, model.last);
    graph_prune(w.graph);
    TRY(shard_groups_check_applied(&w.shards, w.graph, err));
    adapting_end(&w.adapting, w.graph);
    TRY(model_freeze(w.graph, freeze, err));
    vocabulary_mark_tables(w.graph);
    *graph = w.graph;
    return 0;
}

int model_build_plain(struct arena *arena, const struct model_source *source,
                      const struct data_spec *data, struct graph **graph, struct error *err)
{
    struct model_source text = {.vars = source->vars, .layers = source->layers};

    return model_build(arena, &text, data, (setting_list){0}, (setting_list){0}, graph, err);
}
