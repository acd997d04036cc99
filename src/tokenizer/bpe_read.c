/* bpe_read.c: reads the steps that tokenizer.json puts around its model, and refuses the rest. */
#include <stdlib.h>
#include <xxhash.h>

#include "base/json.h"
#include "base/text.h"
#include "base/unicode.h"
#include "tokenizer/bpe.h"
#include "tokenizer/pattern.h"

static const char byte_level_pattern[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";
/* The library's Digits step also knows those of Unicode 17. */
#define DIGIT "[\\p{N}\\x{11DE0}-\\x{11DE9}\\x{16FF4}-\\x{16FF6}]"

struct reading {
    struct arena *arena;
    struct loc loc;
    struct bpe *bpe;
    struct error *err;
    bool has_byte_level;
    const json_t *vocab;
    json_t *added_ids; /* by text */
    int32_t next_id;   /* that the library would give an added token */
};

typedef int step_reader(struct reading *r, json_t *step, const char *type);

/* `known` has a space on both sides of each key. */
static int check_keys(struct reading *r, json_t *object, const char *what, const char *known)
{
    const char *key;
    json_t *value;

    json_object_foreach (object, key, value)
        if (!json_is_null(value) && !strstr(known, arena_printf(r->arena, " %s ", key)))
            return FAIL(r->err, r->loc,
                        "%s sets \"%s\", which is not "
                        "supported; make it null",
                        what, key);
    return 0;
}

static int unsupported(struct reading *r, const char *part, const char *type, const char *known)
{
    return FAIL(r->err, r->loc,
                "the %s \"%s\" is not supported, only %s; make token files with another tool", part,
                type, known);
}

/* A step may be null, or a Sequence with more steps under `list_key`. */
static int read_steps(struct reading *r, json_t *step, const char *list_key, step_reader *read)
{
    const char *type = json_member_text(step, "type");
    const json_t *list = json_object_get(step, list_key);

    if (!step || json_is_null(step))
        return 0;
    if (!same_text(type, "Sequence") || !json_is_array(list))
        return read(r, step, type);
    for (size_t i = 0; i < json_array_size(list); i++)
        TRY(read_steps(r, json_array_get(list, i), list_key, read));
    return 0;
}

static int read_normalizer(struct reading *r, json_t *step, const char *type)
{
    if (!same_text(type, "NFC"))
        return unsupported(r, "normalizer", type, "NFC");
    r->bpe->nfc = true;
    return check_keys(r, step, type, " type ");
}

static int read_decoder(struct reading *r, json_t *step, const char *type)
{
    if (!same_text(type, "ByteLevel"))
        return unsupported(r, "decoder", type, "ByteLevel");
    return check_keys(r, step, type, " type add_prefix_space trim_offsets use_regex ");
}

static int read_split(struct reading *r, json_t *step, struct split *split)
{
    const char *behavior = json_member_text(step, "behavior");
    const json_t *regex = json_object_get(json_object_get(step, "pattern"), "Regex");

    TRY(check_keys(r, step, "Split", " type pattern behavior invert "));
    split->drops_gaps = same_text(behavior, "Removed") && json_flag(step, "invert", false);
    if (!split->drops_gaps && !same_text(behavior, "Isolated"))
        return unsupported(r, "Split behavior", behavior, "Isolated, and Removed with invert");
    if (!json_is_string(regex))
        return unsupported(r, "Split pattern", "String", "Regex");
    return pattern_translate(r->arena, json_string_value(regex), r->loc, &split->pattern, r->err);
}

static int read_pre_tokenizer(struct reading *r, json_t *step, const char *type)
{
    struct split split = {0};

    if (r->has_byte_level || r->bpe->splits.count == MOST_SPLITS)
        return FAIL(r->err, r->loc,
                    "the pre-tokenizer \"%s\" is one too many; ByteLevel must be the last, of at "
                    "most %d",
                    type, MOST_SPLITS);
    if (same_text(type, "Split")) {
        TRY(read_split(r, step, &split));
    } else if (same_text(type, "Digits")) {
        TRY(check_keys(r, step, type, " type individual_digits "));
        split.pattern = json_flag(step, "individual_digits", false) ? DIGIT : DIGIT "+";
    } else if (same_text(type, "ByteLevel")) {
        TRY(read_decoder(r, step, type)); /* which has the same keys */
        r->has_byte_level = true;
        split.adds_space = json_flag(step, "add_prefix_space", true);
        if (json_flag(step, "use_regex", true))
            TRY(pattern_translate(r->arena, byte_level_pattern, r->loc, &split.pattern, r->err));
    } else {
        return unsupported(r, "pre-tokenizer", type, "ByteLevel, Split and Digits");
    }
    if (split.pattern || split.adds_space)
        PUSH(r->arena, r->bpe->splits, split);
    return 0;
}

static int add_special(struct reading *r, const json_t *id, token_list *list)
{
    json_int_t value = json_integer_value(id);

    if (!json_is_integer(id) || value < 0 || value >= r->bpe->size)
        return FAIL(r->err, r->loc, "the post-processor adds a token that the vocabulary lacks");
    PUSH(r->arena, *list, (int32_t)value);
    return 0;
}

static int read_template(struct reading *r, const json_t *step)
{
    const json_t *single = json_object_get(step, "single");
    int texts = 0;

    for (size_t i = 0; i < json_array_size(single); i++) {
        const json_t *item = json_array_get(single, i);
        const char *name = json_member_text(json_object_get(item, "SpecialToken"), "id");
        const json_t *ids =
            json_object_get(json_object_get(json_object_get(step, "special_tokens"), name), "ids");

        if (json_object_get(item, "Sequence"))
            texts++;
        else if (json_array_size(ids) > 1)
            return FAIL(r->err, r->loc, "the post-processor's \"%s\" must be one token", name);
        else
            TRY(add_special(r, json_array_get(ids, 0), texts ? &r->bpe->after : &r->bpe->before));
    }
    return texts == 1 ? 0 : FAIL(r->err, r->loc, "the post-processor must hold the text once");
}

static int read_post_processor(struct reading *r, json_t *step, const char *type)
{
    if (same_text(type, "ByteLevel")) /* it only moves offsets */
        return 0;
    if (r->bpe->before.count + r->bpe->after.count > 0)
        return FAIL(r->err, r->loc, "two post-processors add tokens; only one is supported");
    if (same_text(type, "TemplateProcessing"))
        return read_template(r, step);
    if (!same_text(type, "RobertaProcessing"))
        return unsupported(r, "post-processor", type,
                           "ByteLevel, TemplateProcessing and RobertaProcessing");
    TRY(add_special(r, json_array_get(json_object_get(step, "cls"), 1), &r->bpe->before));
    return add_special(r, json_array_get(json_object_get(step, "sep"), 1), &r->bpe->after);
}

/* The library numbers added tokens itself, whatever the file says. */
static int read_added_token(struct reading *r, const json_t *entry)
{
    const char *text = json_member_text(entry, "content");
    const json_t *stated = json_given(entry, "id"), *known = json_object_get(r->vocab, text);
    struct bpe *bpe = r->bpe;

    if (!*text || strlen(text) > MOST_ADDED_BYTES)
        return FAIL(r->err, r->loc, "an added token needs a content of 1 to %d bytes",
                    MOST_ADDED_BYTES);
    if (json_object_get(r->added_ids, text))
        return 0;
    if (json_flag(entry, "single_word", false))
        return FAIL(r->err, r->loc, "the added token %s sets single_word, which is not supported",
                    text);

    int32_t id = known ? (int32_t)json_integer_value(known) : r->next_id;
    if ((stated && json_number_value(stated) != id) || (!known && bpe->pieces[id].text))
        return FAIL(r->err, r->loc,
                    "the added token %s cannot have the id that it is given; added tokens follow "
                    "the vocabulary in order, and this one would be %d",
                    text, id);
    json_object_set_new(r->added_ids, text, json_integer(id));
    r->next_id = MAX(r->next_id, id + 1);
    bpe->size = MAX(bpe->size, id + 1);

    bool is_normalized = json_flag(entry, "normalized", !json_flag(entry, "special", false));
    struct added_token token = {text_of(arena_strdup(r->arena, text)), id,
                                json_flag(entry, "lstrip", false),
                                json_flag(entry, "rstrip", false)};
    if (!known)
        bpe->pieces[id] = token.text;
    PUSH(r->arena, bpe->contents.tokens, token);
    if (is_normalized && bpe->nfc) {
        struct rewrite rewrite = {.arena = r->arena, .source = token.text};

        unicode_nfc(&rewrite);
        token.text = rewrite_finish(&rewrite);
    }
    PUSH(r->arena, bpe->added[is_normalized].tokens, token);
    return 0;
}

static int read_added(struct reading *r, const json_t *listed, const json_t *extra)
{
    const json_t *lists[] = {listed, extra};
    int status = 0;

    r->added_ids = json_object();
    r->next_id = (int32_t)json_object_size(r->vocab);
    for (int i = 0; i < COUNT(lists); i++)
        for (size_t k = 0; status == 0 && k < json_array_size(lists[i]); k++)
            status = read_added_token(r, json_array_get(lists[i], k));
    json_decref(r->added_ids);
    added_index(&r->bpe->added[0]);
    added_index(&r->bpe->added[1]);
    added_index(&r->bpe->contents);
    r->bpe->is_added = NEW_ARRAY(r->arena, bool, r->bpe->size);
    EACH (token, r->bpe->contents.tokens)
        r->bpe->is_added[token.id] = true;
    return status;
}

static void add_steps_to_checksum(struct bpe *bpe)
{
    const int32_t settings[] = {bpe->unknown, bpe->fuses_unknown, bpe->nfc, !bpe->whole_words};

    bpe->checksum = XXH3_64bits_withSeed(settings, sizeof settings, bpe->checksum);
    EACH (split, bpe->splits) {
        struct document pattern = text_of(split.pattern ? split.pattern : "");
        uint64_t flags = 2U * split.drops_gaps + split.adds_space;

        bpe->checksum =
            XXH3_64bits_withSeed(pattern.text, (size_t)pattern.size, bpe->checksum + flags);
    }
}

int bpe_read(struct arena *arena, json_t *root, json_t *extra, struct loc loc, struct bpe *bpe,
             struct error *err)
{
    json_t *model = json_object_get(root, "model"), *added = json_object_get(root, "added_tokens");
    struct reading r = {arena, loc, bpe, err, .vocab = json_object_get(model, "vocab")};
    const char *type = json_member_text(model, "type");

    if (!json_is_object(model))
        return FAIL(err, loc, "this is no tokenizer: it has no \"model\"");
    if (!*type) /* older files leave it out */
        type = json_object_get(model, "merges") ? "BPE"
               : json_is_array(r.vocab)         ? "Unigram"
                                                : "WordPiece";
    if (!same_text(type, "BPE"))
        return unsupported(&r, "model", type, "byte-level BPE");
    TRY(check_keys(&r, root, "the tokenizer",
                   " version added_tokens normalizer pre_tokenizer post_processor decoder model "));
    TRY(check_keys(&r, model, "the model",
                   " type vocab merges unk_token fuse_unk ignore_merges dropout byte_fallback "
                   "continuing_subword_prefix end_of_word_suffix "));
    TRY(bpe_read_model(arena, model, (int64_t)(json_array_size(added) + json_array_size(extra)),
                       loc, bpe, err));
    TRY(read_steps(&r, json_object_get(root, "normalizer"), "normalizers", read_normalizer));
    TRY(read_steps(&r, json_object_get(root, "pre_tokenizer"), "pretokenizers",
                   read_pre_tokenizer));
    if (!r.has_byte_level)
        return unsupported(&r, "model", "BPE without a ByteLevel step", "byte-level BPE");
    TRY(read_steps(&r, json_object_get(root, "decoder"), "decoders", read_decoder));
    TRY(read_added(&r, added, extra));
    add_steps_to_checksum(bpe);
    return read_steps(&r, json_object_get(root, "post_processor"), "processors",
                      read_post_processor);
}
