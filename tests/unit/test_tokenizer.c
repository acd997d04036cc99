/* test_tokenizer.c: byte-level BPE. In tests/cases/tokenizer, a byte's id is its value. */
#include <stdlib.h>

#include "base/file.h"
#include "tokenizer/encoder.h"
#include "unit/unit.h"

#define SPLIT(pattern)                                                            \
    "{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'Split', " \
    "'behavior': 'Isolated', 'pattern': {'Regex': '" pattern "'}}, "              \
    "{'type': 'ByteLevel', 'add_prefix_space': false, 'use_regex': false}]}}"

/* JSON is written here with single quotes. */
static const char *requoted(struct fixture *f, const char *text)
{
    char *copy = arena_strdup(&f->arena, text);

    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    return copy;
}

static struct tokenizer *from_files(struct fixture *f, document_list files)
{
    struct tokenizer *tokenizer = NEW(&f->arena, struct tokenizer);

    return tokenizer_from_files(&f->arena, "folder", files, tokenizer, &f->err) ? NULL : tokenizer;
}

static void add_file(struct fixture *f, document_list *files, const char *name, const char *text)
{
    PUSH(&f->arena, *files, (struct document){name, text, (int64_t)strlen(text)});
}

/* The case's tokenizer, with members replaced; of its model, single ones. */
static struct tokenizer *changed(struct fixture *f, const char *changes, const char *config)
{
    const char *source = getenv("SOURCE") ? getenv("SOURCE") : ".";
    json_t *root = json_load_file(
        path_join(&f->arena, source, "tests/cases/tokenizer/tokenizer.json"), 0, NULL);
    json_t *over = json_loads(requoted(f, changes), 0, NULL);
    document_list files = {0};

    assert_true(root && over);
    json_object_update_recursive(json_object_get(root, "model"), json_object_get(over, "model"));
    json_object_del(over, "model");
    json_object_update(root, over);

    char *text = json_dumps(root, 0);
    add_file(f, &files, "tokenizer.json", arena_strdup(&f->arena, text));
    add_file(f, &files, "tokenizer_config.json", requoted(f, config));
    free(text);
    json_decref(root);
    json_decref(over);
    return from_files(f, files);
}

/* The tokens' texts, each followed by `mark`. */
static char *spelled(struct fixture *f, const struct tokenizer *tokenizer, const int32_t *ids,
                     int64_t count, const char *mark)
{
    struct decoder decoder = {tokenizer};
    const char *text = "";

    for (int64_t i = 0; i < count; i++)
        text = arena_printf(&f->arena, "%s%s%s", text,
                            decoder_next(&f->arena, &decoder, ids[i]).text, mark);
    return arena_printf(&f->arena, "%s%s", text, decoder_next(&f->arena, &decoder, NO_TOKEN).text);
}

static const char *tokens(struct fixture *f, const struct tokenizer *tokenizer, const char *text)
{
    int32_t *ids;
    int64_t count;

    assert_int_equal(tokenizer_encode(&f->arena, tokenizer, text_of(text), &ids, &count, &f->err),
                     0);
    return spelled(f, tokenizer, ids, count, "/");
}

TEST(tokenizer_steps_give_the_librarys_tokens)
{
    static const char *const cases[][3] = {
        {"{}", "abc aaaaa the's  12", "a/bc/ /aaaa/a/ the/'s/ / /12/"},
        {"{}", "'S\n\nx\n\n", "'/S/\n/\n/x/\n\n/"},
        {"{}", "ab<|im_end|><|im", "ab/<|im_end|>/</|/i/m/"},
        {"{}", "  \u180e", " / ///\u180e/"},
        {"{}", "\U00031350's", "///\U00031350/'s/"},
        {"{'model': {'ignore_merges': true}}", "abc.abcd", "abc/./a/bc/d/"},
        {"{'normalizer': {'type': 'NFC'}}", "e\u0301\uac00\u11a7", "\u00e9///\uac00///\u11a7/"},
        {"{'pre_tokenizer': {'type': 'ByteLevel'}}", "the<|im_end|> the", " the/<|im_end|>/ the/"},
        {"{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'Digits', "
         "'individual_digits': true}, {'type': 'ByteLevel', 'add_prefix_space': false}]}}",
         "a  12", "a/  /1/2/"},
        {SPLIT("\\\\p{N}{1,3}|[^\\\\s\\\\p{N}]+\\\\n*"), "1234.\n  ", "123/4/.\n/  /"},
        {SPLIT("x*"), "ab", "a/b/"},
        {"{'post_processor': {'type': 'TemplateProcessing', 'single': [{'SpecialToken': {'id': "
         "'b'}}, {'Sequence': {}}], 'special_tokens': {'b': {'ids': [275]}}}}",
         "x", "<|im_start|>/x/"},
        {"{'added_tokens': [{'id': 274, 'content': '<a>', 'lstrip': true}, {'id': 275, 'content': "
         "'<a>b', 'rstrip': true}]}",
         "x \n<a> <a>b\u00a0 y", "x/<a>/ /<a>b/y/"},
    };

    for (int i = 0; i < COUNT(cases); i++)
        assert_string_equal(tokens(f, MUST(changed(f, cases[i][0], "{}")), cases[i][1]),
                            cases[i][2]);
}

