/* token_record.c: writes, reads and compares records. */
#include "sources/token_record.h"

#include <stdlib.h>
#include <unistd.h>

#include "os/file.h"
#include "sources/token_file.h"
#include "text/json.h"
#include "tokenizer/bpe/bpe.h"

/* The fingerprint's blocks are part of the format. */
enum { RECORD_BLOCKS = 64, MOST_HEADER_BYTES = 64 * 1024 };
#define MOST_RECORD_BYTES (4 * MOST_TEXT_BYTES)

static int fingerprint_of(const char *bin_path, struct label *digits, struct error *err)
{
    uint64_t fingerprint = 0;

    TRY(file_fingerprint(bin_path, RECORD_BLOCKS, &fingerprint, err));
    snprintf(digits->text, sizeof digits->text, "%016" PRIx64, fingerprint);
    return 0;
}

static int write_record(struct draft *draft, const json_t *header, document_list files,
                        struct error *err)
{
    char *line = json_dumps(header, 0);
    int status = draft_write(draft, line, (int64_t)strlen(line), err);

    free(line);
    TRY(status);
    TRY(draft_write(draft, "\n", 1, err));
    EACH (file, files)
        TRY(draft_write(draft, file.text, file.size, err));
    return draft_finish(draft, "", 0, err);
}

int token_record_write(const char *path, const char *bin_path, const struct tokenizer *tokenizer,
                       const char *named, struct error *err)
{
    struct arena arena = {0};
    struct label fingerprint;
    struct draft draft;

    TRY(fingerprint_of(bin_path, &fingerprint, err));
    TRY(draft_open(&draft, path, err));

    json_t *files = json_array(), *name = json_string(named); /* NULL unless it is UTF-8 */
    EACH (file, tokenizer->files)
        json_array_append_new(files, json_pack("[sI]", file.name, (json_int_t)file.size));

    json_t *header = json_pack("{ss ss so so}", "fingerprint", fingerprint.text, "identity",
                               tokenizer_identity(&arena, tokenizer), "named",
                               name ? name : json_string("of another folder"), "files", files);
    int status = write_record(&draft, header, tokenizer->files, err);
    draft_close(&draft);
    json_decref(header);
    arena_free(&arena);
    return status;
}

static int damaged(const char *path, struct error *err)
{
    return FAIL(err, IN_FILE(path),
                "this record of a tokenizer is damaged; copy it again, or remove it to go without "
                "the check");
}

static int read_header(const char *path, json_t **header, int64_t *length, struct error *err)
{
    char text[MOST_HEADER_BYTES];
    json_error_t problem;
    int64_t size;
    int fd;

    TRY(file_open(path, NOWHERE, &fd, &size, err));

    struct document start = {.text = text, .size = MIN(size, COUNT(text))};
    int status = file_read_at(fd, path, text, start.size, 0, err);
    close(fd);
    TRY(status);
    *length = text_find(start, 0, text_of("\n")) + 1;
    *header = json_parse(text_part(start, 0, *length), &problem);
    return json_is_array(json_object_get(*header, "files")) ? 0 : damaged(path, err);
}

static int read_tokenizer(struct arena *arena, const char *path, const json_t *header, int64_t at,
                          struct tokenizer *tokenizer, struct error *err)
{
    const json_t *listed = json_object_get(header, "files");
    document_list files = {0};
    char *text;
    int64_t size;

    *tokenizer = (struct tokenizer){.kind = TOKENIZER_BYTES};
    if (same_text(json_member_text(header, "identity"), tokenizer_name(tokenizer)))
        return 0;
    TRY(file_read_at_most(arena, path, NOWHERE, MOST_RECORD_BYTES, &text, &size, err));
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const json_t *entry = json_array_get(listed, i);
        int64_t bytes = json_integer_value(json_array_get(entry, 1));

