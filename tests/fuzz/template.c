/* template.c: the bytes as a chat template, rendered for one conversation. */
#include "jinja/template.h"

#include "fuzz.h"
#include "text/unicode.h"

static const char variables[] =
    "{\"add_generation_prompt\": true, \"eos_token\": \"</s>\", \"tools\": [{\"name\": \"f\"}], "
    "\"messages\": ["
    "{\"role\": \"user\", \"content\": \" h\\u00e9 \\u03a3\\n\"}, {\"role\": \"assistant\", "
    "\"content\": \"\", "
    "\"tool_calls\": [{\"name\": \"f\", \"arguments\": {\"a\": [1, 2.5, null, 1e999, "
    "100000000000000000000]}}]},"
    "{\"role\": \"tool\", \"content\": [{\"type\": \"text\", \"text\": \"a,b\"}]}]}";

static void check_spans(const struct rendered *rendered)
{
    assert(utf8_valid_length(rendered->text) == rendered->text.size);
    assert(span_start(rendered->spans, rendered->span_count) == rendered->text.size);
    for (int i = 0; i < rendered->span_count; i++) {
        const struct text_span *span = &rendered->spans[i];

        assert(span->end >= span_start(rendered->spans, i));
        assert(span->turn >= NO_MESSAGE && span->turn < 3);
        assert(!json_is_string(span->datum) || (0 <= span->from && span->from <= span->to &&
                                                span->to <= json_bytes(span->datum).size));
    }
}

int fuzz_one(struct trial *t)
{
    const struct template *template;
    struct rendered rendered;

    TRY(template_parse(&t->arena, (struct document){.name = "t", .text = t->data, .size = t->size},
                       &template, &t->err));

    json_t *given = json_parse_exact(text_of(variables), &(json_error_t){0});
    int status = template_render(&t->arena, template, given, &rendered, &t->err);
    assert(given);
    if (status == 0)
        check_spans(&rendered);
    json_decref(given);
    return status;
}
