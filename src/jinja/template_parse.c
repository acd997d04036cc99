/* template_parse.c: a template's text to a tree, by recursive descent. After a failure the rest of
 * the text reads as empty, so that every loop ends. */
#include <ctype.h>
#include <stdlib.h>

#include "base/unicode.h"
#include "jinja/template_tree.h"

struct parser {
    struct arena *arena;
    struct loc loc;
    const char *start, *at;
    const char *counted; /* loc.line is its line */
    int depth;
    bool failed;
    struct error *err;
};

static struct term *expression(struct parser *p);
static struct term *block(struct parser *p);

static struct loc place(struct parser *p)
{
    for (; !p->failed && p->counted < p->at; p->counted++)
        p->loc.line += *p->counted == '\n';
    return p->loc;
}

static void fail(struct parser *p, const char *wanted)
{
    if (!p->failed)
        (void)FAIL(p->err, place(p),
                   "this chat template is not supported: %s is expected at \"%.*s\"; name another "
                   "in data.template",
                   wanted, (int)MIN(strcspn(p->at, "\n"), 30), p->at);
    p->failed = true;
    p->at = "";
}

static struct term *make(struct parser *p, enum term_kind kind, const char *text,
                         const struct term *first, const struct term *second)
{
    struct term *term = NEW(p->arena, struct term);

    *term = (struct term){kind, place(p).line, text_of(text)};
    if (first)
        PUSH(p->arena, term->operands, first);
    if (second)
        PUSH(p->arena, term->operands, second);
    return term;
}

static void add(struct parser *p, struct term *term, const struct term *operand)
{
    PUSH(p->arena, term->operands, operand);
}

static struct term *nested(struct parser *p, struct term *parse(struct parser *))
{
    if (p->depth == MOST_TEMPLATE_DEPTH)
        fail(p, "less nesting");
    if (p->failed)
        return make(p, TERM_BLOCK, "", NULL, NULL);
    p->depth++;

    struct term *term = parse(p);
    p->depth--;
    return term;
}

static bool in_name(char c)
{
    return isalnum((uint8_t)c) || c == '_';
}

static bool ends_tag(const char *at)
{
    at += *at == '-' || *at == '+';
    return starts_with(at, "%}") || starts_with(at, "}}");
}

static bool sees(struct parser *p, const char *token)
{
    size_t length = strlen(token);

    while (isspace((uint8_t)*p->at))
        p->at++;
    return starts_with(p->at, token) && !(in_name(token[0]) && in_name(p->at[length]));
}

static bool take(struct parser *p, const char *token)
{
    if (!sees(p, token) || (*token != '}' && ends_tag(p->at)))
        return false;
    p->at += strlen(token);
    return true;
}

static void expect(struct parser *p, const char *token)
{
    if (!take(p, token))
        fail(p, arena_printf(p->arena, "\"%s\"", token));
}

static const char *name(struct parser *p)
{
    size_t length = 0;

    sees(p, "");
    while (in_name(p->at[length]))
        length++;
    if (length == 0 || isdigit((uint8_t)*p->at)) {
        fail(p, "a name");
        return "";
    }
    p->at += length;
    return arena_strndup(p->arena, p->at - length, length);
}

/* After the backslash. */
static void add_escape(struct parser *p, byte_list *text)
{
    static const char letters[] = "ntrabfv\\'\"", meanings[] = "\n\t\r\a\b\f\v\\'\"";
    const char *known = *p->at ? strchr(letters, *p->at) : NULL;
    size_t digits = *p->at == 'x' ? 2 : *p->at == 'u' ? 4 : 0;

    if (known) {
        bytes_add(p->arena, text, &meanings[known - letters], 1);
        p->at++;
        return;
    }

    const char *hex = digits ? arena_printf(p->arena, "%.*s", (int)digits, p->at + 1) : "";
    int32_t code = (int32_t)strtol(hex, NULL, 16);
    if (code == 0 || strspn(hex, "0123456789abcdefABCDEF") < digits || code >> 11 == 0xD800 >> 11) {
        fail(p, "a common escape");
        return;
    }
    utf8_add(p->arena, text, code);
    p->at += 1 + digits;
}

