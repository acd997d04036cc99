/* expr.c: recursive descent that evaluates as it parses. */
#include "config/expr.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

enum { DEEPEST = 200, MOST_TERMS = 100000, MOST_CHARACTERS = 10000000 };

/* What an expression shares with the vars that it uses. */
struct evaluation {
    int terms; /* vars that each use another twice would take for ever */
    bool lacked_index;
};

struct parser {
    const struct scope *scope;
    const struct setting *setting;
    const struct parser *caller; /* the expression that named this var */
    const char *at;
    int depth;
    bool skips; /* in a branch that is not taken, names must be known but need no value */
    struct evaluation *evaluation;
    struct error *err;
};

typedef int production(struct parser *p, double *value);

static production conditional, evaluate;

static bool accept(struct parser *p, const char *token)
{
    p->at += strspn(p->at, " \t\n");
    if (!starts_with(p->at, token))
        return false;
    p->at += strlen(token);
    return true;
}

/* These two pass NaN on, so that no comparison hides a division of 0 by 0. */
static double truth(bool holds, double a, double b)
{
    return isnan(a) || isnan(b) ? NAN : holds ? 1.0 : 0.0;
}

static double truth_of(double x)
{
    return truth(x != 0, x, x);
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

    if (p->scope->vars)
        EACH (var, p->scope->vars->items)
            PUSH(&arena, names, var->name);
    PUSH(&arena, names, "seq_len");
    PUSH(&arena, names, "data_vocab");
    PUSH(&arena, names, "index");

    int status = FAIL(p->err, p->setting->loc, "%s uses the unknown var %s; %s", p->setting->name,
                      name, suggest(&arena, name, names));
    arena_free(&arena);
    return status;
}

static int built_in(const struct parser *p, const char *name, double *value)
{
    const struct scope *scope = p->scope;
    const struct {
        const char *name;
        int64_t value;
        bool is_unset;
        const char *advice;
    } names[] = {
        {.name = "true", .value = 1},
        {.name = "false", .value = 0},
        {.name = "seq_len",
         .value = scope->seq_len,
         .is_unset = !scope->seq_len,
         .advice = "; set data.seq_len"},
        {.name = "data_vocab",
         .value = scope->data_vocab,
         .is_unset = !scope->data_vocab,
         .advice = " without a tokenizer; give the size as a number"},
        {.name = "index",
         .value = scope->index,
         .is_unset = !scope->in_repeat,
         .advice = " here; use it within a group that has repeat"},
    };

    for (int i = 0; i < COUNT(names); i++) {
        if (!same_text(name, names[i].name))
            continue;
        *value = (double)names[i].value;
        if (!names[i].is_unset || p->skips)
            return 0;
        p->evaluation->lacked_index = same_text(name, "index");
        return FAIL(p->err, p->setting->loc, "%s has no value%s", name, names[i].advice);
    }
    return unknown_name(p, name);
}

/* "8 / 3 * 48" is whole, though not in floating point. */
static bool is_whole(double x)
{
    return fabs(x - round(x)) <= 1e-14 * fabs(x) && fabs(x) <= 0x1p53;
}

/* Reads what follows a list's name, and replaces the list by that item. */
static int subscript(struct parser *p, const struct setting **list)
{
    const struct setting *var = *list;
    double place = 0;

    if (!accept(p, "["))
        return FAIL(p->err, p->setting->loc, "%s uses %s, which is a list; write %s[i]",
                    p->setting->name, var->name, var->name);
    TRY(conditional(p, &place));
    if (!accept(p, "]"))
        return malformed(p, "an operator or ]");
    if (p->skips)
        return 0;
    if (!is_whole(place) || place < 0 || round(place) >= var->items.count)
        return FAIL(p->err, p->setting->loc,
                    "%s uses %s[%.10g], but that list has %d items, counted from 0",
                    p->setting->name, var->name, place, var->items.count);
    *list = var->items.at[lround(place)];
    return 0;
}

static int variable(struct parser *p, const char *name, double *value)
{
    struct parser inner = *p;

    inner.setting = setting_find(p->scope->vars, name);
    inner.caller = p;
    if (!inner.setting)
        return built_in(p, name, value);
    if (inner.setting->type == SETTING_LIST)
        TRY(subscript(p, &inner.setting));
    else if (accept(p, "["))
        return FAIL(p->err, p->setting->loc, "%s uses %s[...], but %s is no list", p->setting->name,
                    name, name);
    if (p->skips)
        return 0;
    for (const struct parser *user = p; user; user = user->caller)
        if (user->setting == inner.setting)
            return FAIL(p->err, inner.setting->loc, "var %s depends on itself", name);
    return evaluate(&inner, value);
}

static int parenthesised(struct parser *p, double *value)
{
    TRY(conditional(p, value));
    return accept(p, ")") ? 0 : malformed(p, "an operator or )");
}

static int atom(struct parser *p, double *value)
{
    char name[128] = "";
    size_t length = 0;

    if (accept(p, "("))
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
    if (!same_text(name, "sqrt") || !accept(p, "("))
        return variable(p, name, value);
    TRY(parenthesised(p, value));
    *value = sqrt(*value);
    return 0;
}

