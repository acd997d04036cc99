/* choose.c: the templates that data.template can name. */
#include <strings.h>

#include "rows/chat.h"
#include "tokenizer/tokenizer_files.h"

static const struct {
    const char *name, *source;
    const char *needs; /* a token that the tokenizer must have; or NULL */
} named_templates[] = {
    {.name = "chatml",
     .needs = "<|im_start|>",
     .source =
         "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
         "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"},
    {.name = "llama3",
     .needs = "<|start_header_id|>",
     .source = "<|begin_of_text|>{% for m in messages %}<|start_header_id|>{{ m.role "
               "}}<|end_header_id|>\n\n"
               "{{ m.content | trim }}<|eot_id|>{% endfor %}{% if add_generation_prompt %}"
               "<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"},
    {.name = "plain",
     .source = "{% for m in messages %}{{ m.role }}:\n{{ m.content }}"
               "{{ eos_token if m.role == 'assistant' else '\\n' }}{% endfor %}"
               "{% if add_generation_prompt %}assistant:\n{% endif %}"},
};

static int read_template(struct arena *arena, const struct setting *named, struct document *source,
                         struct error *err)
{
    const char *path;

    TRY(setting_path(arena, named, &path, err));
    if (!strpbrk(named->text, "/."))
        return FAIL(err, named->loc,
                    "the chat template \"%s\" is not known; use chatml, llama3, plain, or the path "
                    "of a Jinja file, or leave data.template out for the tokenizer's own",
                    named->text);
    return tokenizer_read_file(arena, path, named->loc, MIB, source, err);
}

int chat_choose_template(struct arena *arena, const struct setting *named,
                         struct tokenizer *tokenizer, struct error *err)
{
    struct document source = {0};
    const char *name, *needs = NULL;

    TRY(setting_text(named, &name, err));
    for (int i = 0; i < COUNT(named_templates); i++)
        if (strcasecmp(name, named_templates[i].name) == 0) {
            source = text_of(named_templates[i].source);
            source.name = named_templates[i].name;
            needs = named_templates[i].needs;
        }
    if (!source.text)
        TRY(read_template(arena, named, &source, err));
    if (!tokenizer->bpe)
        return FAIL(err, named->loc,
                    "data.template needs a tokenizer from a file; set data.tokenizer");
    if (needs && tokenizer_added_id(tokenizer, text_of(needs)) == NO_TOKEN)
        return FAIL(err, named->loc,
                    "the template %s needs the token %s, which the tokenizer lacks; use \"plain\", "
                    "or add the template's tokens with data.add_tokens",
                    name, needs);
    tokenizer_set_template(arena, tokenizer, source);
    return 0;
}