static struct term *strings(struct parser *p)
{
    byte_list text = {0};

    while (sees(p, "'") || sees(p, "\"")) {
        const char quote[] = {*p->at++, '\0'};

        while (*p->at && *p->at != *quote)
            if (*p->at++ == '\\')
                add_escape(p, &text);
            else
                bytes_add(p->arena, &text, p->at - 1, 1);
        expect(p, quote);
    }
    return make(p, TERM_TEXT, text_of_bytes(text).text, NULL, NULL);
}

static const char *keyword(struct parser *p)
{
    const char *end = p->at + strspn(p->at, " \t\n");

    while (in_name(*end))
        end++;
    end += strspn(end, " \t\n");
    if (end[0] != '=' || end[1] == '=')
        return NULL;

    const char *word = name(p);
    expect(p, "=");
    return word;
}

/* Items up to `close`, with commas between. */
static struct term *items(struct parser *p, struct term *term, const char *close)
{
    while (!p->failed && !take(p, close)) {
        const char *word = term->kind == TERM_LIST || term->kind == TERM_MAP ? NULL : keyword(p);
        struct term *item = expression(p);

        item->keyword = word;
        add(p, term, item);
        if (term->kind == TERM_MAP) {
            expect(p, ":");
            add(p, term, expression(p));
        }
        if (!sees(p, close))
            expect(p, ",");
    }
    return term;
}

static struct term *with_arguments(struct parser *p, struct term *call)
{
    return take(p, "(") ? items(p, call, ")") : call;
}

static struct term *primary(struct parser *p)
{
    if (sees(p, "'") || sees(p, "\""))
        return strings(p);
    if (isdigit((uint8_t)*p->at)) {
        struct term *term = make(p, TERM_INTEGER, "", NULL, NULL);

        while (isdigit((uint8_t)*p->at) && term->integer < INT32_MAX)
            term->integer = 10 * term->integer + *p->at++ - '0';
        return term;
    }
    if (take(p, "["))
        return items(p, make(p, TERM_LIST, "", NULL, NULL), "]");
    if (take(p, "{"))
        return items(p, make(p, TERM_MAP, "", NULL, NULL), "}");
    if (take(p, "(")) {
        struct term *inner = expression(p);

        if (take(p, ","))
            return items(p, make(p, TERM_LIST, "", inner, NULL), ")");
        expect(p, ")");
        return inner;
    }

    const char *word = name(p);
    return with_arguments(p, make(p, sees(p, "(") ? TERM_FUNCTION : TERM_NAME, word, NULL, NULL));
}

static struct term *subscript(struct parser *p, const struct term *subject)
{
    struct term *term = make(p, TERM_INDEX, "", subject, NULL);

    add(p, term, sees(p, ":") ? NULL : expression(p));
    if (sees(p, ":"))
        term->kind = TERM_SLICE;
    while (term->kind == TERM_SLICE && term->operands.count < 4)
        add(p, term, take(p, ":") && !sees(p, ":") && !sees(p, "]") ? expression(p) : NULL);
    expect(p, "]");
    return term;
}

static struct term *postfix(struct parser *p)
{
    if (take(p, "-")) {
        const struct term *zero = make(p, TERM_INTEGER, "", NULL, NULL);

        return make(p, TERM_OPERATOR, "-", zero, nested(p, postfix));
    }
    for (struct term *term = primary(p);;) {
        if (take(p, "[")) {
            term = subscript(p, term);
        } else if (take(p, ".")) {
            const char *word = name(p);

            term = sees(p, "(")
                       ? with_arguments(p, make(p, TERM_METHOD, word, term, NULL))
                       : make(p, TERM_INDEX, "", term, make(p, TERM_TEXT, word, NULL, NULL));
        } else {
            return term;
        }
    }
}