/* Every way back into the grammar goes through here, which bounds the stack and the time. */
static int descend(struct parser *p, production *part, bool is_taken, double *value)
{
    bool skipped = p->skips;

    if (++p->depth > DEEPEST || ++p->evaluation->terms > MOST_TERMS)
        return FAIL(p->err, p->setting->loc,
                    "%s is too involved; with the vars that it uses, an expression has at most %d "
                    "terms and nests at most %d deep",
                    p->setting->name, MOST_TERMS, DEEPEST);
    p->skips |= !is_taken;
    TRY(part(p, value));
    p->skips = skipped;
    p->depth--;
    return 0;
}

static int factor(struct parser *p, double *value)
{
    bool negative = false;

    while (accept(p, "-"))
        negative = !negative;

    bool inverts = accept(p, "!");
    TRY(descend(p, inverts ? factor : atom, true, value));
    *value = inverts ? 1 - truth_of(*value) : *value;
    *value = negative ? -*value : *value;
    return 0;
}

/* It has the divisor's sign, as in Python. */
static double modulo(double a, double b)
{
    double rest = fmod(a, b);

    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static int product(struct parser *p, double *value)
{
    TRY(factor(p, value));
    while (accept(p, "*") || accept(p, "/") || accept(p, "%")) {
        char sign = p->at[-1];
        double right = 0;

        TRY(factor(p, &right));
        *value = sign == '*'   ? *value * right
                 : sign == '/' ? *value / right
                               : modulo(*value, right);
    }
    return 0;
}

static int sum(struct parser *p, double *value)
{
    TRY(product(p, value));
    while (accept(p, "+") || accept(p, "-")) {
        bool subtract = p->at[-1] == '-';
        double right = 0;

        TRY(product(p, &right));
        *value += subtract ? -right : right;
    }
    return 0;
}

struct relation {
    const char *sign;
    bool if_less, if_equal, if_greater;
};

static const struct relation *accept_relation(struct parser *p)
{
    static const struct relation relations[] = {
        {.sign = "==", .if_equal = true},
        {.sign = "!=", .if_less = true, .if_greater = true},
        {.sign = "<=", .if_less = true, .if_equal = true},
        {.sign = ">=", .if_greater = true, .if_equal = true},
        {.sign = "<", .if_less = true},
        {.sign = ">", .if_greater = true},
    };

    for (int i = 0; i < COUNT(relations); i++)
        if (accept(p, relations[i].sign))
            return &relations[i];
    return NULL;
}

/* C and Python disagree on a < b < c, so it is refused. */
static int comparison(struct parser *p, double *value)
{
    double right = 0;

    TRY(sum(p, value));

    const struct relation *r = accept_relation(p);
    if (!r)
        return 0;
    TRY(sum(p, &right));
    if (accept_relation(p))
        return FAIL(p->err, p->setting->loc,
                    "%s = \"%.200s\": comparisons do not chain; join them with &&",
                    p->setting->name, p->setting->text);
    *value = truth(*value < right   ? r->if_less
                   : *value > right ? r->if_greater
                                    : r->if_equal,
                   *value, right);
    return 0;
}

/* a && b or a || b, which short-circuit: b is worked out only if a's truth is `undecided`. */
static int junction(struct parser *p, production *part, const char *sign, double undecided,
                    double *value)
{
    TRY(part(p, value));
    while (accept(p, sign)) {
        bool counts = truth_of(*value) == undecided;
        double right = 0;

        TRY(descend(p, part, counts, &right));
        *value = truth_of(counts ? right : *value);
    }
    return 0;
}

static int conjunction(struct parser *p, double *value)
{
    return junction(p, comparison, "&&", 1, value);
}

static int conditional(struct parser *p, double *value)
{
    double if_true = 0, if_false = 0;

    TRY(junction(p, conjunction, "||", 0, value));
    if (!accept(p, "?"))
        return 0;

    double test = truth_of(*value);
    TRY(descend(p, conditional, test == 1, &if_true));
    if (!accept(p, ":"))
        return malformed(p, "an operator or :");
    TRY(descend(p, conditional, test == 0, &if_false));
    *value = test == 1 ? if_true : test == 0 ? if_false : NAN;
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
    TRY(conditional(p, value));
    if (accept(p, "") && *p->at)
        return malformed(p, "an operator");
    if (!p->skips && !isfinite(*value))
        return FAIL(p->err, setting->loc, "%s = \"%s\" has no finite value", setting->name,
                    setting->text);
    return 0;
}

int expr_real(const struct scope *scope, const struct setting *setting, double *value,
              struct error *err)
{
    struct evaluation evaluation = {0};
    struct parser p = {.scope = scope, .setting = setting, .evaluation = &evaluation, .err = err};

    *value = 0;
    return evaluate(&p, value);
}

bool expr_needs_index(const struct scope *scope, const struct setting *var)
{
    struct evaluation evaluation = {0};
    struct error unused;
    struct parser p = {.scope = scope, .setting = var, .evaluation = &evaluation, .err = &unused};
    double value = 0;

    return evaluate(&p, &value) != 0 && evaluation.lacked_index;
}

static int check_one(const struct scope *scope, const struct setting *setting, struct error *err)
{
    struct evaluation evaluation = {0};
    struct parser p = {.scope = scope,
                       .setting = setting,
                       .skips = expr_needs_index(scope, setting),
                       .evaluation = &evaluation,
                       .err = err};
    double value = 0;

    return evaluate(&p, &value);
}

int expr_check(const struct scope *scope, const struct setting *var, struct error *err)
{
    if (var->type != SETTING_LIST)
        return check_one(scope, var, err);
    EACH (item, var->items)
        TRY(check_one(scope, item, err));
    return 0;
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
    if (!is_whole(real))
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
