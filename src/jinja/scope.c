/* scope.c: variables, on one stack, so that a loop's rounds take no memory. */
#include "jinja/evaluate.h"

void scope_open(struct rendering *r, struct scope *scope, int64_t outer)
{
    struct walk *w = r->walk;

    *scope = (struct scope){.serial = w->scopes++,
                            .first = w->variables.count,
                            .end = w->variables.count,
                            .outer = w->scope,
                            .caller = w->scope};
    while (scope->outer && scope->outer->caller && scope->outer->serial != outer)
        scope->outer = scope->outer->caller;
    w->scope = scope;
}

void scope_close(struct rendering *r)
{
    r->walk->variables.count = r->walk->scope->first;
    r->walk->scope = r->walk->scope->caller;
}

int64_t scope_serial(const struct rendering *r)
{
    return r->walk->scope->serial;
}

static struct variable *find_in(struct rendering *r, const struct scope *scope, const char *name)
{
    rendering_step(r, (scope->end - scope->first) / 8);
    for (int i = scope->first; i < scope->end; i++) {
        struct variable *variable = &r->walk->variables.at[i];

        if (*variable->name == *name && same_text(variable->name, name))
            return variable;
    }
    return NULL;
}

void scope_set(struct rendering *r, const char *name, struct object value)
{
    struct walk *w = r->walk;
    struct variable *old = find_in(r, w->scope, name);

    if (old) {
        old->value = value;
        return;
    }
    PUSH(r->arena, w->variables, (struct variable){.name = name, .value = value});
    w->scope->end++;
}

struct object scope_find(struct rendering *r, const struct term *name)
{
    for (const struct scope *scope = r->walk->scope; scope; scope = scope->outer) {
        const struct variable *variable = find_in(r, scope, name->name);

        if (variable)
            return variable->value;
    }

    const struct object *given = dict_find(r, r->walk->given, name->value);
    return given ? *given : function_named(r, name->value.string->text);
}

static void unpack(struct rendering *r, const struct term *tuple, struct object value)
{
    struct list items = object_items(r, value);

    if (items.count != tuple->operands.count)
        rendering_fail(r, "%" PRId64 " values are given for %d names", items.count,
                       tuple->operands.count);
    for (int i = 0; i < tuple->operands.count && rendering_step(r, 1); i++)
        scope_assign(r, tuple->operands.at[i], list_item(&items, i));
}

void scope_assign(struct rendering *r, const struct term *target, struct object value)
{
    if (target->kind == TERM_NAME) {
        scope_set(r, target->name, value);
        return;
    }
    if (target->kind == TERM_TUPLE) {
        unpack(r, target, value);
        return;
    }

    struct object holder = evaluate(r, target->operands.at[0]);
    if (holder.type == TYPE_NAMESPACE)
        dict_set(r, holder.dict, target->value, value);
    else
        rendering_fail(r, "only a namespace's attributes can be set, and this is %s",
                       object_type_name(holder));
}
