/* parse_statement.c: plain text, tags and statements, with trim_blocks and lstrip_blocks. */
#include "jinja/syntax/parser.h"
#include "text/unicode.h"

static struct term *block(struct parser *p);

/* A minus takes all white space after the tag. Statements and comments take a newline. */
static void close_tag(struct parser *p, const char *close)
{
    parser_sees(p, "");

    bool strips = *p->at == '-', keeps = *p->at == '+';
    p->at += strips || keeps;
    if (!starts_with(p->at, close)) {
        parser_fail(p, arena_printf(p->arena, "\"%s\"", close));
        return;
    }
    p->at += 2;
    if (!strips)
        p->at += !keeps && *close != '}' && *p->at == '\n';
    for (int64_t size = 0; strips && *p->at; p->at += size, size = 0) {
        struct document next = {.text = p->at, .size = (int64_t)strnlen(p->at, 4)};

        if (!is_python_space(utf8_next(next, &size)))
            break;
    }
}

/* Where the text ends without the white space before its end, or only that on its last line. */
static const char *trimmed_end(const char *text, const char *end, bool across_lines)
{
    struct document all = {.text = text, .size = end - text};

    for (int64_t at = all.size; at > 0; all.size = at) {
        int32_t code = utf8_previous(all, &at);

        if (!is_python_space(code) || (code == '\n' && !across_lines))
            break;
    }
    return text + all.size;
}

/* Adds the text up to the tag, moves into the tag, and gives its second character; at the end, NUL.
 * A minus takes all white space before the tag. Statements and comments take their indentation. */
static char open_tag(struct parser *p, struct term *body, const char *tag)
{
    const char *text = p->at, *opening = *tag ? tag + 1 : "\0";
    bool strips = opening[1] == '-', keeps = opening[1] == '+';
    const char *end = trimmed_end(text, tag, strips);

    if (!strips && (keeps || !*tag || *opening == '{' || (end > p->start && end[-1] != '\n')))
        end = tag;
    if (end > text) {
        const struct string *plain =
            string_literal(p->arena, (struct document){.text = text, .size = end - text});

        term_add(p, body,
                 term_new(p, TERM_PRINT, "", term_constant(p, object_of_string(plain)), NULL));
    }
    p->at = *tag ? tag + 2 + (strips || keeps) : tag;
    return *opening;
}

static struct term *body_of(struct parser *p)
{
    close_tag(p, "%}");
    return parse_nested(p, block);
}

/* Statements leave their last tag open. */
static struct term *body_until(struct parser *p, const char *end)
{
    struct term *body = body_of(p);

    parser_expect(p, end);
    return body;
}

/* For a body that `break` cannot leave. */
static struct term *own_body_until(struct parser *p, const char *end)
{
    int loops = p->loops;

    p->loops = 0;

    struct term *body = body_until(p, end);
    p->loops = loops;
    return body;
}

static struct term *target(struct parser *p);

static struct term *targets(struct parser *p)
{
    return parse_tuple(p, target);
}

static struct term *target(struct parser *p)
{
    if (parser_take(p, "(")) {
        struct term *inner = parse_nested(p, targets);

        parser_expect(p, ")");
        return inner;
    }

    struct term *name = term_new(p, TERM_NAME, parse_name(p), NULL, NULL);
    return parser_take(p, ".") ? term_new(p, TERM_ATTRIBUTE, parse_name(p), name, NULL) : name;
}

static struct term *if_statement(struct parser *p)
{
    struct term *term = term_new(p, TERM_IF, "", NULL, NULL);

    do {
        term_add(p, term, parse_tuple(p, parse_disjunction));
        term_add(p, term, body_of(p));
    } while (parser_take(p, "elif"));
    if (parser_take(p, "else"))
        term_add(p, term, body_of(p));
    parser_expect(p, "endif");
    return term;
}

static struct term *for_statement(struct parser *p)
{
    struct term *term = term_new(p, TERM_FOR, "", targets(p), NULL);

    parser_expect(p, "in");
    term_add(p, term, parse_tuple(p, parse_disjunction));
    term_add(p, term, parser_take(p, "if") ? parse_expression(p) : NULL);
    p->loops++;
    term_add(p, term, body_of(p));
    p->loops--;
    term_add(p, term, parser_take(p, "else") ? body_of(p) : NULL);
    parser_expect(p, "endfor");
    return term;
}

/* The rest of the tag is filters for the block's text. With `has_filter`, the first has no bar. */
static struct term *filtered_block(struct parser *p, bool has_filter, const char *end)
{
    struct term *capture = term_new(p, TERM_CAPTURE, "", NULL, NULL), *value = capture;

    for (; has_filter || parser_take(p, "|"); has_filter = false)
        value = parse_filter(p, value);
    term_add(p, capture, own_body_until(p, end));
    return value;
}

static struct term *set_statement(struct parser *p)
{
    const struct term *names = targets(p);

    return term_new(p, TERM_SET, "", names,
                    parser_take(p, "=") ? parse_tuple(p, parse_expression)
                                        : filtered_block(p, false, "endset"));
}

static struct term *filter_statement(struct parser *p)
{
    return term_new(p, TERM_PRINT, "", filtered_block(p, true, "endfilter"), NULL);
}

