/* dataset_tokenizer.c: chooses the tokenizer, and checks it against the loaded weights'. */
#include "data/dataset_steps.h"
#include "os/file.h"
#include "sources/token_record.h"
#include "text/unicode.h"
#include "tokenizer/tokenizer_files.h"

static const struct data_file *first_text(file_list files, bool wanted)
{
    EACH (file, files)
        if (format_is_text(file->format) == wanted)
            return file;
    return NULL;
}

/* The first file that needs a tokenizer, or NULL. Of rows only the first file is looked into: after
 * input_ids, a row of text is refused when it is read. */
static const struct data_file *first_to_tokenize(struct arena *arena, const struct config *config,
                                                 file_list files)
{
    const struct data_file *first = first_text(files, true);
    const struct data_file *plain = first_with_format(files, FORMAT_TEXT, true);
    column_list columns = {0};

    if (plain || !first || config->data.field)
        return plain ? plain : first;
    if (config->data.columns) /* a fault is told when the data is read */
        columns_read(arena, config->data.columns, &columns, &(struct error){0});
    return corpus_first_shape(first->path, first->format, columns) == SHAPE_IDS ? NULL : first;
}

static int mark_characters(void *occurs, struct passage passage, struct error *err)
{
    (void)err;
    for (int i = 0; i < passage.count; i++)
        ((bool *)occurs)[passage.ids[i] & ~ANSWER_BIT] = true;
    return 0;
}

static int learn_alphabet(struct arena *arena, const struct config *config, file_list files,
                          struct data_progress *progress, struct tokenizer *tokenizer,
                          struct error *err)
{
    const struct tokenizer code_points = {.kind = TOKENIZER_CHARS};
    struct data_progress unseen = {.must_stop = progress->must_stop};
    struct corpus corpus;
    struct row_counts counts;
    int status = 0;

    if (files.count == 0 || first_text(files, false))
        return FAIL(err, config_loc(config, "data.tokenizer"),
                    "the chars tokenizer takes its alphabet from the data, which must all be text");
    TRY(dataset_open_corpus(arena, config, files, &code_points, &unseen, &corpus, err));
    if (corpus.recipe.pair_length) /* one that is too long is skipped only once it is encoded */
        corpus.recipe.pair_length = INT32_MAX;

    bool *occurs = NEW_ARRAY(&corpus.arena, bool, CODE_POINTS);
    EACH (file, files)
        if (status == 0)
            status = corpus_read(&corpus, file->path, file->named_at, file->format,
                                 (struct passage_sink){.take = mark_characters, .owner = occurs},
                                 &counts, err);
    *tokenizer = tokenizer_of_characters(arena, occurs);
    corpus_close(&corpus);
    return status;
}

/* Chars come without their alphabet. */
static int open_named(struct arena *arena, const struct setting *named, struct tokenizer *tokenizer,
                      struct error *err)
{
    const char *path;
    int choice;

    TRY(setting_path(arena, named, &path, err));
    if (setting_choice(named, "bytes chars", &choice, err) == 0) {
        *tokenizer = (struct tokenizer){.kind = choice == 0 ? TOKENIZER_BYTES : TOKENIZER_CHARS};
        return 0;
    }
    if (!strpbrk(named->text, "/.") && !path_exists(path))
        return FAIL(
            err, named->loc,
            "there is no tokenizer \"%s\"; use \"bytes\", \"chars\", or the path of a folder "
            "or a tokenizer.json",
            named->text);
    return tokenizer_open(arena, path, named->loc, tokenizer, err);
}

static bool moves_added_token(const struct tokenizer *tokenizer, const struct bpe *learned)
{
    EACH (token, learned->contents.tokens) {
        int32_t id = tokenizer_added_id(tokenizer, token.text);

        if (id != NO_TOKEN && id != token.id)
            return true;
    }
    return false;
}

/* Whether the ids that weights have learned mean the same. Further added tokens may follow. */
static bool continues(const struct tokenizer *tokenizer, const struct tokenizer *learned)
{
    if (learned->bpe && tokenizer->bpe)
        return learned->bpe->checksum == tokenizer->bpe->checksum &&
               !moves_added_token(tokenizer, learned->bpe);
    return learned->kind == TOKENIZER_NONE || learned->kind == tokenizer->kind;
}

static int check_new_token(const struct setting *item, json_t *seen, struct error *err)
{
    const char *text;

    TRY(setting_text(item, &text, err));

    struct document token = text_of(text);
    if (token.size == 0 || token.size > MOST_ADDED_BYTES || utf8_valid_length(token) < token.size)
        return FAIL(err, item->loc, "each of data.add_tokens must be 1 to %d bytes of UTF-8",
                    MOST_ADDED_BYTES);
    if (json_object_get(seen, text))
        return FAIL(err, item->loc, "data.add_tokens has \"%s\" twice; remove one", text);
    json_object_set_new(seen, text, json_true());
    return 0;
}

static int check_new_tokens(setting_list items, const struct tokenizer *tokenizer,
                            struct error *err)
{
    json_t *seen = json_object();
    int status = 0;

