/* builtin.c: finds a builtin by name, and matches arguments to its parameters. */
#include "jinja/builtins/builtin.h"

static const struct builtin *find(const struct builtin *table, struct document name)
{
    for (; name.size > 0 && table->name; table++)
        if (*table->name == *name.text && text_equal(text_of(table->name), name))
            return table;
    return NULL;
}

const struct builtin *need_filter(struct rendering *r, struct document name)
{
    const struct builtin *filter = find(text_filters, name);

    if (!filter && !(filter = find(list_filters, name)))
        rendering_fail(r, "the filter %.*s is not supported", (int)name.size, name.text);
    return filter;
}

const struct builtin *need_test(struct rendering *r, struct document name)
{
    const struct builtin *test = find(jinja_tests, name);

    if (!test)
        rendering_fail(r, "the test %.*s is not supported", (int)name.size, name.text);
    return test;
}

const struct builtin *method_find(struct object subject, struct document name)
{
    switch (subject.type) {
    case TYPE_STRING:
        return find(string_methods, name);
    case TYPE_LIST:
    case TYPE_TUPLE:
        return find(list_methods, name);
    case TYPE_DICT:
        return find(dict_methods, name);
    case TYPE_LOOP:
        return find(loop_methods, name);
    default:
        return NULL;
    }
}

struct object function_named(struct rendering *r, struct document name)
{
    const struct builtin *function = find(jinja_functions, name);

    if (!function)
        return UNDEFINED;
    return (struct object){.type = TYPE_CALLABLE,
                           .callable = KEEP(r, struct callable, .builtin = function)};
}

/* -1 if there is none. */
static int parameter_for(const char *parameters, const char *name, int position)
{
    for (int index = 0; *parameters; index++) {
        struct document word = {.text = parameters, .size = (int64_t)strcspn(parameters, " ")};

        if (name ? text_equal(word, text_of(name)) : index == position)
            return index;
        parameters += word.size + (parameters[word.size] == ' ');
    }
    return -1;
}

struct object builtin_call(struct rendering *r, const struct builtin *builtin,
                           struct object subject, struct arguments given)
{
    struct call call = {.r = r, .builtin = builtin, .subject = subject, .all = given};

    for (int i = 0; builtin->parameters && i < given.count; i++) {
        int parameter = parameter_for(builtin->parameters, given.at[i].name, i);

        if (parameter < 0 || call.given[parameter]) {
            rendering_fail(r, "%s does not take %s", builtin->name,
                           given.at[i].name ? given.at[i].name : "so many arguments");
            return UNDEFINED;
        }
        call.given[parameter] = &given.at[i].value;
    }
    return rendering_step(r, 1 + given.count) ? builtin->run(&call) : UNDEFINED;
}

struct object call_value_or(const struct call *c, int parameter, struct object otherwise)
{
    return c->given[parameter] ? *c->given[parameter] : otherwise;
}

struct object call_value(const struct call *c, int parameter)
{
    return call_value_or(c, parameter, UNDEFINED);
}

bool call_has(const struct call *c, int parameter)
{
    return c->given[parameter] && c->given[parameter]->type != TYPE_NONE;
}

bool call_flag(const struct call *c, int parameter)
{
    return object_is_true(call_value(c, parameter));
}

int64_t call_integer(const struct call *c, int parameter, int64_t otherwise)
{
    return call_has(c, parameter) ? need_integer(c->r, call_value(c, parameter)) : otherwise;
}

const struct string *call_string(const struct call *c, int parameter)
{
    return need_string(c->r, call_value(c, parameter));
}