static struct term *filtered(struct parser *p)
{
    for (struct term *term = postfix(p);;) {
        if (take(p, "|")) {
            term = with_arguments(p, make(p, TERM_FILTER, name(p), term, NULL));
        } else if (take(p, "is")) {
            bool negated = take(p, "not");

            term = with_arguments(p, make(p, TERM_TEST, name(p), term, NULL));
            if (negated)
                term = make(p, TERM_NOT, "", term, NULL);
        } else {
            return term;
        }
    }
}

enum { LEVEL_COMPARISON, LEVELS = 4 };

static const char *take_operator(struct parser *p, int level)
{
    static const char *const symbols[LEVELS][9] = {
        {"==", "!=", "<=", ">=", "<", ">", "in", "not in"}, {"+", "-"}, {"~"}, {"*", "//", "%"}};

    for (const char *const *symbol = symbols[level]; *symbol; symbol++)
        if (take(p, *symbol))
            return *symbol;
    return NULL;
}

static struct term *operation(struct parser *p, int level)
{
    if (level == LEVELS)
        return filtered(p);

    struct term *term = operation(p, level + 1);
    for (const char *symbol; (symbol = take_operator(p, level));) {
        term = make(p, TERM_OPERATOR, symbol, term, operation(p, level + 1));
        if (level == LEVEL_COMPARISON) /* a chain of them means something else */
            break;
    }
    return term;
}

static struct term *negation(struct parser *p)
{
    return take(p, "not") ? make(p, TERM_NOT, "", nested(p, negation), NULL) : operation(p, 0);
}

static struct term *conjunction(struct parser *p)
{
    struct term *term = negation(p);

    while (take(p, "and"))
        term = make(p, TERM_AND, "", term, negation(p));
    return term;
}

static struct term *disjunction(struct parser *p)
{
    struct term *term = conjunction(p);

    while (take(p, "or"))
        term = make(p, TERM_OR, "", term, conjunction(p));
    return term;
}

static struct term *expression(struct parser *p)
{
    struct term *term = nested(p, disjunction);

    if (!take(p, "if"))
        return term;
    term = make(p, TERM_IF, "", nested(p, disjunction), term);
    add(p, term, take(p, "else") ? nested(p, expression) : NULL);
    return term;
}

/* A minus takes all white space after the tag. Statements and comments take a newline. */
static void close_tag(struct parser *p, const char *close)
{
    sees(p, "");

    bool strips = *p->at == '-', keeps = *p->at == '+';
    p->at += strips || keeps;
    if (!starts_with(p->at, close)) {
        fail(p, arena_printf(p->arena, "\"%s\"", close));
        return;
    }
    p->at += 2;
    if (strips)
        sees(p, "");
    else
        p->at += !keeps && *close != '}' && *p->at == '\n';
}

static struct term *body_until(struct parser *p, const char *end)
{
    close_tag(p, "%}");

    struct term *body = nested(p, block);
    expect(p, end);
    return body;
}

/* Statements leave their last tag open. */
static struct term *if_statement(struct parser *p)
{
    struct term *term = make(p, TERM_IF, "", nested(p, disjunction), NULL);

    close_tag(p, "%}");
    add(p, term, nested(p, block));
    if (take(p, "elif")) {
        add(p, term, nested(p, if_statement));
    } else if (take(p, "else")) {
        add(p, term, body_until(p, "endif"));
    } else {
        add(p, term, NULL);
        expect(p, "endif");
    }
    return term;
}

static struct term *for_statement(struct parser *p)
{
    struct term *names = make(p, TERM_LIST, "", NULL, NULL);

    do
        add(p, names, make(p, TERM_NAME, name(p), NULL, NULL));
    while (take(p, ","));
    expect(p, "in");

    struct term *term = make(p, TERM_FOR, "", names, nested(p, disjunction));
    add(p, term, body_until(p, "endfor"));
    return term;
}