/* Its body is left open. */
static struct term *macro_head(struct parser *p, const char *name)
{
    struct term *macro = term_new(p, TERM_MACRO, name, NULL, NULL);

    term_add(p, macro, NULL);
    for (bool is_open = parser_take(p, "("); is_open && !p->failed && !parser_take(p, ")");) {
        struct term *parameter = term_new(p, TERM_NAME, parse_name(p), NULL, NULL);

        term_add(p, parameter, parser_take(p, "=") ? parse_expression(p) : NULL);
        term_add(p, macro, parameter);
        if (!parser_sees(p, ")"))
            parser_expect(p, ",");
    }
    return macro;
}

static struct term *macro_statement(struct parser *p)
{
    struct term *name = term_new(p, TERM_NAME, parse_name(p), NULL, NULL);
    struct term *macro = macro_head(p, name->name);

    macro->operands.at[0] = own_body_until(p, "endmacro");
    return term_new(p, TERM_SET, "", name, macro);
}

/* The block is one more argument of the call, named `caller`. */
static struct term *call_statement(struct parser *p)
{
    struct term *caller = macro_head(p, "caller"), *call = parse_expression(p);

    if (call->kind != TERM_CALL)
        parser_fail(p, "a macro's arguments");
    caller->keyword = "caller";
    caller->operands.at[0] = own_body_until(p, "endcall");
    term_add(p, call, caller);
    return term_new(p, TERM_PRINT, "", call, NULL);
}

static struct term *with_statement(struct parser *p)
{
    struct term *term = term_new(p, TERM_WITH, "", NULL, NULL);

    term_add(p, term, NULL);
    while (!p->failed && !parser_sees_tag_end(p)) {
        term_add(p, term, target(p));
        parser_expect(p, "=");
        term_add(p, term, parse_expression(p));
        parser_take(p, ",");
    }

    const struct term *body = body_until(p, "endwith");
    term->operands.at[0] = body;
    return term;
}

static struct term *generation_statement(struct parser *p)
{
    p->marks_generation = true;
    return term_new(p, TERM_GENERATION, "", own_body_until(p, "endgeneration"), NULL);
}

static bool starts_endraw(const char *tag)
{
    tag += 2 + (tag[2] == '-' || tag[2] == '+');
    return starts_with(tag + strspn(tag, " \t\n"), "endraw");
}

static struct term *raw_statement(struct parser *p)
{
    struct term *body = term_new(p, TERM_BLOCK, "", NULL, NULL);
    bool strips = parser_sees(p, "-");

    close_tag(p, "%}");
    p->at -= !p->failed && !strips && p->at[-1] == '\n'; /* this tag alone leaves its newline */

    const char *tag = p->at;
    while (*tag && !(starts_with(tag, "{%") && starts_endraw(tag)))
        tag++;
    open_tag(p, body, tag);
    parser_expect(p, "endraw");
    return body;
}

/* NULL at a tag that belongs to an outer statement. */
static struct term *statement(struct parser *p)
{
    static const struct {
        const char *word;
        parse_fn *parse;
    } statements[] = {
        {"if", if_statement},
        {"for", for_statement},
        {"set", set_statement},
        {"macro", macro_statement},
        {"call", call_statement},
        {"with", with_statement},
        {"filter", filter_statement},
        {"raw", raw_statement},
        {"generation", generation_statement},
    };

    for (int i = 0; i < COUNT(statements); i++)
        if (parser_take(p, statements[i].word))
            return statements[i].parse(p);
    if (p->loops > 0 && parser_take(p, "break"))
        return term_new(p, TERM_BREAK, "", NULL, NULL);
    if (p->loops > 0 && parser_take(p, "continue"))
        return term_new(p, TERM_CONTINUE, "", NULL, NULL);
    if (p->depth == 0 ||
        !(starts_with(p->at, "end") || parser_sees(p, "else") || parser_sees(p, "elif")))
        parser_fail(p, "a statement such as if, for, set or macro");
    return NULL;
}

static const char *next_tag(const char *at)
{
    while (*at && !(at[0] == '{' && at[1] && strchr("{%#", at[1])))
        at++;
    return at;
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
    struct term *body = term_new(p, TERM_BLOCK, "", NULL, NULL);

    for (char tag; !p->failed && (tag = open_tag(p, body, next_tag(p->at)));) {
        if (tag == '#') {
            skip_comment(p);
            continue;
        }

        struct term *term =
            tag == '%' ? statement(p)
                       : term_new(p, TERM_PRINT, "", parse_tuple(p, parse_expression), NULL);
        if (!term)
            break;
        term_add(p, body, term);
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
    struct parser p = {.arena = arena,
                       .err = err,
                       .loc = {source.name, 1},
                       .start = text,
                       .at = text,
                       .counted = text};
    struct template parsed = {.file = source.name, .body = block(&p)};
    parsed.marks_generation = p.marks_generation;
    *template = arena_copy(arena, &parsed, 1, sizeof parsed);
    return p.failed ? -1 : 0;
}

bool template_marks_generation(const struct template *template)
{
    return template->marks_generation;
}
