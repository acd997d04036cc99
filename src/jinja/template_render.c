/* template_render.c: walks a template's tree. */
#include "jinja/template_tree.h"

enum { STEP_WORK = 32 };

/* The newest comes first. Each round of a loop forgets what it has set. */
struct variable {
    const char *name;
    json_t *value;
    const struct variable *older;
};

struct walk {
    struct rendering *r;
    json_t *given;
    const struct variable *variables;
    byte_list out;
    int depth;
};

static json_t *evaluate(struct walk *w, const struct term *term);

static json_t *operand(struct walk *w, const struct term *term, int index)
{
    return evaluate(w, term->operands.at[index]);
}

static void bind(struct walk *w, const char *name, json_t *value)
{
    struct variable variable = {name, value, w->variables};

    w->variables = arena_copy(&w->r->scratch, &variable, 1, sizeof variable);
}

static json_t *look_up(struct walk *w, const char *name)
{
    if (same_text(name, "true") || same_text(name, "True"))
        return json_true();
    if (same_text(name, "false") || same_text(name, "False"))
        return json_false();
    if (same_text(name, "none") || same_text(name, "None"))
        return json_null();
    for (const struct variable *v = w->variables; v && rendering_spend(w->r, 1); v = v->older)
        if (same_text(v->name, name))
            return v->value;
    return json_object_get(w->given, name);
}

/* A value for a list, a map or a namespace. It is a copy, so that nothing can hold itself. */
static json_t *to_keep(struct walk *w, json_t *value)
{
    if (!value)
        return rendering_fail(w->r, "an undefined value is stored");
    return value_spend(w->r, value) ? json_deep_copy(value) : NULL;
}

static json_t *collection(struct walk *w, const struct term *term)
{
    json_t *made = value_own(w->r, term->kind == TERM_LIST ? json_array() : json_object());

    for (int i = 0; i < term->operands.count; i++) {
        json_t *value = operand(w, term, i);

        if (term->kind == TERM_LIST)
            json_array_append_new(made, to_keep(w, value));
        else if (json_is_string(value))
            json_object_set_new(made, json_string_value(value), to_keep(w, operand(w, term, ++i)));
        else
            return rendering_fail(w->r, "a key that is no string is not supported");
    }
    return made;
}

static json_t *call(struct walk *w, const struct term *term)
{
    struct call_values values = {term->text.text};

    EACH (argument, term->operands) {
        json_t *value = evaluate(w, argument);

        if (argument->keyword && !values.by_name)
            values.by_name = value_own(w->r, json_object());
        if (argument->keyword)
            json_object_set_new(values.by_name, argument->keyword, to_keep(w, value));
        else if (values.count < COUNT(values.at))
            values.at[values.count++] = value;
        else
            rendering_fail(w->r, "%s has too many arguments", values.name);
    }
    return w->r->failed ? NULL : template_call(w->r, term->kind, &values);
}

static json_t *loop_state(struct rendering *r, json_t *items, size_t i)
{
    json_int_t index = (json_int_t)i, length = (json_int_t)json_array_size(items);

    rendering_spend(r, 24 * (int64_t)STEP_WORK);
    return value_own(r, json_pack("{sI sI sI sI sI sb sb sO* sO*}", "index0", index, "index",
                                  index + 1, "revindex0", length - index - 1, "revindex",
                                  length - index, "length", length, "first", index == 0, "last",
                                  index + 1 == length, "previtem",
                                  i ? json_array_get(items, i - 1) : NULL, "nextitem",
                                  json_array_get(items, i + 1)));
}

static void run_loop(struct walk *w, const struct term *term)
{
    const struct term *names = term->operands.at[0];
    json_t *items = value_items(w->r, operand(w, term, 1));
    const struct variable *outer = w->variables;
    size_t parts = (size_t)names->operands.count;

    for (size_t i = 0; !w->r->failed && i < json_array_size(items); i++) {
        json_t *item = json_array_get(items, i);

        if (parts > 1 && json_array_size(item) != parts)
            rendering_fail(w->r, "an item of the loop does not have %zu parts", parts);
        EACH (name, names->operands)
            bind(w, name->text.text, parts > 1 ? json_array_get(item, (size_t)name_index) : item);
        bind(w, "loop", loop_state(w->r, items, i));
        operand(w, term, 2);
        w->variables = outer;
    }
}

