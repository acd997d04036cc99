/* bpe_model.c: reads the vocabulary and the merges into tables. */
#include <xxhash.h>

#include "base/text.h"
#include "text/unicode.h"
#include "tokenizer/bpe/bpe_steps.h"

enum { JOIN_HASH_BITS = 21 };

/* Printable Latin-1 stands for itself, and the other bytes take the code points from 256 on. */
int32_t bpe_symbol(int byte)
{
    if (byte <= ' ')
        return 256 + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return 256 + 33 + byte - 0x7F;
    return byte == 0xAD ? 256 + 67 : byte;
}

static int byte_of(int32_t symbol)
{
    int byte = symbol < 256        ? symbol
               : symbol < 256 + 33 ? symbol - 256
               : symbol < 256 + 67 ? symbol - 256 - 33 + 0x7F
                                   : 0xAD;

    return byte >= 0 && bpe_symbol(byte) == symbol ? byte : -1;
}

/* False for an entry that is not all symbols: no word gives it, and it decodes as it is written. */
static bool read_piece(struct arena *arena, struct document entry, struct document *piece)
{
    char *bytes = arena_alloc(arena, entry.size, 1);

    *piece = (struct document){.text = bytes};
    for (int64_t at = 0; at < entry.size;) {
        int byte = byte_of(utf8_next(entry, &at));

        if (byte < 0) {
            piece->size = entry.size;
            memcpy(bytes, entry.text, (size_t)entry.size);
            return false;
        }
        bytes[piece->size++] = (char)byte;
    }
    return true;
}

/* Of a table that these leave at least half empty. */
static uint64_t mask_for(size_t entries)
{
    uint64_t mask = 1;

    while (mask < 2 * entries)
        mask = 2 * mask + 1;
    return mask;
}

int32_t *bpe_word_slot(const struct bpe *bpe, struct document word)
{
    for (uint64_t hash = XXH3_64bits(word.text, (size_t)word.size);; hash++) {
        int32_t *slot = &bpe->words[hash & bpe->word_mask];

        if (!*slot || text_equal(bpe->entries[*slot - 1], word))
            return slot;
    }
}

static uint64_t join_hash(int32_t left, int32_t right)
{
    return ((uint64_t)left << 32 | (uint32_t)right) * 0x9E3779B97F4A7C15U >> (64 - JOIN_HASH_BITS);
}

static uint64_t join_hash_of_tokens(const struct bpe *bpe, int32_t left, int32_t right)
{
    return join_hash(utf8_previous(bpe->entries[left], &(int64_t){bpe->entries[left].size}),
                     utf8_next(bpe->entries[right], &(int64_t){0}));
}

static bool has_join(const struct bpe *bpe, uint64_t hash)
{
    return bpe->joins[hash / 64] >> hash % 64 & 1;
}

bool bpe_may_join(const struct bpe *bpe, int32_t left, int32_t right)
{
    return has_join(bpe, join_hash(left, right));
}

bool bpe_may_join_tokens(const struct bpe *bpe, int32_t left, int32_t right)
{
    return has_join(bpe, join_hash_of_tokens(bpe, left, right));
}

static int measure_vocabulary(json_t *vocab, struct loc loc, struct bpe *bpe, struct error *err)
{
    const char *entry;
    json_t *id;

    if (json_object_size(vocab) == 0)
        return FAIL(err, loc, "there is no vocabulary; it maps each token to its id");
    if (json_object_size(vocab) > MOST_TOKENS)
        return FAIL(err, loc, "the vocabulary has over %d entries", MOST_TOKENS);
    json_object_foreach (vocab, entry, id) {
        json_int_t value = json_integer_value(id);

        if (!json_is_integer(id) || value < 0 || value >= MOST_TOKENS)
            return FAIL(err, loc, "the id of \"%s\" must be a whole number from 0 to %d", entry,
                        MOST_TOKENS - 1);
        bpe->size = MAX(bpe->size, (int32_t)value + 1);
    }
    return 0;
}

