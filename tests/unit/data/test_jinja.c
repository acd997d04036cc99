/* test_jinja.c: the template language. Jinja itself wrote the texts in tests/cases/jinja.json. */
#include <stdlib.h>

#include "jinja/template.h"
#include "os/file.h"
#include "unit/unit.h"

static json_t *load_cases(struct fixture *f)
{
    const char *source = getenv("SOURCE") ? getenv("SOURCE") : ".";

    return MUST(json_load_file(path_join(&f->arena, source, "tests/cases/jinja.json"),
                               JSON_ALLOW_NUL, NULL));
}

static struct rendered *render(struct fixture *f, const char *source, json_t *variables)
{
    struct document text = text_of(source);
    struct rendered *rendered = NEW(&f->arena, struct rendered);
    const struct template *template;

    text.name = "t";
    return template_parse(&f->arena, text, &template, &f->err) ||
                   template_render(&f->arena, template, variables, rendered, &f->err)
               ? NULL
               : rendered;
}

TEST(template_gives_jinjas_text)
{
    json_t *cases = load_cases(f), *variables = json_object_get(cases, "variables"), *pair;
    size_t i;

    assert_true(json_array_size(json_object_get(cases, "texts")) > 0);
    json_array_foreach (json_object_get(cases, "texts"), i, pair)
        assert_string_equal(
            MUST(render(f, json_string_value(json_array_get(pair, 0)), variables))->text.text,
            json_string_value(json_array_get(pair, 1)));
    assert_string_equal(MUST(render(f, "{{ strftime_now('%a %d %b %Y') }}", variables))->text.text,
                        "Fri 26 Jul 2024");
    json_decref(cases);
}

TEST(template_refuses_what_it_cannot_run)
{
    static const char *const cases[][2] = {
        {"\n{% include 'a' %}", "t:2: |include"},
        {"{% if m %}", "endif"},
        {"{% endfor %}", "endfor"},
        {"{% break %}", "break"},
        {"{{ 'open }}", "expected"},
        {"\n\n{{ m | shuffle }}", "t:3: |shuffle"},
        {"{{ x.y }}", "\"y\"|undefined"},
        {"{{ 'a' + none }}", "a string and none"},
        {"{{ 1 // 0 }}", "range"},
        {"{{ 2 ** 62 * 2 }}", "range"},
        {"{{ '%5s' % 'a' }}", "formats"},
        {"{{ m | select | length }}", "generator"},
        {"{{ m.append(1) }}", "append"},
        {"{{ 'a' | trim(side=1) }}", "side"},
        {"{% macro f() %}{% endmacro %}{{ f(1) }}", "macro f|argument"},
        {"{% set a = m[0] %}{% set a.r = 1 %}", "namespace"},
        {"{{ raise_exception('no ' + m[0].r) }}", "no u"},
    };
    json_t *all = load_cases(f);

    for (int i = 0; i < COUNT(cases); i++)
        assert_refused(f, !render(f, cases[i][0], json_object_get(all, "variables")), cases[i][1]);
    json_decref(all);
}

TEST(template_work_memory_and_depth_are_bounded)
{
    static const char *const cases[][2] = {
        {"{{ range(100001) }}", "100000"},
        {"{% set s = 'a' * 8000 %}{% for i in range(99999) %}{{ 'b' in s or '' }}{% endfor %}",
         "too much work"},
        {"{% set n = namespace(s='a' * 999) %}{% for i in range(99) %}{% set n.s = n.s + n.s %}{% "
         "endfor %}",
         "too much memory"},
        {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nests"},
        {"{% set n = namespace(a=1) %}{% for i in range(1001) %}{% set n.a = [n.a] %}{% endfor "
         "%}{{ n.a }}",
         "nests"},
    };
    char deep[2000] = "{{ ";

    for (int i = 0; i < COUNT(cases); i++)
        assert_refused(f, !render(f, cases[i][0], NULL), cases[i][1]);
    memset(deep + 3, '(', sizeof deep - 4);
    assert_refused(f, !render(f, deep, NULL), "nesting");
}

/* Copying the whole at each turn would take 1.6 GB. */
TEST(template_that_gathers_its_text_takes_linear_memory)
{
    assert_int_equal(
        MUST(render(f,
                    "{% set n = namespace(s='', l=[]) %}{% for i in range(9000) %}"
                    "{% set n.s = n.s + 'abcdefgh' %}{% set n.l = n.l + [i] %}{% endfor %}"
                    "{{ n.s }}{{ n.l | length }}",
                    NULL))
            ->text.size,
        9000 * 8 + 4);
}

/* Each span as TURN:TEXT, with a datum's text in brackets. */
static const char *spans_of(struct fixture *f, const char *source)
{
    json_t *variables =
        json_pack("{s[{ss ss} {ss ss s[{si}]}]}", "messages", "role", "u", "content", " q ", "role",
                  "a", "content", "x|\"y", "calls", "n", 7);
    const struct rendered *rendered = MUST(render(f, source, variables));
    const char *all = "";

    for (int i = 0; i < rendered->span_count; i++) {
        const struct text_span *span = &rendered->spans[i];
        int start = (int)span_start(rendered->spans, i);

        all = arena_printf(&f->arena, "%s%s%d:%s%.*s%s", all, i ? " " : "", span->turn,
                           span->datum ? "[" : "", span->end - start, rendered->text.text + start,
                           span->datum ? "]" : "");
    }
    json_decref(variables);
    return all;
}

TEST(template_text_keeps_its_origin)
{
    static const char *const cases[][2] = {
        {"<{% for m in messages %}{{ m.role + m.content | trim }}{% endfor %}>",
         "-1:< 0:u 0:[q] 1:a 1:[x|\"y] -1:>"},
        {"{% for m in messages[1:] %}{{ m.content.split('|')[1] | upper | tojson }}{{ m.calls[0].n "
         "}}{% endfor %}",
         "1:\" 1:[\\\"Y] 1:\" 1:[7]"},
        {"{% set n = namespace(s='') %}{% for m in messages %}{% set n.s = n.s ~ '#' ~ "
         "m.content[:1] %}{% endfor %}{{ n.s }}",
         "0:# 0:[ ] 1:# 1:[x]"},
        {"{% for i in range(2) %}#{{ messages[i].content[9:] }};{% endfor %}",
         "0:# 0:[] 0:; 1:# 1:[] 1:;"},
        {"{% set n = namespace(s='') %}{% for i in range(2) %}{% set m = messages[i] %}"
         "{% set n.s = n.s ~ m.role %}{% endfor %}{{ n.s }}",
         "0:u 1:a"},
        {"{% for u, a in messages | batch(2) %}({{ u.content[1] }}){{ a.content[0] }};{% endfor %}",
         "0:( 0:[q] 1:) 1:[x] 1:;"},
        {"{% for m in messages[:1] %}a{% for i in [1] %}b{{ messages[i].content[0] }}{% endfor "
         "%}c{% endfor %}",
         "0:a 1:b 1:[x] 0:c"},
    };

    for (int i = 0; i < COUNT(cases); i++)
        assert_string_equal(spans_of(f, cases[i][0]), cases[i][1]);
}

SUITE(jinja, CASE(template_gives_jinjas_text), CASE(template_refuses_what_it_cannot_run),
      CASE(template_work_memory_and_depth_are_bounded),
      CASE(template_that_gathers_its_text_takes_linear_memory),
      CASE(template_text_keeps_its_origin));
