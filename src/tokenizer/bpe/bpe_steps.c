/* bpe_steps.c: reads the steps that tokenizer.json puts around its model, and refuses the rest. */
#include "tokenizer/bpe/bpe_steps.h"

#include "base/text.h"
#include "text/unicode.h"
#include "tokenizer/bpe/pattern.h"

enum { MOST_SURROUNDING = 64 }; /* tokens that the post-processor adds */

typedef int step_reader(struct bpe_reading *r, json_t *step, const char *type);

int bpe_check_keys(struct bpe_reading *r, json_t *object, const char *what, const char *known)
{
    const char *key;
    json_t *value;

    json_object_foreach (object, key, value)
        if (!json_is_null(value) && !strstr(known, arena_printf(r->arena, " %s ", key)))
            return FAIL(r->err, r->loc, "%s sets \"%s\", which is not supported; make it null",
                        what, key);
    return 0;
}

int bpe_unsupported(struct bpe_reading *r, const char *part, const char *type, const char *known)
{
    return FAIL(r->err, r->loc,
                "the %s \"%s\" is not supported, only %s; make token files with another tool", part,
                type, known);
}

/* A step may be null, or a Sequence with more steps under `list_key`. */
static int read_steps(struct bpe_reading *r, json_t *step, const char *list_key, step_reader *read)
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

static int read_character(struct bpe_reading *r, const json_t *value, const char *what,
                          struct document *character)
{
    struct document text = json_bytes(value);
    int64_t length = 0;

    if (text.size == 0 || utf8_next(text, &length) <= 0 || length < text.size)
        return FAIL(r->err, r->loc, "%s must be a string of one character", what);
    *character = text_of(arena_strdup(r->arena, text.text));
    return 0;
}

static int read_replace(struct bpe_reading *r, json_t *step, struct normalizer *replace)
{
    const json_t *pattern = json_object_get(step, "pattern");

    replace->kind = NORMALIZE_REPLACE;
    TRY(bpe_check_keys(r, step, "Replace", " type pattern content "));
    if (json_object_get(pattern, "Regex"))
        return bpe_unsupported(r, "Replace pattern", "Regex", "String");
    TRY(read_character(r, json_object_get(pattern, "String"), "Replace's pattern", &replace->from));
    return read_character(r, json_object_get(step, "content"), "Replace's content", &replace->to);
}

static int read_normalizer(struct bpe_reading *r, json_t *step, const char *type)
{
    struct normalizer normalizer = {.kind = NORMALIZE_NFC};

    if (r->bpe->normalizers.count == MOST_STEPS)
        return FAIL(r->err, r->loc, "the normalizer has over %d steps", MOST_STEPS);
    if (same_text(type, "NFC")) {
        TRY(bpe_check_keys(r, step, type, " type "));
    } else if (same_text(type, "Prepend")) {
        normalizer.kind = NORMALIZE_PREPEND;
        TRY(bpe_check_keys(r, step, type, " type prepend "));
        TRY(read_character(r, json_object_get(step, "prepend"), "Prepend's text", &normalizer.to));
    } else if (same_text(type, "Replace")) {
        TRY(read_replace(r, step, &normalizer));
        if (same_text(normalizer.from.text, " "))
            r->space_marker = normalizer.to;
    } else {
        return bpe_unsupported(r, "normalizer", type, "NFC, Prepend and Replace");
    }
    PUSH(r->arena, r->bpe->normalizers, normalizer);
    return 0;
}

