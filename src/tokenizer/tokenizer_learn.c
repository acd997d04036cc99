/* tokenizer_learn.c: from text to words, and from merges to files. */
#include "tokenizer/tokenizer_learn.h"

#include "text/unicode.h"
#include "tokenizer/bpe/bpe.h"
#include "tokenizer/tokenizer_files.h"

#define END_TOKEN "<|endoftext|>"

/* The end token keeps the texts apart, and is itself not counted. */
static const char every_text[] =
    "{% for offer in (tools or []) + (documents or []) %}{{ offer | tojson }}" END_TOKEN
    "{% endfor %}{% for m in messages %}"
    "{% if m.reasoning_content %}{{ m.reasoning_content }}" END_TOKEN "{% endif %}"
    "{{ m.content or '' }}{% for call in m.tool_calls or [] %}{{ call | tojson }}{% endfor "
    "%}" END_TOKEN "{% endfor %}";

/* As tokenizer.json spells it. */
static const char *spelling(struct arena *arena, struct document bytes)
{
    byte_list text = {0};

    for (int64_t i = 0; i < bytes.size; i++)
        utf8_add(arena, &text, bpe_symbol((uint8_t)bytes.text[i]));
    return arena_strndup(arena, text.at, (size_t)text.count);
}

/* A merge is one string, which every release of the library reads. */
static json_t *describe_model(const struct learned_vocabulary *learned)
{
    struct arena arena = {0};
    const char **spelled = NEW_ARRAY(&arena, const char *, learned->tokens.count);
    json_t *vocab = json_object(), *merges = json_array();

    EACH (token, learned->tokens) {
        spelled[token_index] = spelling(&arena, token.bytes);
        json_object_set_new(vocab, spelled[token_index], json_integer(token_index));
        if (token.bytes.size > 1)
            json_array_append_new(merges,
                                  json_sprintf("%s %s", spelled[token.left], spelled[token.right]));
    }
    json_object_set_new(vocab, END_TOKEN, json_integer(learned->tokens.count));
    arena_free(&arena);
    return json_pack("{ss so so}", "type", "BPE", "vocab", vocab, "merges", merges);
}

document_list learned_files(struct arena *arena, const struct learned_vocabulary *learned)
{
    json_t *end =
        json_pack("{si ss sb sb sb sb sb}", "id", learned->tokens.count, "content", END_TOKEN,
                  "single_word", 0, "lstrip", 0, "rstrip", 0, "normalized", 0, "special", 1);
    json_t *byte_level = json_pack("{ss sb sb sb}", "type", "ByteLevel", "add_prefix_space", 0,
                                   "trim_offsets", 0, "use_regex", 1);
    document_list files = {0};

    files_put_json(arena, &files, FILE_CONFIG,
                   json_pack("{ss ss ss sb}", "tokenizer_class", "PreTrainedTokenizerFast",
                             "bos_token", END_TOKEN, "eos_token", END_TOKEN,
                             "clean_up_tokenization_spaces", 0));
    files_put_json(arena, &files, FILE_TOKENIZER,
                   json_pack("{ss s[o] sO so so}", "version", "1.0", "added_tokens", end,
                             "pre_tokenizer", byte_level, "decoder", byte_level, "model",
                             describe_model(learned)));
    return files;
}

int learning_splitter(struct arena *arena, struct tokenizer *splitter, struct error *err)
{
    struct learned_vocabulary bytes = bpe_learn(arena, &(struct word_counts){0}, 256, NULL);

    TRY(tokenizer_from_files(arena, "--learn", learned_files(arena, &bytes), splitter, err));

    struct bpe *bpe = arena_copy(arena, splitter->bpe, 1, sizeof *bpe);
    bpe->only_splits = true;
    bpe->chat_template = text_of(every_text);
    bpe->chat_template.name = "--learn";
    splitter->bpe = bpe;
    return 0;
}

int learning_count(struct learning *l, const int32_t *ids, int count, struct error *err)
{
    enum { END = 256, VALUE = WORD_START_BIT - 1 };
    char *word = bytes_room(l->arena, &l->word, l->word.capacity > count ? 0 : 2 * (int64_t)count);

    for (int at = 0; at < count;) {
        int size = 0;

        if ((ids[at] & VALUE) == END) {
            at++;
            continue;
        }
        if (!(ids[at] & WORD_START_BIT))
            return FAIL(err, NOWHERE, "it has rows of input_ids, and --learn needs their text");
        do
            word[size++] = (char)ids[at++];
        while (at < count && !(ids[at] & (WORD_START_BIT | END)));
        TRY(word_counts_add(l->arena, &l->words, (struct document){.text = word, .size = size},
                            err));
    }
    return 0;
}
