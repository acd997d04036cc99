/* byte_level.c: a BPE over bytes. llama.cpp has the patterns that split a text built in, and the
 * file names one set of them. */
#include <stdlib.h>

#include "export/gguf/vocabulary.h"
#include "text/unicode.h"
#include "tokenizer/bpe/pattern.h"

#define MARKS_PATTERN                                                           \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?[\\p{L}\\p{M}]+|\\p{N}" \
    "| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define CASED_PATTERN(ending, number)                                                             \
    "[^\\r\\n\\p{L}\\p{N}]?" UPPER "*" LOWER "+" ending "|[^\\r\\n\\p{L}\\p{N}]?" UPPER "+" LOWER \
    "*" ending "|" number "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

static const struct pre_tokenizer {
    const char *name;
    const char *pattern;
    bool splits_digits;  /* first, one by one */
    bool ignores_merges; /* for a word that is a token */
    bool is_for_ascii;   /* llama.cpp has a simpler pattern, which knows no other capitals */
} pre_tokenizers[] = {
    {.name = "gpt-2", .pattern = GPT2_PATTERN},
    {.name = "smollm", .pattern = GPT2_PATTERN, .splits_digits = true},
    {.name = "llama-bpe", .pattern = LLAMA3_PATTERN, .ignores_merges = true},
    {.name = "dbrx", .pattern = LLAMA3_PATTERN},
    {.name = "qwen2", .pattern = QWEN2_PATTERN},
    {.name = "qwen35", .pattern = MARKS_PATTERN},
    {.name = "tekken",
     .pattern = CASED_PATTERN("", "\\p{N}"),
     .ignores_merges = true,
     .is_for_ascii = true},
    {.name = "gpt-4o",
     .pattern = CASED_PATTERN("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", "\\p{N}{1,3}"),
     .is_for_ascii = true},
};

/* These patterns leave nothing between their matches, so it is the same to keep only those. */
static bool splits_as(struct arena *arena, const struct bpe *bpe, const struct pre_tokenizer *pre)
{
    const struct split *first = bpe->splits.at;
    const char *pattern;
    struct error none;

    if (bpe->splits.count != 1 + pre->splits_digits)
        return false;
    if (pre->splits_digits &&
        !(first->pattern && first->cut == CUT_AROUND &&
          (same_text(first->pattern, DIGIT_PATTERN) || same_text(first->pattern, "\\p{N}"))))
        return false;

    const struct split *last = first + pre->splits_digits;
    return last->pattern && (last->cut == CUT_AROUND || last->cut == CUT_OUT_MATCHES) &&
           pattern_translate(arena, pre->pattern, NOWHERE, &pattern, &none) == 0 &&
           same_text(pattern, last->pattern);
}

static int choose_pre_tokenizer(struct vocabulary *v, const struct bpe *bpe, const char **name)
{
    const char *other = "its pre_tokenizer's patterns are none that llama.cpp has";

    EACH (split, bpe->splits)
        if (split.prefix != PREFIX_NEVER || split.marker.size)
            return CANNOT_TOKENIZE(v, "it has %s",
                                   split.marker.size ? "Metaspace before ByteLevel"
                                                     : "add_prefix_space");
    EACH (normalizer, bpe->normalizers)
        if (normalizer.kind != NORMALIZE_NFC)
            return CANNOT_TOKENIZE(v, "it has the normalizer %s before ByteLevel",
                                   normalizer.kind == NORMALIZE_PREPEND ? "Prepend" : "Replace");
    for (int i = 0; i < COUNT(pre_tokenizers); i++) {
        const struct pre_tokenizer *pre = &pre_tokenizers[i];

        if (!splits_as(v->c->arena, bpe, pre))
            continue;
        other = bpe->ignores_merges ? "it has this pattern only without ignore_merges"
                                    : "it has this pattern only with ignore_merges";
        if (pre->ignores_merges != bpe->ignores_merges)
            continue;
        if (pre->is_for_ascii)
            NOTIFY(v->c,
                   "warning: llama.cpp's pattern for %s splits words with combining marks, or "
                   "with capitals beyond ASCII, in other places than this tokenizer's",
                   pre->name);
        *name = pre->name;
        return 0;
    }
    return CANNOT_TOKENIZE(v, "%s", other);
}

static void add_symbols(struct arena *arena, byte_list *text, struct document bytes)
{
    for (int64_t i = 0; i < bytes.size; i++)
        utf8_add(arena, text, bpe_symbol((uint8_t)bytes.text[i]));
}

static void set_token(struct vocabulary *v, int id, struct document bytes)
{
    byte_list text = {0};

    add_symbols(v->c->arena, &text, bytes);
    v->texts[id] = text_of_bytes(text);
    v->types[id] = TOKEN_NORMAL;
}

static int by_rank(const void *a, const void *b)
{
    return ((const struct merge *)a)->rank - ((const struct merge *)b)->rank;
}

static document_list list_merges(struct arena *arena, const struct bpe *bpe)
{
    int64_t slots = (int64_t)bpe->merge_mask + 1;
    struct merge *merges = arena_copy(arena, bpe->merges, slots, sizeof *merges);
    document_list texts = {0};

    qsort(merges, (size_t)slots, sizeof *merges, by_rank);
    for (const struct merge *merge = merges; merge < merges + slots; merge++) {
        byte_list text = {0};

        if (!merge->rank)
            continue;
        add_symbols(arena, &text, bpe->entries[merge->left]);
        bytes_add(arena, &text, " ", 1);
        add_symbols(arena, &text, bpe->entries[merge->right]);
        PUSH(arena, texts, text_of_bytes(text));
    }
    return texts;
}

int vocabulary_of_bytes(struct vocabulary *v)
{
    const struct bpe *bpe = v->tokenizer->bpe;
    const char *pre = pre_tokenizers[0].name; /* without merges, any will do */
    document_list merges = {0};

    if (bpe) {
        TRY(choose_pre_tokenizer(v, bpe, &pre));
        merges = list_merges(v->c->arena, bpe);
    }
    for (int id = 0; id < MIN(v->size, tokenizer_size(v->tokenizer)); id++)
        if (!bpe)
            set_token(v, id, (struct document){.text = &(char){(char)id}, .size = 1});
        else if (bpe->entries[id].text && !v->texts[id].text)
            set_token(v, id, bpe->entries[id]);
    gguf_put_text(v->c->header, "tokenizer.ggml.model", text_of("gpt2"));
    gguf_put_text(v->c->header, "tokenizer.ggml.pre", text_of(pre));
    gguf_put_texts(v->c->header, "tokenizer.ggml.merges", merges.at, merges.count);
    return 0;
}