static int read_split(struct bpe_reading *r, json_t *step, struct split *split)
{
    const char *behavior = json_member_text(step, "behavior");
    const json_t *pattern = json_object_get(step, "pattern");
    const json_t *regex = json_object_get(pattern, "Regex");
    bool inverts = json_flag(step, "invert", false);

    TRY(bpe_check_keys(r, step, "Split", " type pattern behavior invert "));
    if (same_text(behavior, "Removed") && inverts)
        split->cut = CUT_OUT_MATCHES;
    else if (same_text(behavior, "MergedWithPrevious") && !inverts)
        split->cut = CUT_AFTER;
    else if (same_text(behavior, "MergedWithNext") && !inverts)
        split->cut = CUT_BEFORE;
    else if (!same_text(behavior, "Isolated"))
        return bpe_unsupported(r, "Split behavior", behavior,
                               "Isolated, Removed with invert, and MergedWithPrevious and "
                               "MergedWithNext without");
    if (json_is_string(regex))
        return pattern_translate(r->arena, json_string_value(regex), r->loc, &split->pattern,
                                 r->err);
    split->literal = json_bytes(json_object_get(pattern, "String"));
    if (split->literal.size == 0 || split->literal.size > MOST_PATTERN_BYTES)
        return FAIL(r->err, r->loc, "Split needs a Regex or a String of 1 to %d bytes",
                    MOST_PATTERN_BYTES);
    split->literal.text = arena_copy(r->arena, split->literal.text, split->literal.size, 1);
    return 0;
}

/* Older files say add_prefix_space, and not prepend_scheme. */
static int read_metaspace(struct bpe_reading *r, json_t *step, struct split *split)
{
    const char *scheme = json_member_text(step, "prepend_scheme");

    TRY(bpe_check_keys(r, step, "Metaspace",
                       " type replacement str_rep prepend_scheme add_prefix_space split "));
    TRY(read_character(r, json_object_get(step, "replacement"), "Metaspace's replacement",
                       &split->marker));
    if (same_text(scheme, "never") || !json_flag(step, "add_prefix_space", true))
        split->prefix = PREFIX_NEVER;
    else if (same_text(scheme, "always") || !*scheme)
        split->prefix = PREFIX_ALWAYS;
    else if (same_text(scheme, "first"))
        split->prefix = PREFIX_FIRST;
    else
        return bpe_unsupported(r, "prepend_scheme", scheme, "always, first and never");
    if (json_flag(step, "split", true)) {
        split->literal = split->marker;
        split->cut = CUT_BEFORE;
    }
    r->space_marker = split->marker;
    return 0;
}

static int check_byte_level(struct bpe_reading *r, json_t *step)
{
    return bpe_check_keys(r, step, "ByteLevel", " type add_prefix_space trim_offsets use_regex ");
}

static int read_pre_tokenizer(struct bpe_reading *r, json_t *step, const char *type)
{
    struct split split = {0};

    if (r->bpe->is_byte_level || r->bpe->splits.count == MOST_STEPS)
        return FAIL(r->err, r->loc,
                    "the pre-tokenizer \"%s\" is one too many; ByteLevel must be the last, of at "
                    "most %d",
                    type, MOST_STEPS);
    if (same_text(type, "Split")) {
        TRY(read_split(r, step, &split));
    } else if (same_text(type, "Digits")) {
        TRY(bpe_check_keys(r, step, type, " type individual_digits "));
        split.pattern =
            json_flag(step, "individual_digits", false) ? DIGIT_PATTERN : DIGIT_PATTERN "+";
    } else if (same_text(type, "Metaspace")) {
        TRY(read_metaspace(r, step, &split));
    } else if (same_text(type, "ByteLevel")) {
        TRY(check_byte_level(r, step));
        r->bpe->is_byte_level = true;
        split.prefix = json_flag(step, "add_prefix_space", true) ? PREFIX_ALWAYS : PREFIX_NEVER;
        if (json_flag(step, "use_regex", true))
            TRY(pattern_translate(r->arena, GPT2_PATTERN, r->loc, &split.pattern, r->err));
        else if (split.prefix == PREFIX_NEVER)
            return 0;
    } else {
        return bpe_unsupported(r, "pre-tokenizer", type, "ByteLevel, Metaspace, Split and Digits");
    }
    PUSH(r->arena, r->bpe->splits, split);
    return 0;
}

