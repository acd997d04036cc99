/* bpe_read.c: reads tokenizer.json: its added tokens, and through the other readers the rest. */
#include <xxhash.h>

#include "base/text.h"
#include "tokenizer/bpe/bpe_steps.h"

struct numbering {
    const json_t *vocab;
    json_t *seen;    /* the texts of the added tokens so far */
    int32_t next_id; /* that the library would give an added token */
};

static struct document normalized(const struct bpe_reading *r, struct document text)
{
    EACH (normalizer, r->bpe->normalizers) {
        struct rewrite rewrite = {.arena = r->arena, .source = text};

        normalizer_apply(&normalizer, &rewrite);
        text = rewrite_finish(&rewrite);
    }
    return text;
}

/* The library numbers added tokens itself, whatever the file says. */
static int read_added_token(struct bpe_reading *r, struct numbering *n, const json_t *entry)
{
    const char *text = json_member_text(entry, "content");
    const json_t *stated = json_given(entry, "id"), *known = json_object_get(n->vocab, text);
    struct bpe *bpe = r->bpe;

    if (!*text || strlen(text) > MOST_ADDED_BYTES)
        return FAIL(r->err, r->loc, "an added token needs a content of 1 to %d bytes",
                    MOST_ADDED_BYTES);
    if (json_object_get(n->seen, text))
        return 0;
    if (json_flag(entry, "single_word", false))
        return FAIL(r->err, r->loc, "the added token %s sets single_word, which is not supported",
                    text);

    int32_t id = known ? (int32_t)json_integer_value(known) : n->next_id;
    if (id >= MOST_TOKENS)
        return FAIL(r->err, r->loc, "with its added tokens, the vocabulary has over %d entries",
                    MOST_TOKENS);
    if ((stated && json_number_value(stated) != id) || (!known && bpe->entries[id].text))
        return FAIL(r->err, r->loc,
                    "the added token %s cannot have the id that it is given; added tokens follow "
                    "the vocabulary in order, and this one would be %d",
                    text, id);
    json_object_set_new(n->seen, text, json_true());
    n->next_id = MAX(n->next_id, id + 1);
    bpe->size = MAX(bpe->size, id + 1);

    bool is_special = json_flag(entry, "special", false);
    struct added_token token = {.text = text_of(arena_strdup(r->arena, text)),
                                .id = id,
                                .lstrip = json_flag(entry, "lstrip", false),
                                .rstrip = json_flag(entry, "rstrip", false),
                                .is_normalized = json_flag(entry, "normalized", !is_special),
                                .is_special = is_special};
    if (!known)
        bpe->entries[id] = token.text;
    PUSH(r->arena, bpe->contents.tokens, token);
    if (token.is_normalized)
        token.text = normalized(r, token.text);
    PUSH(r->arena, bpe->added[token.is_normalized].tokens, token);
    return 0;
}

static int read_added(struct bpe_reading *r, const json_t *vocab, const json_t *listed,
                      const json_t *extra)
{
    const json_t *lists[] = {listed, extra};
    struct numbering numbering = {
        .vocab = vocab, .seen = json_object(), .next_id = (int32_t)json_object_size(vocab)};
    int status = 0;

    for (int i = 0; i < COUNT(lists); i++)
        for (size_t k = 0; status == 0 && k < json_array_size(lists[i]); k++)
            status = read_added_token(r, &numbering, json_array_get(lists[i], k));
    json_decref(numbering.seen);
    added_index(&r->bpe->added[0]);
    added_index(&r->bpe->added[1]);
    added_index(&r->bpe->contents);
    r->bpe->is_added = NEW_ARRAY(r->arena, bool, r->bpe->size);
    EACH (token, r->bpe->contents.tokens)
        r->bpe->is_added[token.id] = true;
    return status;
}

static struct document with_spaces(const struct bpe_reading *r, struct document entry)
{
    struct rewrite rewrite = {.arena = r->arena, .source = entry};