static void run_set(struct walk *w, const struct term *term)
{
    json_t *value = operand(w, term, 0), *target = operand(w, term, 1);

    if (!term->operands.at[1]) {
        bind(w, term->text.text, value);
        return;
    }
    EACH (namespace, w->r->namespaces)
        if (namespace == target && rendering_spend(w->r, namespace_index)) {
            /* A variable may still hold the old value. */
            value_own(w->r, json_incref(json_object_get(target, term->text.text)));
            json_object_set_new(target, term->text.text, to_keep(w, value));
            return;
        }
    rendering_fail(w->r, "only a namespace's members can be set");
}

static void run_print(struct walk *w, const struct term *term)
{
    struct document text = value_text(w->r, operand(w, term, 0));

    if (rendering_spend(w->r, text.size))
        bytes_add(&w->r->scratch, &w->out, text.text, text.size);
}

/* The terms that need all of their operands. */
static json_t *combine(struct walk *w, const struct term *term)
{
    json_t *values[4] = {0};

    for (int i = 0; i < term->operands.count; i++)
        values[i] = operand(w, term, i);
    if (term->kind == TERM_INDEX)
        return value_index(w->r, values[0], values[1]);
    if (term->kind == TERM_SLICE)
        return value_slice(w->r, values[0], values + 1);
    return value_operate(w->r, term->text.text, values[0], values[1]);
}

/* Statements give undefined. */
static json_t *dispatch(struct walk *w, const struct term *term)
{
    json_t *left;

    switch (term->kind) {
    case TERM_TEXT:
        return value_of_text(w->r, term->text);
    case TERM_INTEGER:
        return value_own(w->r, json_integer(term->integer));
    case TERM_NAME:
        return look_up(w, term->text.text);
    case TERM_LIST:
    case TERM_MAP:
        return collection(w, term);
    case TERM_INDEX:
    case TERM_SLICE:
    case TERM_OPERATOR:
        return combine(w, term);
    case TERM_NOT:
        return json_boolean(!value_is_true(operand(w, term, 0)));
    case TERM_AND:
    case TERM_OR:
        left = operand(w, term, 0);
        return value_is_true(left) == (term->kind == TERM_OR) ? left : operand(w, term, 1);
    case TERM_FUNCTION:
    case TERM_METHOD:
    case TERM_FILTER:
    case TERM_TEST:
        return call(w, term);
    case TERM_IF:
        return operand(w, term, value_is_true(operand(w, term, 0)) ? 1 : 2);
    case TERM_BLOCK:
        EACH (statement, term->operands)
            evaluate(w, statement);
        break;
    case TERM_PRINT:
        run_print(w, term);
        break;
    case TERM_FOR:
        run_loop(w, term);
        break;
    case TERM_SET:
        run_set(w, term);
        break;
    }
    return NULL;
}

static json_t *evaluate(struct walk *w, const struct term *term)
{
    if (!term || !rendering_spend(w->r, STEP_WORK))
        return NULL;

    int outer_line = w->r->loc.line;
    w->r->loc.line = term->line;
    w->depth++;

    json_t *value = w->depth > 2 * MOST_TEMPLATE_DEPTH ? rendering_fail(w->r, "it nests too deeply")
                                                       : dispatch(w, term);
    w->depth--;
    w->r->loc.line = outer_line;
    return w->r->failed ? NULL : value;
}

int template_render(struct arena *arena, const struct template *template, json_t *variables,
                    struct document *text, struct error *err)
{
    struct rendering r = {.loc = {template->file}, .err = err};
    struct walk walk = {&r, variables};

    evaluate(&walk, template->body);
    *text = text_of_bytes(walk.out);
    text->text = arena_strndup(arena, text->text, (size_t)text->size);
    EACH (value, r.owned)
        json_decref(value);
    arena_free(&r.scratch);
    return r.failed ? -1 : 0;
}
