/* evaluate.c: the values of expressions, and calls. */
#include "jinja/evaluate.h"

static struct object operand(struct rendering *r, const struct term *term, int index)
{
    return evaluate(r, term->operands.at[index]);
}

static struct object sequence(struct rendering *r, const struct term *term)
{
    object_list items = {0};

    EACH (item, term->operands)
        items_add(r, &items, evaluate(r, item));
    return object_of_items(r, term->kind == TERM_LIST ? TYPE_LIST : TYPE_TUPLE, items);
}

static struct object dictionary(struct rendering *r, const struct term *term)
{
    struct object made = object_new_dict(r, TYPE_DICT);

    for (int i = 0; i < term->operands.count; i += 2) {
        struct object key = operand(r, term, i);

        dict_set(r, made.dict, key, operand(r, term, i + 1));
    }
    return made;
}

static struct object subscript(struct rendering *r, const struct term *term)
{
    struct object subject = operand(r, term, 0), key = operand(r, term, 1);
    struct object item = object_index(r, subject, key);

    turns_see_index(r, key, item);
    return item;
}

static struct object slice(struct rendering *r, const struct term *term)
{
    struct object subject = operand(r, term, 0), bounds[3];

    for (int i = 0; i < 3; i++)
        bounds[i] = term->operands.at[1 + i] ? operand(r, term, 1 + i) : NONE;
    return object_slice(r, subject, bounds);
}

static struct object comparison(struct rendering *r, const struct term *term)
{
    struct object left = operand(r, term, 0);

    for (int i = 1; i < term->operands.count; i++) {
        const struct term *link = term->operands.at[i];
        struct object right = operand(r, link, 0);

        if (!object_is_true(object_operate(r, link->name, left, right)))
            return object_of_boolean(false);
        left = right;
    }
    return object_of_boolean(true);
}

static const struct argument *argument_for(struct arguments given, int position, const char *name)
{
    for (int i = 0; i < given.count; i++)
        if (given.at[i].name ? same_text(given.at[i].name, name) : i == position)
            return &given.at[i];
    return NULL;
}

static struct object call_macro(struct rendering *r, const struct callable *callable,
                                struct arguments given)
{
    const struct term *macro = callable->macro;
    const struct argument *caller = argument_for(given, -1, "caller");
    struct scope scope;
    int used = caller != NULL;

    scope_open(r, &scope, callable->scope);
    if (caller)
        scope_set(r, "caller", caller->value);
    for (int i = 1; i < macro->operands.count && rendering_step(r, given.count); i++) {
        const struct term *parameter = macro->operands.at[i];
        const struct argument *argument = argument_for(given, i - 1, parameter->name);

        scope_set(r, parameter->name, argument ? argument->value : operand(r, parameter, 0));
        used += argument && argument != caller;
    }
    if (used != given.count)
        rendering_fail(r, "the macro %s is given an argument that it does not take", macro->name);

    struct object text = execute_captured(r, macro->operands.at[0]);
    scope_close(r);
    return text;
}

/* Finds the callee. A method that is called at once needs no object of its own. */
static struct callable callee_of(struct rendering *r, const struct term *call)
{
    const struct term *term = call->operands.at[0];

    if (call->kind != TERM_CALL) {
        struct object subject = evaluate(r, term);

        return (struct callable){.builtin = (call->kind == TERM_FILTER ? need_filter : need_test)(
                                     r, call->value.string->text),
                                 .subject = subject};
    }

    struct object subject = term->kind == TERM_ATTRIBUTE ? operand(r, term, 0) : UNDEFINED;
    const struct builtin *method =
        term->kind == TERM_ATTRIBUTE ? method_find(subject, term->value.string->text) : NULL;
    if (method)
        return (struct callable){.builtin = method, .subject = subject};

    struct object callee = term->kind == TERM_ATTRIBUTE ? object_attribute(r, subject, term->value)
                                                        : evaluate(r, term);
    if (callee.type == TYPE_CALLABLE)
        return *callee.callable;
    if (term->kind == TERM_ATTRIBUTE)
        rendering_fail(r, "%s has no method %s that a template may call", object_type_name(subject),
                       term->name);
    rendering_fail(r, "\"%s\" is called, and is %s", term->name, object_type_name(callee));
    return (struct callable){0};
}

