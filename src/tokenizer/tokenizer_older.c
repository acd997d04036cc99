/* tokenizer_older.c: vocab.json and merges.txt, the files from before tokenizer.json. */
#include "tokenizer/bpe/pattern.h"
#include "tokenizer/tokenizer_parts.h"

static int list_merges(struct parts *p, json_t *merges)
{
    struct document text = p->files[FILE_MERGES];
    struct loc loc = IN_FILE(text.name);

    for (int64_t at = 0, end; at < text.size; at = end + 1) {
        end = text_find(text, at, text_of("\n"));
        end = end < 0 ? text.size : end;
        loc.line++;

        struct document line = text_part(text, at, end - (end > at && text.text[end - 1] == '\r'));
        if (line.size == 0 || text_starts_with(line, text_of("#version")))
            continue;
        if (text_count(line, text_of(" ")) != 1 ||
            json_array_append_new(merges, json_stringn(line.text, (size_t)line.size)) != 0)
            return FAIL(p->err, loc, "a merge is two tokens in UTF-8, with a space between them");
    }
    return 0;
}

int parts_convert_older(struct parts *p)
{
    const char *class = json_member_text(p->json[FILE_CONFIG], "tokenizer_class");
    bool is_qwen = starts_with(class, "Qwen2Tokenizer");
    json_t *vocab = p->json[FILE_VOCAB];

    if (*class && !is_qwen && !starts_with(class, "GPT2Tokenizer"))
        return FAIL(p->err, IN_FILE(p->files[FILE_CONFIG].name),
                    "the tokenizer_class %s needs a tokenizer.json; only GPT2Tokenizer and "
                    "Qwen2Tokenizer are read from vocab.json",
                    class);

    json_t *merges = json_array(), *steps = json_array();
    p->files[FILE_TOKENIZER].name = p->files[FILE_VOCAB].name;
    p->json[FILE_TOKENIZER] =
        json_pack("{s{sO so} s{ss so} so?}", "model", "vocab", vocab, "merges", merges,
                  "pre_tokenizer", "type", "Sequence", "pretokenizers", steps, "normalizer",
                  is_qwen ? json_pack("{ss}", "type", "NFC") : NULL);
    if (is_qwen)
        json_array_append_new(steps, json_pack("{ss ss s{ss}}", "type", "Split", "behavior",
                                               "Isolated", "pattern", "Regex", QWEN2_PATTERN));
    json_array_append_new(steps, json_pack("{ss sb sb}", "type", "ByteLevel", "use_regex", !is_qwen,
                                           "add_prefix_space",
                                           json_is_true(parts_setting(p, "add_prefix_space"))));
    if (json_object_get(vocab, GPT2_END))
        json_array_append_new(p->extra, json_pack("{ss sb}", "content", GPT2_END, "special", 1));
    return list_merges(p, merges);
}