    if (entry.text && r->space_marker.size)
        rewrite_replace_all(&rewrite, r->space_marker, text_of(" "));
    return rewrite_finish(&rewrite);
}

static void decode_entries(const struct bpe_reading *r)
{
    struct bpe *bpe = r->bpe;

    bpe->pieces = bpe->entries;
    if (bpe->is_byte_level)
        return;
    bpe->pieces = NEW_ARRAY(r->arena, struct document, bpe->size);
    for (int32_t id = 0; id < bpe->size; id++)
        bpe->pieces[id] = with_spaces(r, bpe->entries[id]);
    /* These took the marker before them out of the text. */
    EACH (token, bpe->added[true].tokens)
        bpe->pieces[token.id] = with_spaces(r, token.text);
    for (int byte = 0; byte < 256; byte++)
        if (bpe->byte_ids[byte] != NO_TOKEN)
            bpe->pieces[bpe->byte_ids[byte]] = (struct document){
                .text = arena_copy(r->arena, &(char){(char)byte}, 1, 1), .size = 1};
}

static void mix(struct bpe *bpe, struct document text, uint64_t flags)
{
    bpe->checksum = XXH3_64bits_withSeed(text.text, (size_t)text.size, bpe->checksum + flags);
}

/* Checkpoints depend on this: a new kind of step may only mix in more when it is present. */
static void add_steps_to_checksum(struct bpe *bpe)
{
    bool has_nfc = false;

    EACH (normalizer, bpe->normalizers)
        has_nfc |= normalizer.kind == NORMALIZE_NFC;

    const int32_t settings[] = {bpe->unknown, bpe->fuses_unknown, has_nfc, !bpe->ignores_merges};
    bpe->checksum = XXH3_64bits_withSeed(settings, sizeof settings, bpe->checksum);
    EACH (split, bpe->splits) {
        mix(bpe, split.pattern ? text_of(split.pattern) : split.literal,
            2U * split.cut + (split.prefix != PREFIX_NEVER) + 8U * (split.literal.size > 0));
        if (split.marker.size)
            mix(bpe, split.marker, split.prefix);
    }
    EACH (normalizer, bpe->normalizers)
        if (normalizer.kind != NORMALIZE_NFC) {
            mix(bpe, normalizer.from, (uint64_t)normalizer_index);
            mix(bpe, normalizer.to, normalizer.kind);
        }
    if (!bpe->is_byte_level)
        mix(bpe,
            (struct document){.text = (const char *)bpe->byte_ids, .size = sizeof bpe->byte_ids},
            0);
}

static int check_model_type(struct bpe_reading *r, const json_t *model)
{
    const char *type = json_member_text(model, "type");

    if (!*type) /* older files leave it out */
        type = json_object_get(model, "merges")                 ? "BPE"
               : json_is_array(json_object_get(model, "vocab")) ? "Unigram"
                                                                : "WordPiece";
    return same_text(type, "BPE") ? 0 : bpe_unsupported(r, "model", type, "BPE");
}

int bpe_read(struct arena *arena, json_t *root, json_t *extra, struct loc loc, struct bpe *bpe,
             struct error *err)
{
    json_t *model = json_object_get(root, "model"), *added = json_object_get(root, "added_tokens");
    struct bpe_reading r = {.arena = arena, .loc = loc, .bpe = bpe, .err = err};
    size_t spare = json_array_size(added) + json_array_size(extra);

    TRY(check_model_type(&r, model));
    /* Truncation and padding are left from some call, and transformers sets them for each. */
    TRY(bpe_check_keys(&r, root, "the tokenizer",
                       " version truncation padding added_tokens normalizer pre_tokenizer "
                       "post_processor decoder model "));
    TRY(bpe_read_steps(&r, root));
    TRY(bpe_read_model(&r, model, (int64_t)MIN(spare, MOST_TOKENS)));
    TRY(read_added(&r, json_object_get(model, "vocab"), added, extra));
    decode_entries(&r);
    add_steps_to_checksum(bpe);
    return bpe_read_post_processors(&r, root);
}