static struct term *set_statement(struct parser *p)
{
    const char *target = name(p);
    const struct term *namespace = NULL;

    if (take(p, ".")) {
        namespace = make(p, TERM_NAME, target, NULL, NULL);
        target = name(p);
    }
    expect(p, "=");

    struct term *term = make(p, TERM_SET, target, expression(p), NULL);
    add(p, term, namespace);
    return term;
}

/* NULL at a tag that belongs to an outer statement. */
static struct term *statement(struct parser *p)
{
    if (take(p, "if"))
        return if_statement(p);
    if (take(p, "for"))
        return for_statement(p);
    if (take(p, "set"))
        return set_statement(p);
    if (take(p, "generation")) /* it only marks an answer */
        return body_until(p, "endgeneration");
    if (!starts_with(p->at, "end") && !sees(p, "else") && !sees(p, "elif"))
        fail(p, "if, for or set");
    return NULL;
}

/* Moves into the next tag, and gives its second character; at the end, NUL. A minus takes all white
 * space before the tag. Statements and comments take their indentation. */
static char add_plain_text(struct parser *p, struct term *body)
{
    const char *text = p->at, *tag = text;

    while (*tag && !(tag[0] == '{' && tag[1] && strchr("{%#", tag[1])))
        tag++;

    const char *end = tag, *opening = *tag ? tag + 1 : "\0";
    bool strips = opening[1] == '-', keeps = opening[1] == '+';
    while (end > text && isspace((uint8_t)end[-1]) && (strips || end[-1] != '\n'))
        end--;
    if (!strips && (keeps || !*tag || *opening == '{' || (end > p->start && end[-1] != '\n')))
        end = tag;
    if (end > text)
        add(p, body,
            make(
                p, TERM_PRINT, "",
                make(p, TERM_TEXT, arena_strndup(p->arena, text, (size_t)(end - text)), NULL, NULL),
                NULL));
    p->at = *tag ? tag + 2 + (strips || keeps) : tag;
    return *opening;
}

static void skip_comment(struct parser *p)
{
    const char *end = strstr(p->at, "#}");

    if (end)
        p->at = end - (end > p->at && (end[-1] == '-' || end[-1] == '+'));
    close_tag(p, "#}");
}

static struct term *block(struct parser *p)
{
    struct term *body = make(p, TERM_BLOCK, "", NULL, NULL);

    for (char tag; !p->failed && (tag = add_plain_text(p, body));) {
        if (tag == '#') {
            skip_comment(p);
            continue;
        }

        struct term *term =
            tag == '%' ? statement(p) : make(p, TERM_PRINT, "", expression(p), NULL);
        if (!term)
            break;
        add(p, body, term);
        close_tag(p, tag == '%' ? "%}" : "}}");
    }
    return body;
}

/* Jinja makes all line ends newlines, and drops the last. */
static const char *with_newlines(struct arena *arena, struct document source)
{
    char *text = arena_alloc(arena, source.size + 1, 1), *out = text;

    for (int64_t i = 0; i < source.size; i++)
        if (source.text[i] != '\n' || i == 0 || source.text[i - 1] != '\r')
            *out++ = (char)(source.text[i] == '\r' ? '\n' : source.text[i]);
    if (out > text && out[-1] == '\n')
        out[-1] = '\0';
    return text;
}

int template_parse(struct arena *arena, struct document source, const struct template **template,
                   struct error *err)
{
    if (source.size > MIB || utf8_valid_length(source) < source.size ||
        memchr(source.text, '\0', (size_t)source.size))
        return FAIL(err, IN_FILE(source.name), "a chat template must be UTF-8 of at most 1 MiB");

    const char *text = with_newlines(arena, source);
    struct parser p = {arena, {source.name, 1}, text, text, text, .err = err};
    struct template parsed = {source.name, block(&p)};
    if (*p.at)
        fail(&p, "if, for or set");
    *template = arena_copy(arena, &parsed, 1, sizeof parsed);
    return p.failed ? -1 : 0;
}