        if (bytes < 0 || bytes > MIN(size - at, MOST_TEXT_BYTES))
            return damaged(path, err);
        PUSH(arena, files,
             (struct document){.name =
                                   arena_strdup(arena, json_bytes(json_array_get(entry, 0)).text),
                               .text = arena_strndup(arena, text + at, (size_t)bytes),
                               .size = bytes});
        at += bytes;
    }
    if (at != size || tokenizer_from_files(arena, path, files, tokenizer, err) != 0 ||
        !same_text(tokenizer_identity(arena, tokenizer), json_member_text(header, "identity")))
        return damaged(path, err);
    return 0;
}

static bool has_identity(record_list records, const char *identity)
{
    EACH (record, records)
        if (same_text(record.identity, identity))
            return true;
    return false;
}

static int add_record(struct arena *arena, const char *bin_path, json_t **header,
                      record_list *records, name_list *notices, struct error *err)
{
    const char *path = megatron_path(arena, bin_path, RECORD_ENDING);
    struct token_record record = {.bin_path = bin_path};
    struct label fingerprint;
    int64_t length;

    if (!ends_with(bin_path, ".bin") || !path_exists(path) || !path_exists(bin_path))
        return 0;
    TRY(read_header(path, header, &length, err));
    if (has_identity(*records, json_member_text(*header, "identity")))
        return 0;
    TRY(fingerprint_of(bin_path, &fingerprint, err));
    if (!same_text(fingerprint.text, json_member_text(*header, "fingerprint"))) {
        PUSH(arena, *notices,
             arena_printf(
                 arena,
                 "warning: %s is not used, as %s has changed since it was written; remove it", path,
                 bin_path));
        return 0;
    }
    record.identity = arena_strdup(arena, json_member_text(*header, "identity"));
    record.named = arena_strdup(arena, json_member_text(*header, "named"));
    TRY(read_tokenizer(arena, path, *header, length, &record.tokenizer, err));
    PUSH(arena, *records, record);
    return 0;
}

int token_records_add(struct arena *arena, const char *bin_path, record_list *records,
                      name_list *notices, struct error *err)
{
    json_t *header = NULL;
    int status = add_record(arena, bin_path, &header, records, notices, err);

    json_decref(header);
    return status;
}

const struct tokenizer *token_records_choice(record_list records)
{
    const struct tokenizer *largest = NULL;

    for (int i = 0; i < records.count; i++)
        if (!largest || tokenizer_size(&records.at[i].tokenizer) > tokenizer_size(largest))
            largest = &records.at[i].tokenizer;
    return largest;
}

/* Whether they differ only by tokens that one adds after the other's last. */
static bool agree(const struct tokenizer *a, const struct tokenizer *b)
{
    if (!a->bpe || !b->bpe)
        return a->kind == b->kind;
    for (int32_t id = 0; id < MIN(a->bpe->size, b->bpe->size); id++)
        if (a->bpe->pieces[id].size > 0 && b->bpe->pieces[id].size > 0 &&
            !text_equal(a->bpe->pieces[id], b->bpe->pieces[id]))
            return false;
    return a->bpe->checksum == b->bpe->checksum;
}

int token_records_check(struct arena *arena, record_list records, const struct tokenizer *tokenizer,
                        const char *used, name_list *notices, struct error *err)
{
    EACH (record, records) {
        int64_t unknown = tokenizer_size(&record.tokenizer) - tokenizer_size(tokenizer);

        if (!agree(&record.tokenizer, tokenizer))
            return FAIL(err, IN_FILE(record.bin_path),
                        "it was made with the tokenizer %s, and %s gives other ids; use the same "
                        "tokenizer, or tokenize the text again",
                        record.named, used);
        if (unknown > 0)
            PUSH(arena, *notices,
                 arena_printf(arena,
                              "warning: %s was made with the tokenizer %s, whose last %" PRId64
                              " tokens %s lacks",
                              record.bin_path, record.named, unknown, used));
    }
    return 0;
}