static int read_strip(struct bpe_reading *r, json_t *step)
{
    double start = json_number_value(json_object_get(step, "start"));

    if (!same_text(json_member_text(step, "content"), " ") || start > 1 ||
        json_number_value(json_object_get(step, "stop")) != 0)
        return FAIL(r->err, r->loc, "the decoder's Strip may only take one space from the start");
    r->bpe->strips_first_space |= start == 1;
    return 0;
}

/* Bytes always become text, and tokens are always joined. The steps only add how spaces return. */
static int read_decoder(struct bpe_reading *r, json_t *step, const char *type)
{
    struct normalizer replace = {0};
    struct split metaspace = {0};

    if (r->bpe->is_byte_level)
        return same_text(type, "ByteLevel") ? check_byte_level(r, step)
                                            : bpe_unsupported(r, "decoder", type, "ByteLevel");
    if (same_text(type, "ByteFallback") || same_text(type, "Fuse"))
        return 0;
    if (same_text(type, "Strip"))
        return read_strip(r, step);
    if (same_text(type, "Metaspace")) {
        TRY(read_metaspace(r, step, &metaspace));
        r->bpe->strips_first_space |= metaspace.prefix != PREFIX_NEVER;
        return 0;
    }
    if (!same_text(type, "Replace"))
        return FAIL(r->err, r->loc,
                    "the decoder \"%s\" is not supported without a ByteLevel pre-tokenizer, only "
                    "Replace, ByteFallback, Fuse, Strip and Metaspace",
                    type);
    TRY(read_replace(r, step, &replace));
    r->space_marker = replace.from;
    return same_text(replace.to.text, " ")
               ? 0
               : FAIL(r->err, r->loc, "the decoder's Replace may only give a space");
}

int bpe_read_steps(struct bpe_reading *r, json_t *root)
{
    TRY(read_steps(r, json_object_get(root, "normalizer"), "normalizers", read_normalizer));
    TRY(read_steps(r, json_object_get(root, "pre_tokenizer"), "pretokenizers", read_pre_tokenizer));
    return read_steps(r, json_object_get(root, "decoder"), "decoders", read_decoder);
}

static int add_special(struct bpe_reading *r, const json_t *id, token_list *list)
{
    json_int_t value = json_integer_value(id);

    if (!json_is_integer(id) || value < 0 || value >= r->bpe->size)
        return FAIL(r->err, r->loc, "the post-processor adds a token that the vocabulary lacks");
    if (r->bpe->before.count + r->bpe->after.count == MOST_SURROUNDING)
        return FAIL(r->err, r->loc, "the post-processor adds over %d tokens", MOST_SURROUNDING);
    PUSH(r->arena, *list, (int32_t)value);
    return 0;
}

static int read_template(struct bpe_reading *r, const json_t *step)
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

static int read_post_processor(struct bpe_reading *r, json_t *step, const char *type)
{
    if (same_text(type, "ByteLevel")) /* it only moves offsets */
        return 0;
    if (r->bpe->before.count + r->bpe->after.count > 0)
        return FAIL(r->err, r->loc, "two post-processors add tokens; only one is supported");
    if (same_text(type, "TemplateProcessing"))
        return read_template(r, step);
    if (!same_text(type, "RobertaProcessing"))
        return bpe_unsupported(r, "post-processor", type,
                               "ByteLevel, TemplateProcessing and RobertaProcessing");
    TRY(add_special(r, json_array_get(json_object_get(step, "cls"), 1), &r->bpe->before));
    return add_special(r, json_array_get(json_object_get(step, "sep"), 1), &r->bpe->after);
}

int bpe_read_post_processors(struct bpe_reading *r, json_t *root)
{
    return read_steps(r, json_object_get(root, "post_processor"), "processors",
                      read_post_processor);
}