static int read_vocabulary(struct arena *arena, json_t *vocab, struct loc loc, struct bpe *bpe,
                           struct error *err)
{
    const char *entry;
    json_t *value;

    for (int byte = 0; byte < 256; byte++)
        bpe->byte_ids[byte] = NO_TOKEN;
    json_object_foreach (vocab, entry, value) {
        int32_t id = (int32_t)json_integer_value(value);
        struct document *piece = &bpe->entries[id];

        if (piece->text)
            return FAIL(err, loc, "\"%s\" has the id %d, as another token does", entry, id);
        if (!bpe->is_byte_level)
            *piece = text_of(arena_strdup(arena, entry));
        else if (!read_piece(arena, text_of(entry), piece))
            continue;
        bpe->checksum += XXH3_64bits_withSeed(piece->text, (size_t)piece->size, (uint64_t)id);
        if (bpe->is_byte_level && piece->size == 1)
            bpe->byte_ids[(uint8_t)piece->text[0]] = id;
        if (bpe->words)
            *bpe_word_slot(bpe, *piece) = id + 1;
    }
    return 0;
}

static int32_t id_of(const json_t *vocab, const char *entry)
{
    const json_t *id = json_object_get(vocab, entry);

    return id ? (int32_t)json_integer_value(id) : NO_TOKEN;
}

/* A merge is "a b" or ["a", "b"]. */
static bool merge_halves(const json_t *written, struct document halves[2])
{
    struct document text = json_bytes(written);
    int64_t space = text_find(text, 0, text_of(" "));

    for (size_t i = 0; i < 2; i++)
        halves[i] = json_bytes(json_array_get(written, i));
    if (space >= 0) {
        halves[0] = text_part(text, 0, space);
        halves[1] = text_part(text, space + 1, text.size);
    }
    return halves[0].size > 0 && halves[1].size > 0 && json_array_size(written) <= 2;
}

/* For the entries that stand for something other than their text. */
static bool stands_in(const struct bpe *bpe, int32_t id)
{
    struct document entry = bpe->entries[id];

    return id == bpe->unknown || (entry.size == 6 && text_starts_with(entry, text_of("<0x")));
}

static void note_join(struct bpe *bpe, struct merge merge)
{
    uint64_t hash = join_hash_of_tokens(bpe, merge.left, merge.right);

    bpe->joins[hash / 64] |= (uint64_t)1 << hash % 64;
    bpe->has_odd_joins |= stands_in(bpe, merge.left) || stands_in(bpe, merge.right);
}

static int read_merges(struct arena *arena, const json_t *vocab, const json_t *merges,
                       struct loc loc, struct bpe *bpe, struct error *err)
{
    byte_list joined = {0};

    if (!json_is_array(merges))
        return FAIL(err, loc, "model.merges must be a list");
    if (json_array_size(merges) > MOST_MERGES)
        return FAIL(err, loc, "there are over %d merges", MOST_MERGES);
    bpe->merge_mask = mask_for(json_array_size(merges));
    bpe->merges = NEW_ARRAY(arena, struct merge, (int64_t)bpe->merge_mask + 1);
    for (size_t i = 0; i < json_array_size(merges); i++) {
        struct merge merge = {.rank = (int32_t)i + 1};
        struct document halves[2];

        if (!merge_halves(json_array_get(merges, i), halves))
            return FAIL(err, loc, "merge %d is not a pair of tokens", merge.rank);
        joined.count = 0;
        bytes_add(arena, &joined, halves[0].text, halves[0].size);
        merge.left = id_of(vocab, joined.at);
        merge.right = id_of(vocab, halves[1].text);
        bytes_add(arena, &joined, halves[1].text, halves[1].size);
        merge.merged = id_of(vocab, joined.at);
        if (merge.left == NO_TOKEN || merge.right == NO_TOKEN || merge.merged == NO_TOKEN)
            return FAIL(err, loc, "merge %d, \"%.*s %s\", needs a token that the vocabulary lacks",
                        merge.rank, (int)halves[0].size, halves[0].text, halves[1].text);
        *bpe_merge_slot(bpe, merge.left, merge.right) = merge;
        bpe->checksum += XXH3_64bits(&merge, sizeof merge);
        if (bpe->joins)
            note_join(bpe, merge);
    }
    return 0;
}

