/* tensors.c: a model's parameters under llama.cpp's names, with its order of rows. */
#include "export/gguf/contents.h"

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

/* A nested group, such as blk, holds the tensors that each repetition has. */
static int read_names(const struct gguf_contents *c, const char *prefix, setting_list members,
                      struct family *family)
{
    EACH (member, members) {
        struct family_tensor tensor = {.theirs =
                                           arena_printf(c->arena, "%s%s", prefix, member->name)};

        if (member->type == SETTING_GROUP)
            TRY(read_names(c, arena_printf(c->arena, "%s.*.", tensor.theirs), member->items,
                           family));
        else
            TRY(read_patterns(c, member, &tensor.ours));
        if (tensor.ours.count)
            PUSH(c->arena, family->tensors, tensor);
    }
    return 0;
}

static int read_order(const struct gguf_contents *c, const struct setting *given,
                      struct gguf_part *part)
{
    int64_t sizes[3], rest = part->box.at[0].end;

    if (given->items.count != COUNT(sizes))
        return FAIL(c->err, given->loc, "rows must be a list of three sizes");
    for (int i = 0; i < COUNT(sizes); i++) {
        TRY(expr_int(&c->scope, given->items.at[i], &sizes[i], c->err));
        if (sizes[i] < 1 || rest % sizes[i] != 0)
            return FAIL(c->err, given->loc, "these sizes do not divide the rows of %s", part->name);
        rest /= sizes[i];
    }
    part->order = (struct row_order){.first = sizes[0], .second = sizes[1], .size = sizes[2]};
    return 0;
}

static int apply_change(const struct gguf_contents *c, const struct setting *change,
                        const char *layer, struct gguf_part *part)
{
    const struct setting *layers, *rows = setting_find(change, "rows");
    const struct setting *by = setting_find(change, "by");
    name_list patterns = {0};

    TRY(setting_check_keys(change, "layers rows by", c->err));
    TRY(need_member(c, change, "layers", &layers));
    TRY(read_patterns(c, layers, &patterns));
    EACH (pattern, patterns) {
        if (pattern_covers(pattern, layer) != strlen(layer))
            continue;
        if (rows)
            TRY(read_order(c, rows, part));
        if (by)
            TRY(expr_real(&c->scope, by, &part->factor, c->err));
    }
    return 0;
}

static int add_parts(const struct gguf_contents *c, const struct mapped_tensor *from,
                     struct gguf_tensor *tensor)
{
    setting_list changes = members_of(c->group, "changes");

    EACH (parameter, from->parts) {
        const struct shape *shape = &parameter->master->shape;
        struct gguf_part part = {.name = parameter->name,
                                 .box = box_whole(shape->ndims, shape->dim),
                                 .order = {1, 1, 1},
                                 .factor = 1};

        if (parameter == layer_find_parameter(parameter->owner, "bias") &&
            !pieces_first(&c->export->weights->pieces, parameter->name))
            part.values = NEW_ARRAY(c->arena, float, box_count(&part.box));
        EACH (change, changes)
            TRY(apply_change(c, change, from->layers.at[parameter_index], &part));
        PUSH(c->arena, tensor->parts, part);
    }
    return 0;
}

/* llama.cpp adds and multiplies by vectors only in f32. */
static enum gguf_type type_for(enum gguf_type asked, const struct box *box)
{
    if (box->ndims < 2)
        return GGUF_F32;
    return asked == GGUF_Q8_0 && box->at[box->ndims - 1].end % Q8_COLUMNS != 0 ? GGUF_F16 : asked;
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
    const struct setting *needs_head = setting_find(c->group, "needs_head");
    struct family renamed = {.path = c->model.family.path};
    bool repeats_tied = false;
    mapped_list mapped;

    if (needs_head)
        TRY(setting_bool(needs_head, &repeats_tied, c->err));
    TRY(read_names(c, "", members_of(c->group, "tensors"), &renamed));
    TRY(family_map(&renamed, c->model.graph, &mapped, c->err));
    EACH (from, mapped) {
        struct gguf_tensor tensor = {.name = from.name, .box = mapped_box(&from)};

        if (from.is_twin && !repeats_tied)
            continue;
        tensor.type = type_for(c->export->type, &tensor.box);
        TRY(add_parts(c, &from, &tensor));
        PUSH(c->arena, c->export->tensors, tensor);
    }
    note_unquantized(c);
    return 0;
}
