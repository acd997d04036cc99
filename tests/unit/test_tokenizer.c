/* test_tokenizer.c: BPE and chat templates. In tests/cases/tokenizer, a byte's id is its value. */
#include <stdlib.h>

#include "base/file.h"
#include "corpus/row.h"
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

/* The tokens' texts, each followed by `mark`; those of answers, by "^". */
static char *spelled(struct fixture *f, const struct tokenizer *tokenizer, const int32_t *ids,
                     int64_t count, const char *mark)
{
    struct decoder decoder = {tokenizer};
    const char *text = "";

    for (int64_t i = 0; i < count; i++)
        text = arena_printf(&f->arena, "%s%s%s", text,
                            decoder_next(&f->arena, &decoder, ids[i] & ~ANSWER_BIT).text,
                            ids[i] & ANSWER_BIT ? "^" : mark);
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
        {"{'model': {'byte_fallback': true}}", "byte_fallback"},
        {"{'model': {'dropout': 0.1}}", "dropout"},
        {"{'model': {'end_of_word_suffix': '</w>'}}", "end_of_word_suffix"},
        {"{'model': {'novelty': 1}}", "novelty"},
        {"{'model': {'merges': ['a z']}}", "merge 1|a z"},
        {"{'model': {'vocab': {'new': 7}}}", "id 7"},
        {"{'model': {'vocab': {'new': 99999999999}}}", "\"new\""},
        {"{'truncation': {'max_length': 9}}", "truncation"},
        {"{'normalizer': {'type': 'NFKC'}}", "NFKC"},
        {"{'pre_tokenizer': {'type': 'Metaspace'}}", "Metaspace"},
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

static char *rendered(struct fixture *f, const char *source)
{
    json_t *variables = json_loads(
        requoted(f, "{'m': [{'r': 'u', 'c': ' a\\n'}, {'r': 'v', 'c': [1e-7, 2.0, null, {}]}]}"), 0,
        NULL);
    struct document text = text_of(source);
    const struct template *template;

    text.name = "t";

    bool failed = template_parse(&f->arena, text, &template, &f->err) != 0 ||
                  template_render(&f->arena, template, variables, &text, &f->err) != 0;
    json_decref(variables);
    return failed ? NULL : arena_strdup(&f->arena, text.text);
}

TEST(template_gives_jinjas_text)
{
    static const char *const cases[][2] = {
        {"a\r\n  {% if m %}\n b {# c #}\n  {{ 1 }} {%- endif -%}  d\n", "a\n b   1d"},
        {"{{ '<' + m[0].c | trim + \"\\u00e9\" '>' ~ -7 // 2 ~ -7 % 3 }}", "<a\u00e9>-42"},
        {"{% for x in m[::-1] %}{% set y = 1 %}{{ x.r ~ loop.index0 ~ loop.last }}{% endfor %}{{ y "
         "}}",
         "v0Falseu1True"},
        {"{% set n = namespace(k=0) %}{% for i in range(4) %}{% set n.k = n.k + i %}{% endfor %}"
         "{{ n.k }}",
         "6"},
        {"{% if x is defined %}1{% elif not m[5] and 'r' in m[-1] %}2{% else %}3{% endif %}", "2"},
        {"{{ 'a,b,'.split(',') | join('/') }}{{ 'xax'.lstrip('x') }}{{ 'h\u00e9j'[1:] }}",
         "a/b/ax\u00e9j"},
        {"{{ m | tojson }}",
         "[{\"r\": \"u\", \"c\": \" a\\n\"}, {\"r\": \"v\", \"c\": [1e-07, 2.0, "
         "null, {}]}]"},
        {"{{ {'a': [1]} | tojson(indent=1) }}", "{\n \"a\": [\n  1\n ]\n}"},
        {"{% for k, v in m[0].items() %}{{ k if v is string and v != 'u' }}{% endfor %}", "c"},
    };

    for (int i = 0; i < COUNT(cases); i++)
        assert_string_equal(MUST(rendered(f, cases[i][0])), cases[i][1]);
}

TEST(template_refuses_what_it_cannot_run)
{
    static const char *const cases[][2] = {
        {"\n{% macro a() %}{% endmacro %}", "t:2: |macro"},
        {"{% if m %}", "endif"},
        {"{% endfor %}", "endfor"},
        {"{{ 'open }}", "expected"},
        {"{{ 1 < 2 < 3 }}", "< 3"},
        {"\n\n{{ m | shuffle }}", "t:3: |shuffle"},
        {"{{ x.y }}", "undefined"},
        {"{{ 1 // 0 }}", "range"},
        {"{% set a = m[0] %}{% set a.r = 1 %}", "namespace"},
        {"{{ raise_exception('no ' + m[0].r) }}", "no u"},
        {"{% set n = namespace(a=1) %}{% for i in range(999) %}{% set n.a = [n.a] %}{% endfor %}",
         "nests"},
    };
    char deep[2000] = "{{ ";

    for (int i = 0; i < COUNT(cases); i++)
        assert_refused(f, !rendered(f, cases[i][0]), cases[i][1]);
    memset(deep + 3, '(', sizeof deep - 4);
    assert_refused(f, !rendered(f, deep), "nesting");
}

static char *row(struct fixture *f, const struct tokenizer *tokenizer, const char *line)
{
    struct recipe recipe = recipe_make(&f->arena, tokenizer, NULL, true);
    struct encoder encoder = {tokenizer};
    token_list ids = {0};
    struct row_outcome outcome;
    int status = row_encode(&f->arena, &recipe, &encoder, text_of(requoted(f, line)), &ids,
                            &outcome, &f->err);

    encoder_close(&encoder);
    return status ? NULL : spelled(f, tokenizer, ids.at, ids.count, "");
}

#define USER "{'role': 'user', 'content': 'q'}"
#define ANSWER(text) "{'role': 'assistant', 'content': '" text "'}"
#define ASKED "<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n"

TEST(chat_marks_answers_with_their_end_token)
{
    static const char *const cases[][2] = {
        {"{'text': 'ab'}", "ab<|endoftext|>"},
        {"{'prompt': 'a', 'completion': 'bx'}", "ab^x^<|endoftext|>^"},
        {"{'messages': [" USER ", " ANSWER("x") ", " USER ", " ANSWER("<|im_end|>y") "]}",
         ASKED "x^<|im_end|>^\n" ASKED "<|im_end|>^y^<|im_end|>^\n"},
        {"{'messages': [" USER ", " ANSWER("\\n") "]}", ASKED "\n^<|im_end|>^\n"},
        {"{'prompt': [" USER ", " ANSWER("x") ", " USER "], 'completion': [" ANSWER("y") "]}",
         ASKED "x<|im_end|>\n" ASKED "y^<|im_end|>^\n"},
        {"{'messages': [" USER ", {'role': 'assistant', 'content': 'x', 'weight': 0}]}", ""},
    };
    struct tokenizer *t = MUST(changed(f, "{}", "{}"));
    struct setting named = {.type = SETTING_TEXT, .text = "chatml", .folder = "."};
    int32_t *ids, stop;
    int64_t count;

    assert_refused(f, !row(f, t, cases[2][0]), "no chat template|data.template");
    assert_int_equal(chat_choose_template(&f->arena, &named, t, &f->err), 0);
    t = MUST(from_files(f, t->files)); /* as a checkpoint gives it back */
    for (int i = 0; i < COUNT(cases); i++)
        assert_string_equal(MUST(row(f, t, cases[i][0])), cases[i][1]);
    assert_int_equal(chat_encode_prompt(&f->arena, t, text_of("q"), &ids, &count, &stop, &f->err),
                     0);
    assert_string_equal(spelled(f, t, ids, count, ""), ASKED);
    assert_int_equal(stop, 276);
    assert_refused(f, !row(f, t, "{'messages': [{'role': 'gpt', 'content': ''}]}"), "role|gpt");
    assert_refused(f, !row(f, t, "{'messages': [{'role': 'user', 'content': []}]}"), "content");
    named.text = "llama3";
    assert_refused(f, chat_choose_template(&f->arena, &named, t, &f->err), "start_header_id");
    named.text = "vicuna";
    assert_refused(f, chat_choose_template(&f->arena, &named, t, &f->err), "vicuna|not known");
    named.text = "plain";
    assert_int_equal(chat_choose_template(&f->arena, &named, t, &f->err), 0);
    assert_string_equal(row(f, t, "{'messages': [" USER ", " ANSWER("x") "]}"),
                        "user:\nq\nassistant:\nx^<|endoftext|>^");
}

SUITE(tokenizer, CASE(tokenizer_steps_give_the_librarys_tokens),
      CASE(tokenizer_settings_that_would_be_ignored_are_refused),
      CASE(tokenizer_of_older_files_drops_unknown_bytes_and_adds_tokens),
      CASE(tokenizer_identity_follows_the_ids_and_exports_read_back),
      CASE(tokenizer_decodes_whole_characters_only), CASE(template_gives_jinjas_text),
      CASE(template_refuses_what_it_cannot_run), CASE(chat_marks_answers_with_their_end_token));
