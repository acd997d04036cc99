/* test_tokenizer.c: BPE. In tests/cases/tokenizer, a byte's id is its value. */
#include <stdlib.h>

#include "os/file.h"
#include "tokenizer/encoder.h"
#include "tokenizer/tokenizer_files.h"
#include "unit/unit.h"

#define SPLIT(pattern)                                                            \
    "{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'Split', " \
    "'behavior': 'Isolated', 'pattern': {'Regex': '" pattern "'}}, "              \
    "{'type': 'ByteLevel', 'add_prefix_space': false, 'use_regex': false}]}}"

#define METASPACE(more) \
    "{'pre_tokenizer': {'type': 'Metaspace', 'replacement': '\u2581', " more "}}"
#define PREPEND                                                                                    \
    "{'pre_tokenizer': null, 'normalizer': {'type': 'Sequence', 'normalizers': [{'type': "         \
    "'Prepend', 'prepend': '\u2581'}, {'type': 'Replace', 'pattern': {'String': ' '}, 'content': " \
    "'\u2581'}]}}"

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
    PUSH(&f->arena, *files,
         (struct document){.name = name, .text = text, .size = (int64_t)strlen(text)});
}

/* The case's tokenizer, with members replaced; of its model, single ones. */
static struct tokenizer *changed_case(struct fixture *f, const char *name, const char *changes,
                                      const char *config)
{
    const char *source = getenv("SOURCE") ? getenv("SOURCE") : ".";
    json_t *root = json_load_file(
        arena_printf(&f->arena, "%s/tests/cases/%s/tokenizer.json", source, name), 0, NULL);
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

static struct tokenizer *changed(struct fixture *f, const char *changes, const char *config)
{
    return changed_case(f, "tokenizer", changes, config);
}

/* With byte fallback, and Metaspace for the first piece. */
static struct tokenizer *pieces(struct fixture *f, const char *changes)
{
    return MUST(changed_case(f, "pieces", changes, "{}"));
}

/* The tokens' texts, each followed by `mark`. */
static char *spelled(struct fixture *f, const struct tokenizer *tokenizer, const int32_t *ids,
                     int64_t count, const char *mark)
{
    struct decoder decoder = {.tokenizer = tokenizer};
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
        {"{'truncation': {'max_length': 1}, 'padding': {'strategy': {'Fixed': 9}}}", "xy", "x/y/"},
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
        {SPLIT("a{1001}"), "1000 repeats"},
        {METASPACE("'prepend_scheme': 'last'"), "prepend_scheme|last"},
        {"{'normalizer': {'type': 'Replace', 'pattern': {'Regex': ' +'}}}", "Replace|Regex"},
        {"{'normalizer': {'type': 'Prepend', 'prepend': 'ab'}}", "Prepend|one character"},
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
    files.at[1] = (struct document){.name = "merges.txt", .text = "a b\nab\n", .size = 7};
    assert_refused(f, !from_files(f, files), "merges.txt:2: ");
}

static const char *identity(struct fixture *f, const char *changes, const char *config)
{
    return tokenizer_identity(&f->arena, MUST(changed(f, changes, config)));
}

TEST(tokenizer_identity_follows_the_ids_and_exports_read_back)
{
    const char *plain = identity(f, "{}", "{}");
    struct tokenizer bytes = {.kind = TOKENIZER_BYTES}, chars;

    assert_string_equal(plain, "#6c3d1b3c35182033"); /* checkpoints hold it */
    assert_string_equal(identity(f, "{'decoder': null}", "{'model_max_length': 5}"), plain);
    assert_string_not_equal(identity(f, "{'model': {'merges': ['a b']}}", "{}"), plain);
    assert_string_not_equal(identity(f, "{'normalizer': {'type': 'NFC'}}", "{}"), plain);
    assert_string_not_equal(identity(f, "{}", "{'eos_token': '<|im_end|>'}"), plain);
    assert_int_equal(MUST(from_files(f, tokenizer_export(&f->arena, &bytes)))->kind, bytes.kind);
    assert_int_equal(
        tokenizer_restore(&f->arena, "chars",
                          (struct document){.name = "", .text = "\t\n\"\u00e9", .size = 5}, &chars,
                          &f->err),
        0);

    const struct tokenizer *again = MUST(from_files(f, tokenizer_export(&f->arena, &chars)));
    assert_int_equal(tokenizer_size(again), 4);
    assert_memory_equal(again->alphabet.at, chars.alphabet.at, 4 * sizeof(int32_t));
}

TEST(tokenizer_decodes_whole_characters_only)
{
    const int32_t ids[] = {0xE2, 0x82, 0xAC, 0xE2, 'a', 0xFF, 999, 0xF0, 0x9F};

    assert_string_equal(
        spelled(f, &(struct tokenizer){.kind = TOKENIZER_BYTES}, ids, COUNT(ids), "/"),
        "//\u20ac//\ufffda/\ufffd////\ufffd");
}

/* The text, with "/" where each token ends. */
static const char *placed(struct fixture *f, const struct tokenizer *tokenizer, const char *text)
{
    struct encoder encoder = {.tokenizer = tokenizer};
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
    assert_string_equal(placed(f, &(struct tokenizer){.kind = TOKENIZER_BYTES}, "ab"), "a/b/");
    assert_string_equal(placed(f, &(struct tokenizer){.kind = TOKENIZER_CHARS}, "\u00e9b"),
                        "\u00e9/b/");
}

TEST(tokenizer_over_characters_marks_spaces_and_falls_back_to_bytes)
{
    static const char *const cases[][4] = {
        /* The changes, a text, its tokens, and their places. */
        {"{}", "the the</s>the", "<s>/ the/ the/</s>/t/he/", "the/ the/</s>/t/he/"},
        {"{}", " the\u00e9", "<s>/ the//\u00e9/", " the/\xc3/\xa9/"},
        {METASPACE("'prepend_scheme': 'always'"), "</s>the", "<s>/</s>/ the/", "</s>/the/"},
        {METASPACE("'add_prefix_space': false"), "the the", "<s>/t/he/ the/", "t/he/ the/"},
        {PREPEND, " the</s>the", "<s>/ / the/</s>/ the/", "/ the/</s>/the/"},
        {"{'model': {'byte_fallback': false}}", "the\u00e9\u00e9 the", "<s>/ the/<unk>/ the/",
         "the/\u00e9\u00e9/ the/"},
        {"{'model': {'byte_fallback': false, 'fuse_unk': false}}", "the\u00e9\u00e9",
         "<s>/ the/<unk>/<unk>/", "the/\u00e9/\u00e9/"},
    };
    int32_t *ids;
    int64_t count;

    for (int i = 0; i < COUNT(cases); i++) {
        const struct tokenizer *t = pieces(f, cases[i][0]);

        assert_string_equal(tokens(f, t, cases[i][1]), cases[i][2]);
        assert_string_equal(placed(f, t, cases[i][1]), cases[i][3]);
    }

    const struct tokenizer *t = pieces(f, "{'model': {'byte_fallback': false, 'unk_token': null}}");
    assert_refused(f, tokenizer_encode(&f->arena, t, text_of("\u00e9"), &ids, &count, &f->err),
                   "U+00E9|unk_token");
}

TEST(tokenizer_strips_one_space_from_the_start_of_a_decoded_text)
{
    struct decoder decoder = {.tokenizer = pieces(f, "{}"), .is_at_start = true};
    int32_t *ids;
    int64_t count;

    assert_int_equal(
        tokenizer_encode(&f->arena, decoder.tokenizer, text_of("the"), &ids, &count, &f->err), 0);
    assert_string_equal(decoder_next(&f->arena, &decoder, ids[1]).text, "the");
    assert_string_equal(decoder_next(&f->arena, &decoder, ids[1]).text, " the");
    decoder = (struct decoder){.tokenizer = pieces(f, "{'decoder': {'type': 'Fuse'}}"),
                               .is_at_start = true};
    assert_string_equal(decoder_next(&f->arena, &decoder, ids[1]).text, " the");
}

/* Near each space, the parts agree with the whole, as the merge across it is never reached. */
TEST(tokenizer_cuts_no_text_where_a_merge_could_cross)
{
    const struct tokenizer *t =
        pieces(f, "{'model': {'vocab': {'a\u2581': 561}, 'merges': ['\u2581 a', 'a \u2581']}}");
    struct encoder encoder = {.tokenizer = t};
    byte_list text = {0};

    for (int i = 0; i < 400; i++)
        bytes_add(&f->arena, &text, i == 300 ? " b" : " a", 2);
    assert_int_equal(encoder_find_cut(&encoder, text_part(text_of_bytes(text), 0, 600), 100), -1);
    assert_int_equal(encoder_find_cut(&encoder, text_of_bytes(text), 590), 602);
    encoder_close(&encoder);
}

TEST(tokenizer_refuses_a_pattern_that_takes_more_than_linear_time)
{
    static const char *const patterns[] = {SPLIT("(?:a|a){1,40}[bc]"), SPLIT("a*[bc]|a"),
                                           SPLIT("a+[bc]"), SPLIT("(?=a*[bc]).")};
    struct document text = {
        .name = "t", .text = memset(arena_alloc(&f->arena, 20000, 1), 'a', 20000), .size = 20000};
    int32_t *ids;
    int64_t count;

    for (int i = 0; i < COUNT(patterns); i++) {
        const struct tokenizer *t = MUST(changed(f, patterns[i], "{}"));

        assert_refused(f, tokenizer_encode(&f->arena, t, text, &ids, &count, &f->err),
                       "split pattern|steps");
    }

    const struct tokenizer *linear = MUST(changed(f, SPLIT("x|a*[bc]|a+"), "{}"));
    assert_int_equal(tokenizer_encode(&f->arena, linear, text, &ids, &count, &f->err), 0);
    assert_int_equal(count, 5000);
}

TEST(tokenizer_takes_the_longest_added_token)
{
    const struct tokenizer *t =
        MUST(changed(f, "{}", "{'extra_special_tokens': ['<x', '<xyz>', '<xy', '<xb>', '<w>']}"));

    assert_string_equal(tokens(f, t, "<xyz><xyz<xc<xb><w"), "<xyz>/<xy/z/<x/c/<xb>/</w/");
    assert_int_equal(tokenizer_added_id(t, text_of("<xy")), 279);
    assert_int_equal(tokenizer_added_id(t, text_of("<xyz")), NO_TOKEN);
    assert_true(tokenizer_is_added(t, 279) && !tokenizer_is_added(t, 'x'));
}

static struct tokenizer *with_map(struct fixture *f, const char *config, const char *map)
{
    document_list files = MUST(changed(f, "{}", config))->files;

    add_file(f, &files, "special_tokens_map.json", requoted(f, map));
    return MUST(from_files(f, files));
}

static const char *names(struct fixture *f, const struct tokenizer *tokenizer)
{
    const char *all = "";

    EACH (token, tokenizer->bpe->named)
        all = arena_printf(&f->arena, "%s%s=%s ", all, token.name, token.text);
    return all;
}

TEST(tokenizer_names_tokens_as_transformers_does)
{
    static const char *const cases[][3] = {
        {"{'eos_token': '<c>'}", "{'eos_token': {'content': '<m>'}}", "eos_token=<m> "},
        {"{'eos_token': '<c>', 'added_tokens_decoder': {}}", "{'eos_token': '<m>'}",
         "eos_token=<c> "},
        {"{'added_tokens_decoder': {}}", "{'bos_token': '<b>', 'eos_token': '<m>'}",
         "eos_token=<m> "},
        {"{'eos_token': '<c>', 'add_bos_token': true, 'image_token': '<i>', "
         "'extra_special_tokens': {'audio_token': '<a>'}}",
         "{}", "eos_token=<c> image_token=<i> audio_token=<a> "},
    };

    for (int i = 0; i < COUNT(cases); i++)
        assert_string_equal(names(f, with_map(f, cases[i][0], cases[i][1])), cases[i][2]);
}

TEST(tokenizer_of_an_old_run_keeps_its_end_token)
{
    struct tokenizer *t =
        with_map(f, "{'eos_token': '<|endoftext|>'}", "{'eos_token': '<|im_end|>'}");

    tokenizer_keep_identity(&f->arena, t, "#0");
    assert_int_equal(tokenizer_end(t), 276);
    tokenizer_keep_identity(&f->arena, t, "#6c3d1b3c35182033");
    assert_int_equal(tokenizer_end(t), 274);
    assert_int_equal(tokenizer_end(MUST(from_files(f, tokenizer_export(&f->arena, t)))), 274);
}

TEST(tokenizer_of_older_files_is_the_same_when_read_back_with_added_tokens)
{
    struct document token = text_of("<new>");
    document_list files = {0};

    add_file(f, &files, "vocab.json", requoted(f, "{'a': 0}"));
    add_file(f, &files, "merges.txt", "");
    add_file(f, &files, "added_tokens.json", requoted(f, "{'<x>': 1}"));
    add_file(f, &files, "tokenizer_config.json",
             requoted(f, "{'tokenizer_class': 'Qwen2Tokenizer', 'eos_token': '<end>'}"));

    struct tokenizer *t = MUST(from_files(f, files));
    assert_int_equal(
        tokenizer_add_tokens(&f->arena, t, (document_list){.at = &token, .count = 1}, &f->err), 0);
    assert_int_equal(tokenizer_added_id(t, token), 3);
    assert_string_equal(tokenizer_identity(&f->arena, MUST(from_files(f, t->files))),
                        tokenizer_identity(&f->arena, t));
}

static void write_file(struct fixture *f, const char *name, const char *text)
{
    fixture_write(f, name, requoted(f, text), (int64_t)strlen(text));
}

TEST(tokenizer_carries_the_templates_that_lie_beside_it)
{
    struct document json = MUST(changed(f, "{}", "{}"))->files.at[0];
    struct tokenizer opened;

    fixture_write(f, json.name, json.text, json.size);
    write_file(f, "chat_template.json", "{'chat_template': 'plain'}");
    assert_int_equal(
        folder_create(path_join(&f->arena, f->folder, "additional_chat_templates"), &f->err), 0);
    write_file(f, "additional_chat_templates/tool_use.jinja", "tools");
    assert_int_equal(tokenizer_open(&f->arena, f->folder, NOWHERE, &opened, &f->err), 0);

    const struct tokenizer *both[] = {&opened, MUST(from_files(f, opened.files))};
    for (int i = 0; i < COUNT(both); i++) {
        assert_string_equal(both[i]->bpe->chat_template.text, "plain");
        assert_string_equal(both[i]->bpe->tool_template.text, "tools");
    }
    tokenizer_set_template(&f->arena, &opened, text_of("new"));
    assert_null(opened.bpe->tool_template.text);
}

SUITE(tokenizer, CASE(tokenizer_steps_give_the_librarys_tokens),
      CASE(tokenizer_settings_that_would_be_ignored_are_refused),
      CASE(tokenizer_of_older_files_drops_unknown_bytes_and_adds_tokens),
      CASE(tokenizer_identity_follows_the_ids_and_exports_read_back),
      CASE(tokenizer_decodes_whole_characters_only),
      CASE(tokenizer_places_tokens_in_the_text_as_given),
      CASE(tokenizer_over_characters_marks_spaces_and_falls_back_to_bytes),
      CASE(tokenizer_strips_one_space_from_the_start_of_a_decoded_text),
      CASE(tokenizer_cuts_no_text_where_a_merge_could_cross),
      CASE(tokenizer_refuses_a_pattern_that_takes_more_than_linear_time),
      CASE(tokenizer_takes_the_longest_added_token),
      CASE(tokenizer_names_tokens_as_transformers_does),
      CASE(tokenizer_of_an_old_run_keeps_its_end_token),
      CASE(tokenizer_of_older_files_is_the_same_when_read_back_with_added_tokens),
      CASE(tokenizer_carries_the_templates_that_lie_beside_it));