static int check_settings(const json_t *model, struct loc loc, struct error *err)
{
    static const char *const unsupported[] = {"dropout", "continuing_subword_prefix",
                                              "end_of_word_suffix"};

    for (int i = 0; i < COUNT(unsupported); i++) {
        const json_t *value = json_object_get(model, unsupported[i]);

        if (json_is_true(value) || json_number_value(value) != 0 || json_bytes(value).size > 0)
            return FAIL(err, loc, "model.%s is set; only plain BPE is supported", unsupported[i]);
    }
    return 0;
}

/* Whether some text has no tokens but the unknown one. */
static bool lacks_tokens(const struct bpe *bpe)
{
    for (int byte = 0; byte < 256; byte++) {
        struct document ascii = {.name = NULL, .text = &(char){(char)byte}, .size = 1};

        if (bpe->byte_ids[byte] == NO_TOKEN &&
            (bpe->is_byte_level || byte >= 0x80 || !*bpe_word_slot(bpe, ascii)))
            return true;
    }
    return false;
}

/* What becomes of text that has no token. */
static int read_fallbacks(struct bpe_reading *r, const json_t *model)
{
    const json_t *vocab = json_object_get(model, "vocab");
    const char *unknown = json_member_text(model, "unk_token");
    bool falls_back = json_flag(model, "byte_fallback", false);
    struct bpe *bpe = r->bpe;

    for (int byte = 0; falls_back && !bpe->is_byte_level && byte < 256; byte++)
        bpe->byte_ids[byte] = id_of(vocab, arena_printf(r->arena, "<0x%02X>", byte));
    bpe->unknown = NO_TOKEN;
    if (!lacks_tokens(bpe))
        return 0;
    if (falls_back && bpe->is_byte_level)
        return FAIL(r->err, r->loc,
                    "model.byte_fallback is not supported after a ByteLevel step; make it false");
    if (*unknown && (bpe->unknown = id_of(vocab, unknown)) == NO_TOKEN)
        return FAIL(r->err, r->loc, "model.unk_token, \"%s\", is not in the vocabulary", unknown);
    bpe->fuses_unknown = bpe->unknown != NO_TOKEN && json_flag(model, "fuse_unk", false);
    bpe->has_odd_joins = true;
    return 0;
}

int bpe_read_model(struct bpe_reading *r, json_t *model, int64_t spare)
{
    json_t *vocab = json_object_get(model, "vocab");
    struct bpe *bpe = r->bpe;

    TRY(bpe_check_keys(r, model, "the model",
                       " type vocab merges unk_token fuse_unk ignore_merges dropout byte_fallback "
                       "continuing_subword_prefix end_of_word_suffix "));
    TRY(check_settings(model, r->loc, r->err));
    TRY(measure_vocabulary(vocab, r->loc, bpe, r->err));
    bpe->entries = NEW_ARRAY(r->arena, struct document, bpe->size + spare);
    bpe->ignores_merges = json_flag(model, "ignore_merges", false);
    if (bpe->ignores_merges || !bpe->is_byte_level) {
        bpe->word_mask = mask_for(json_object_size(vocab));
        bpe->words = NEW_ARRAY(r->arena, int32_t, (int64_t)bpe->word_mask + 1);
    }
    if (!bpe->is_byte_level)
        bpe->joins = NEW_ARRAY(r->arena, uint64_t, (1 << JOIN_HASH_BITS) / 64);
    TRY(read_vocabulary(r->arena, vocab, r->loc, bpe, r->err));
    TRY(read_fallbacks(r, model));
    return read_merges(r->arena, vocab, json_object_get(model, "merges"), r->loc, bpe, r->err);
}