TEST(tokenizer_settings_that_would_be_ignored_are_refused)
{
    static const char *const cases[][2] = {
        {"{'model': {'type': 'Unigram'}}", "folder/tokenizer.json: |Unigram"},
        {"{'model': {'dropout': 0.1}}", "dropout"},
        {"{'model': {'end_of_word_suffix': '</w>'}}", "end_of_word_suffix"},
        {"{'model': {'novelty': 1}}", "novelty"},
        {"{'model': {'merges': ['a z']}}", "merge 1|a z"},
        {"{'model': {'vocab': {'new': 7}}}", "id 7"},
        {"{'model': {'vocab': {'new': 99999999999}}}", "\"new\""},
        {"{'normalizer': {'type': 'NFKC'}}", "NFKC"},
        {"{'pre_tokenizer': {'type': 'Whitespace'}}", "Whitespace"},
        {"{'pre_tokenizer': null}", "ByteLevel"},
        {"{'decoder': {'type': 'WordPiece'}}", "WordPiece"},
        {"{'post_processor': {'type': 'BertProcessing'}}", "BertProcessing"},
        {"{'added_tokens': [{'id': 274, 'content': 'q!', 'single_word': true}]}", "single_word"},
        {"{'added_tokens': [{'id': 300, 'content': 'q!'}]}", "q!|274"},
        {SPLIT("a|\\\\w+"), "\\w+"},
        {SPLIT("(a"), "malformed"},
    };
    struct tokenizer other;

    for (int i = 0; i < COUNT(cases); i++)
        assert_refused(f, !changed(f, cases[i][0], "{}"), cases[i][1]);
    assert_refused(f, !changed(f, "{}", "{'split_special_tokens': true}"), "split_special_tokens");
    assert_refused(f, !changed(f, "{}", "{\n'a': }"), "tokenizer_config.json:2: ");
    fixture_write(f, "tokenizer.model", "", 0);
    assert_refused(f, tokenizer_open(&f->arena, f->folder, NOWHERE, &other, &f->err),
                   "tokenizer.model|SentencePiece");
}

TEST(tokenizer_of_older_files_drops_unknown_bytes_and_adds_tokens)
{
    document_list files = {0};

    add_file(f, &files, "vocab.json", requoted(f, "{'a': 0, 'b': 1, 'ab': 2, '<|endoftext|>': 3}"));
    assert_refused(f, !from_files(f, files), "merges.txt");
    add_file(f, &files, "merges.txt", "#version: 0.2\r\na b\r\n");
    add_file(f, &files, "added_tokens.json", requoted(f, "{'<y>': 5, '<x>': 4}"));
    add_file(f, &files, "tokenizer_config.json", requoted(f, "{'add_bos_token': true}"));

    const struct tokenizer *t = MUST(from_files(f, files));
    assert_string_equal(tokens(f, t, "azb<x>"), "<|endoftext|>/ab/<x>/");
    assert_int_equal(tokenizer_size(t), 6);
    assert_int_equal(tokenizer_end(t), 3);
    files.at[1] = (struct document){"merges.txt", "a b\nab\n", 7};
    assert_refused(f, !from_files(f, files), "merges.txt:2: ");
}

static const char *identity(struct fixture *f, const char *changes, const char *config)
{
    return tokenizer_identity(&f->arena, MUST(changed(f, changes, config)));
}

