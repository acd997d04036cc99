/* tensors.c: a model's parameters under llama.cpp's names, with its order of rows. */
#include "export/gguf/contents.h"

/* It stays as it is if the group has no such key. */
static int read_flag(const struct gguf_contents *c, const struct setting *group, const char *key,
                     bool *flag)
{
    return setting_find(group, key) ? setting_bool(setting_find(group, key), flag, c->err) : 0;
}

static int read_patterns(const struct gguf_contents *c, const struct setting *given,
                         name_list *patterns)
{
    setting_list items = setting_items(c->arena, given);

    EACH (item, items) {
        const char *pattern;

        TRY(setting_text(item, &pattern, c->err));
        PUSH(c->arena, *patterns, pattern);
    }
    return 0;
}

static bool lists_groups(const struct setting *setting)
{
    return setting->type == SETTING_LIST && setting->items.count &&
           setting->items.at[0]->type == SETTING_GROUP;
}

/* An outermost group, such as blk, holds the tensors that each repetition has. A list has such a
 * group for each kind of repetition. */
static int read_names(const struct gguf_contents *c, const char *prefix, setting_list members,
                      struct family *family)
{
    EACH (member, members) {
        struct family_tensor tensor = {.theirs =
                                           arena_printf(c->arena, "%s%s", prefix, member->name)};
        const char *inner = arena_printf(c->arena, "%s%s", tensor.theirs, *prefix ? "." : ".*.");

        if (lists_groups(member))
            TRY(read_names(c, prefix, member->items, family));
        else if (member->type == SETTING_GROUP)
            TRY(read_names(c, inner, member->items, family));
        else
            TRY(read_patterns(c, member, &tensor.ours));
        if (tensor.ours.count)
            PUSH(c->arena, family->tensors, tensor);
    }
    return 0;
}

/* The change's member of that name, if it has one, for a dimension of that extent. */
static int read_order(const struct gguf_contents *c, const struct setting *change, const char *key,
                      int64_t extent, struct reorder *order)
{
    const struct setting *given = setting_find(change, key);
    int64_t sizes[3], rest = extent;

    if (!given)
        return 0;
    if (given->items.count != COUNT(sizes))
        return FAIL(c->err, given->loc, "%s must be a list of three sizes", key);
    for (int i = 0; i < COUNT(sizes); i++) {
        TRY(expr_int(&c->scope, given->items.at[i], &sizes[i], c->err));
        if (sizes[i] < 1 || rest % sizes[i] != 0)
            return FAIL(c->err, given->loc, "these sizes do not divide %" PRId64 " %s", extent,
                        key);
        rest /= sizes[i];
    }
    *order = (struct reorder){.first = sizes[0], .second = sizes[1], .size = sizes[2]};
    return 0;
}

/* The changes whose `layers` have the parameter, or its layer. */
static int changes_of(const struct gguf_contents *c, const char *parameter, setting_list *found)
{
    setting_list changes = members_of(c->group, "changes");

    *found = (setting_list){0};
    EACH (change, changes) {
        const struct setting *layers;
        name_list patterns = {0};

        TRY(setting_check_keys(change, "layers rows columns exp by interleaved f32", c->err));
        TRY(need_member(c, change, "layers", &layers));
        TRY(read_patterns(c, layers, &patterns));
        EACH (pattern, patterns)
            if (pattern_covers(pattern, parameter))
                PUSH(c->arena, *found, change);
    }
    return 0;
}

static int add_part(const struct gguf_contents *c, const struct parameter *parameter,
                    struct range rows, struct gguf_tensor *tensor)
{
    const struct shape *shape = &parameter->master->shape;
    struct gguf_part part = {
        .name = parameter->name, .box = box_whole(shape->ndims, shape->dim), .factor = 1};
    int64_t width = box_count(&part.box) / shape->dim[0];
    setting_list changes;

    part.box.at[0] = rows;
    if (parameter == layer_find_parameter(parameter->owner, "bias") &&
        !pieces_first(&c->export->weights->pieces, parameter->name))
        part.values = NEW_ARRAY(c->arena, float, box_count(&part.box));
    TRY(changes_of(c, parameter->name, &changes));
    EACH (change, changes) {
        const struct setting *by = setting_find(change, "by");

        TRY(read_order(c, change, "rows", range_size(rows), &part.rows));
        TRY(read_order(c, change, "columns", width, &part.columns));
        TRY(read_flag(c, change, "exp", &part.is_log));
        if (by)
            TRY(expr_real(&c->scope, by, &part.factor, c->err));
    }
    PUSH(c->arena, tensor->parts, part);
    return 0;
}

/* llama.cpp adds and multiplies by vectors only in f32. */
static enum gguf_type type_for(enum gguf_type asked, const struct box *box)
{
    if (box->ndims < 2)
        return GGUF_F32;
    return asked == GGUF_Q8_0 && box->at[box->ndims - 1].end % Q8_COLUMNS != 0 ? GGUF_F16 : asked;
}

static int interleave(const struct gguf_contents *c, const struct setting *turns,
                      struct mapped_tensor *from)
{
    TRY(expr_int(&c->scope, turns, &from->groups, c->err));
    EACH (part, from->parts)
        if (from->groups < 1 || part->master->shape.dim[0] % from->groups != 0)
            return FAIL(c->err, turns->loc, "interleaved does not divide the rows of %s",
                        part->name);
    return 0;
}

/* What concerns the whole tensor comes from the changes of its first parameter. */
static int add_tensor(struct gguf_contents *c, struct mapped_tensor from)
{
    struct gguf_tensor tensor = {.name = from.name, .box = mapped_box(&from)};
    bool is_f32 = false;
    setting_list changes;

    TRY(changes_of(c, from.parts.at[0]->name, &changes));
    EACH (change, changes) {
        TRY(read_flag(c, change, "f32", &is_f32));
        if (setting_find(change, "interleaved"))
            TRY(interleave(c, setting_find(change, "interleaved"), &from));
    }
    tensor.type = is_f32 ? GGUF_F32 : type_for(c->export->type, &tensor.box);

    run_list runs = mapped_runs(c->arena, &from);
    EACH (run, runs)
        TRY(add_part(c, from.parts.at[run.part], run.rows, &tensor));
    PUSH(c->arena, c->export->tensors, tensor);
    return 0;
}

static void note_unquantized(struct gguf_contents *c)
{
    name_list names = {0};

    EACH (tensor, c->export->tensors)
        if (c->export->type == GGUF_Q8_0 && tensor.type == GGUF_F16)
            PUSH(c->arena, names, tensor.name);
    if (names.count)
        NOTIFY(c, "note: q8_0's blocks of %d do not divide the rows of %s%s, so those are in f16",
               Q8_COLUMNS, names.at[0],
               names.count > 1 ? arena_printf(c->arena, " and %d more", names.count - 1) : "");
}

int gguf_add_tensors(struct gguf_contents *c)
{
    struct family renamed = {.path = c->model.family.path};
    bool needs_head = false;
    mapped_list mapped;

    TRY(read_flag(c, c->group, "needs_head", &needs_head));
    TRY(read_names(c, "", members_of(c->group, "tensors"), &renamed));
    TRY(family_map(&renamed, c->model.graph, &mapped, c->err));
    EACH (from, mapped)
        if (!from.is_twin || needs_head)
            TRY(add_tensor(c, from));
    note_unquantized(c);
    return 0;
}