    EACH (item, items)
        if (status == 0)
            status = check_new_token(item, seen, err);
    json_decref(seen);
    if (status == 0 && !tokenizer->bpe)
        return FAIL(err, items.at[0]->loc,
                    "data.add_tokens needs a BPE tokenizer, and this run has %s; set "
                    "data.tokenizer to the path of one, or remove the key",
                    tokenizer->kind == TOKENIZER_NONE ? "none" : tokenizer_name(tokenizer));
    return status;
}

static int add_tokens(struct arena *arena, setting_list items, struct tokenizer *tokenizer,
                      name_list *notices, struct error *err)
{
    int64_t size = tokenizer_size(tokenizer), known = 0;
    const char *example = NULL;
    document_list fresh = {0};

    TRY(check_new_tokens(items, tokenizer, err));
    EACH (item, items)
        if (tokenizer_added_id(tokenizer, text_of(item->text)) == NO_TOKEN)
            PUSH(arena, fresh, text_of(item->text));
    if (fresh.count > 0)
        TRY(tokenizer_add_tokens(arena, tokenizer, fresh, err));
    /* Those that end the tokenizer, in order, were added by the job that this one resumes. */
    for (int i = items.count - 1; i >= 0; i--)
        size -= tokenizer_added_id(tokenizer, text_of(items.at[i]->text)) == size - 1;
    EACH (item, items)
        if (tokenizer_added_id(tokenizer, text_of(item->text)) < size && known++ == 0)
            example = item->text;
    if (example)
        PUSH(arena, *notices,
             arena_printf(arena,
                          "note: the tokenizer already has %" PRId64 " of data.add_tokens, which "
                          "keep their ids: \"%s\" is %d",
                          known, example, tokenizer_added_id(tokenizer, text_of(example))));
    return 0;
}

/* For when data.tokenizer is not set. Weights without a tokenizer get one only for text, so that a
 * run that began without goes on without. */
static struct tokenizer default_tokenizer(const struct tokenizer *loaded, record_list records,
                                          bool has_text)
{
    const struct tokenizer *recorded = token_records_choice(records);

    if (loaded && (loaded->kind != TOKENIZER_NONE || !has_text || !recorded))
        return *loaded;
    return recorded ? *recorded
                    : (struct tokenizer){.kind = has_text ? TOKENIZER_BYTES : TOKENIZER_NONE};
}

static int check_records(struct arena *arena, record_list records, const struct setting *named,
                         const struct tokenizer *loaded, const struct tokenizer *tokenizer,
                         name_list *notices, struct error *err)
{
    const char *used = named ? arena_printf(arena, "data.tokenizer, %s,", named->text)
                       : loaded && loaded->kind != TOKENIZER_NONE
                           ? "the tokenizer of the weights"
                           : "the tokenizer of other token files of the data";

    if (tokenizer->kind == TOKENIZER_NONE)
        tokenizer = token_records_choice(records);
    return token_records_check(arena, records, tokenizer, used, notices, err);
}

int dataset_choose_tokenizer(struct arena *arena, const struct config *config, file_list files,
                             const struct tokenizer *loaded, struct data_progress *progress,
                             struct dataset *dataset, struct error *err)
{
    const struct setting *named = config->data.tokenizer;
    bool is_given = named || (loaded && loaded->kind != TOKENIZER_NONE);
    const struct data_file *text = is_given ? NULL : first_to_tokenize(arena, config, files);
    struct tokenizer *tokenizer = &dataset->tokenizer;
    name_list *notices = &dataset->notices;
    record_list records = {0};

    EACH (file, files)
        TRY(token_records_add(arena, file->path, &records, notices, err));
    *tokenizer = default_tokenizer(loaded, records, text != NULL);
    if (named)
        TRY(open_named(arena, named, tokenizer, err));
    if (named && loaded && loaded->has_old_precedence)
        tokenizer_keep_identity(arena, tokenizer, tokenizer_identity(arena, loaded));
    if (config->data.add_tokens.count > 0)
        TRY(add_tokens(arena, config->data.add_tokens, tokenizer, notices, err));
    if (named && loaded && !continues(tokenizer, loaded))
        return FAIL(err, named->loc,
                    "data.tokenizer is %s, but the weights were trained with %s; remove it, or "
                    "start from other weights",
                    named->text,
                    loaded->bpe ? "a BPE tokenizer that gives other ids" : tokenizer_name(loaded));
    TRY(check_records(arena, records, named, loaded, tokenizer, notices, err));
    if (text && tokenizer->kind == TOKENIZER_NONE)
        return FAIL(
            err, text->named_at,
            "%s is text, and the loaded weights come without a tokenizer; set data.tokenizer",
            text->path);
    if (config->data.template)
        TRY(chat_choose_template(arena, config->data.template, tokenizer, err));
    if (tokenizer->kind != TOKENIZER_CHARS)
        return 0;
    if (loaded && loaded->kind == TOKENIZER_CHARS) {
        *tokenizer = *loaded; /* the ids that the weights know */
        return 0;
    }
    return learn_alphabet(arena, config, files, progress, tokenizer, err);
}
