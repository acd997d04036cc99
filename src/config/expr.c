/* expr.c: recursive descent that evaluates as it parses. */
#include "config/expr.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

enum { DEEPEST = 200, MOST_TERMS = 100000, MOST_CHARACTERS = 10000000 };

struct parser {
    const struct scope *scope;
    const struct setting *setting;
    const struct parser *caller; /* the expression that named this var */
    const char *at;
    int depth;
    int *terms; /* shared with callers: vars that each use another twice would take for ever */
    struct error *err;
};

static int sum(struct parser *p, double *value);
static int evaluate(struct parser *p, double *value);

static bool accept(struct parser *p, char c)
{
    p->at += strspn(p->at, " \t");
    if (*p->at != c)
        return false;
    p->at += c != '\0';
    return true;
}

static int malformed(const struct parser *p, const char *wanted)
{
    return FAIL(p->err, p->setting->loc, "%s = \"%.200s\": expected %s at character %d",
                p->setting->name, p->setting->text, wanted, (int)(p->at - p->setting->text) + 1);
}

static int unknown_name(const struct parser *p, const char *name)
{
    struct arena arena = {0};
    name_list names = {0};

    if (same_text(name, "seq_len"))
        return FAIL(p->err, p->setting->loc, "seq_len has no value; set data.seq_len");
    if (same_text(name, "data_vocab"))
        return FAIL(p->err, p->setting->loc,
                    "data_vocab has no value without a tokenizer; give the size as a number");
    if (p->scope->vars)
        EACH (var, p->scope->vars->items)
            PUSH(&arena, names, var->name);
    PUSH(&arena, names, "seq_len");
    PUSH(&arena, names, "data_vocab");

    int status = FAIL(p->err, p->setting->loc, "%s uses the unknown var %s; %s", p->setting->name,
                      name, suggest(&arena, name, names));
    arena_free(&arena);
    return status;
}

static int variable(const struct parser *p, const char *name, double *value)
{
    struct parser inner = *p;

    inner.setting = setting_find(p->scope->vars, name);
    inner.caller = p;
    for (const struct parser *user = p; user; user = user->caller)
        if (user->setting == inner.setting)
            return FAIL(p->err, inner.setting->loc, "var %s depends on itself", name);
    if (inner.setting)
        return evaluate(&inner, value);
    if (same_text(name, "seq_len") && p->scope->seq_len)
        *value = (double)p->scope->seq_len;
    else if (same_text(name, "data_vocab") && p->scope->data_vocab)
        *value = (double)p->scope->data_vocab;
    else if (same_text(name, "true") || same_text(name, "false"))
        *value = name[0] == 't';
    else
        return unknown_name(p, name);
    return 0;
}

static int parenthesised(struct parser *p, double *value)
{
    TRY(sum(p, value));
    return accept(p, ')') ? 0 : malformed(p, "an operator or )");
}

static int atom(struct parser *p, double *value)
{
    char name[128] = "";
    size_t length = 0;

    if (accept(p, '('))
        return parenthesised(p, value);
    if (isdigit((unsigned char)*p->at) || *p->at == '.') {
        char *end;

        *value = strtod(p->at, &end);
        p->at = end;
        return 0;
    }
    while ((isalnum((unsigned char)*p->at) || *p->at == '_') && length + 1 < sizeof name)
        name[length++] = *p->at++;
    if (length == 0)
        return malformed(p, "a number, a var or (");
    if (!same_text(name, "sqrt") || !accept(p, '('))
        return variable(p, name, value);
    TRY(parenthesised(p, value));
    *value = sqrt(*value);
    return 0;
}

static int factor(struct parser *p, double *value)
{
    bool negative = false;

    if (++p->depth > DEEPEST || ++*p->terms > MOST_TERMS)
        return FAIL(p->err, p->setting->loc,
                    "%s is too involved; with the vars that it uses, an expression has at most %d "
                    "terms and nests at most %d deep",
                    p->setting->name, MOST_TERMS, DEEPEST);
    while (accept(p, '-'))
        negative = !negative;
    TRY(atom(p, value));
    *value = negative ? -*value : *value;
    p->depth--;
    return 0;
}

static int product(struct parser *p, double *value)
{
    TRY(factor(p, value));
    while (accept(p, '*') || accept(p, '/')) {
        bool divide = p->at[-1] == '/';
        double right = 0;

        TRY(factor(p, &right));
        *value = divide ? *value / right : *value * right;
    }
    return 0;
}

static int sum(struct parser *p, double *value)
{
    TRY(product(p, value));
    while (accept(p, '+') || accept(p, '-')) {
        bool subtract = p->at[-1] == '-';
        double right = 0;

        TRY(product(p, &right));
        *value += subtract ? -right : right;
    }
    return 0;
}

/* A repeat works its layers' expressions out anew each time, and those their vars'. */
static int count_characters(const struct parser *p)
{
    int64_t *total = p->scope->characters;

    if (total)
        *total += p->setting->type == SETTING_TEXT ? (int64_t)strlen(p->setting->text) : 1;
    if (total && *total > MOST_CHARACTERS)
        return FAIL(
            p->err, p->setting->loc,
            "over all layers and repeats, a model's expressions have at most %d characters; "
            "shorten %s, or lower repeat",
            MOST_CHARACTERS, p->setting->name);
    return 0;
}

static int evaluate(struct parser *p, double *value)
{
    const struct setting *setting = p->setting;

    TRY(count_characters(p));
    if (setting->type == SETTING_BOOL) {
        *value = (double)setting->integer;
        return 0;
    }
    if (setting->type != SETTING_TEXT)
        return setting_real(setting, value, p->err);
    p->at = setting->text;
    TRY(sum(p, value));
    if (!accept(p, '\0'))
        return malformed(p, "+, -, * or /");
    if (!isfinite(*value))
        return FAIL(p->err, setting->loc, "%s = \"%s\" has no finite value", setting->name,
                    setting->text);
    return 0;
}

int expr_real(const struct scope *scope, const struct setting *setting, double *value,
              struct error *err)
{
    int terms = 0;
    struct parser p = {.scope = scope, .setting = setting, .terms = &terms, .err = err};

    *value = 0;
    return evaluate(&p, value);
}

static int wrong_value(const struct setting *setting, double value, const char *wanted,
                       struct error *err)
{
    if (setting->type == SETTING_TEXT)
        return FAIL(err, setting->loc, "%s = \"%s\" is %.10g; it must be %s", setting->name,
                    setting->text, value, wanted);
    return FAIL(err, setting->loc, "%s is %.10g; it must be %s", setting->name, value, wanted);
}

int expr_int(const struct scope *scope, const struct setting *setting, int64_t *value,
             struct error *err)
{
    double real;

    if (setting->type == SETTING_BOOL)
        return setting_int(setting, value, err);
    TRY(expr_real(scope, setting, &real, err));
    /* "8 / 3 * 48" is whole, though not in floating point. */
    if (!(fabs(real - round(real)) <= 1e-14 * fabs(real) && fabs(real) <= 0x1p53))
        return wrong_value(setting, real, "a whole number", err);
    *value = llround(real);
    return 0;
}

int expr_bool(const struct scope *scope, const struct setting *setting, bool *value,
              struct error *err)
{
    double real;

    TRY(expr_real(scope, setting, &real, err));
    if (real != 0 && real != 1)
        return wrong_value(setting, real, "true or false", err);
    *value = real != 0;
    return 0;
}