TEST(tokenizer_identity_follows_the_ids_and_exports_read_back)
{
    const char *plain = identity(f, "{}", "{}");
    struct tokenizer bytes = {TOKENIZER_BYTES}, chars;

    assert_string_equal(plain, "#6c3d1b3c35182033"); /* checkpoints hold it */
    assert_string_equal(identity(f, "{'decoder': null}", "{'model_max_length': 5}"), plain);
    assert_string_not_equal(identity(f, "{'model': {'merges': ['a b']}}", "{}"), plain);
    assert_string_not_equal(identity(f, "{'normalizer': {'type': 'NFC'}}", "{}"), plain);
    assert_string_not_equal(identity(f, "{}", "{'eos_token': '<|im_end|>'}"), plain);
    assert_int_equal(MUST(from_files(f, tokenizer_export(&f->arena, &bytes)))->kind, bytes.kind);
    assert_int_equal(tokenizer_restore(&f->arena, "chars", (struct document){"", "\t\n\"\u00e9", 5},
                                       &chars, &f->err),
                     0);

    const struct tokenizer *again = MUST(from_files(f, tokenizer_export(&f->arena, &chars)));
    assert_int_equal(tokenizer_size(again), 4);
    assert_memory_equal(again->alphabet.at, chars.alphabet.at, 4 * sizeof(int32_t));
}

TEST(tokenizer_decodes_whole_characters_only)
{
    const int32_t ids[] = {0xE2, 0x82, 0xAC, 0xE2, 'a', 0xFF, 999, 0xF0, 0x9F};

    assert_string_equal(spelled(f, &(struct tokenizer){TOKENIZER_BYTES}, ids, COUNT(ids), "/"),
                        "//\u20ac//\ufffda/\ufffd////\ufffd");
}

/* The text, with "/" where each token ends. */
static const char *placed(struct fixture *f, const struct tokenizer *tokenizer, const char *text)
{
    struct encoder encoder = {tokenizer};
    token_list ids = {0}, ends = {0};
    const char *marked = "";
    int done = 0;

    assert_int_equal(encoder_add_placed(&f->arena, &encoder, text_of(text), &ids, &ends, &f->err),
                     0);
    encoder_close(&encoder);
    assert_int_equal(ends.count, ids.count);
    EACH (end, ends) {
        assert_in_range(end, done, strlen(text));
        marked = arena_printf(&f->arena, "%s%.*s/", marked, end - done, text + done);
        done = end;
    }
    return marked;
}

TEST(tokenizer_places_tokens_in_the_text_as_given)
{
    static const char *const cases[][3] = {
        {"{}", "abc abc abc<|im_end|>", "a/bc/ /a/bc/ /a/bc/<|im_end|>/"},
        {"{'normalizer': {'type': 'NFC'}}", "ab e\u0301 the<|im_end|>\u212b.",
         "ab/ /e\u0301/ the/<|im_end|>/\xe2/\x84\xab/./"},
        {"{'pre_tokenizer': {'type': 'ByteLevel'}}", "the<|im_end|>x", "the/<|im_end|>//x/"},
        {"{'added_tokens': [{'id': 274, 'content': '<a>', 'lstrip': true}, {'id': 275, 'content': "
         "'<a>b', 'rstrip': true}]}",
         "x \n<a> <a>b\u00a0 y", "x/ \n<a>/ /<a>b\u00a0 /y/"},
    };

    for (int i = 0; i < COUNT(cases); i++)
        assert_string_equal(placed(f, MUST(changed(f, cases[i][0], "{}")), cases[i][1]),
                            cases[i][2]);
    assert_string_equal(placed(f, &(struct tokenizer){TOKENIZER_BYTES}, "ab"), "a/b/");
    assert_string_equal(placed(f, &(struct tokenizer){TOKENIZER_CHARS}, "\u00e9b"), "\u00e9/b/");
}

SUITE(tokenizer, CASE(tokenizer_steps_give_the_librarys_tokens),
      CASE(tokenizer_settings_that_would_be_ignored_are_refused),
      CASE(tokenizer_of_older_files_drops_unknown_bytes_and_adds_tokens),
      CASE(tokenizer_identity_follows_the_ids_and_exports_read_back),
      CASE(tokenizer_decodes_whole_characters_only),
      CASE(tokenizer_places_tokens_in_the_text_as_given));