typedef LIST(struct argument) argument_list;

static void add_argument(struct rendering *r, argument_list *all, const char *name,
                         struct object value)
{
    if (rendering_reserve(
            r, all->count < all->capacity ? 0 : (int64_t)sizeof *all->at * 2 * all->count))
        PUSH(r->arena, *all, (struct argument){.name = name, .value = value});
}

/* *list gives arguments by position, and **dict by name. */
static void add_spread(struct rendering *r, argument_list *all, struct object spread, bool by_name)
{
    struct list items = object_items(r, spread);

    for (int64_t i = 0; i < items.count && rendering_step(r, 1); i++) {
        struct object item = list_item(&items, i);
        struct document name = by_name ? need_string(r, item)->text : text_of("");

        if (!by_name)
            add_argument(r, all, NULL, item);
        else if (rendering_reserve(r, name.size + 16))
            add_argument(r, all, arena_strndup(r->arena, name.text, (size_t)name.size),
                         object_index(r, spread, item));
    }
}

static struct object call(struct rendering *r, const struct term *term)
{
    struct callable callee = callee_of(r, term);
    struct argument few[4]; /* so that most calls take no memory */
    argument_list all = {.at = few, .capacity = COUNT(few)};

    for (int i = 1; i < term->operands.count; i++) {
        const char *keyword = term->operands.at[i]->keyword;

        if (keyword && *keyword == '*')
            add_spread(r, &all, operand(r, term, i), keyword[1] == '*');
        else
            add_argument(r, &all, keyword, operand(r, term, i));
    }
    if (r->failed || !(callee.macro || callee.builtin))
        return UNDEFINED;

    struct arguments given = {.at = all.at, .count = all.count};
    return callee.macro ? call_macro(r, &callee, given)
                        : builtin_call(r, callee.builtin, callee.subject, given);
}

static struct object capture(struct rendering *r, const struct term *term)
{
    struct scope scope;

    scope_open(r, &scope, scope_serial(r));

    struct object text = execute_captured(r, term->operands.at[0]);
    scope_close(r);
    return text;
}

static struct object dispatch(struct rendering *r, const struct term *term)
{
    struct object left;

    switch (term->kind) {
    case TERM_NAME:
        return scope_find(r, term);
    case TERM_LIST:
    case TERM_TUPLE:
        return sequence(r, term);
    case TERM_DICT:
        return dictionary(r, term);
    case TERM_ATTRIBUTE:
        return object_attribute(r, operand(r, term, 0), term->value);
    case TERM_INDEX:
        return subscript(r, term);
    case TERM_SLICE:
        return slice(r, term);
    case TERM_OPERATOR:
        left = operand(r, term, 0);
        return object_operate(r, term->name, left, operand(r, term, 1));
    case TERM_COMPARISON:
        return comparison(r, term);
    case TERM_NOT:
        return object_of_boolean(!object_is_true(operand(r, term, 0)));
    case TERM_AND:
    case TERM_OR:
        left = operand(r, term, 0);
        return object_is_true(left) == (term->kind == TERM_OR) ? left : operand(r, term, 1);
    case TERM_CHOICE:
        return operand(r, term, object_is_true(operand(r, term, 0)) ? 1 : 2);
    case TERM_CALL:
    case TERM_FILTER:
    case TERM_TEST:
        return call(r, term);
    case TERM_CAPTURE:
    case TERM_GENERATION:
        return capture(r, term);
    case TERM_MACRO:
        return (struct object){
            .type = TYPE_CALLABLE,
            .callable = KEEP(r, struct callable, .macro = term, .scope = scope_serial(r))};
    default:
        return term->value;
    }
}

struct object evaluate(struct rendering *r, const struct term *term)
{
    if (!term || !rendering_enter(r))
        return UNDEFINED;

    int outer_line = r->loc.line;
    r->loc.line = term->line;

    struct object value = dispatch(r, term);
    r->loc.line = outer_line;
    rendering_leave(r);
    return r->failed ? UNDEFINED : value;
}
