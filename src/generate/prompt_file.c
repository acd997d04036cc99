/* prompt_file.c: a row's own text is kept, so that its other members come out as they went in. */
#include "generate/prompt_file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "readers/row_reader.h"
#include "text/json.h"

static struct document copy_of(struct arena *arena, struct document text)
{
    char *copy = NEW_ARRAY(arena, char, text.size + 1);

    memcpy(copy, text.text, (size_t)text.size);
    return (struct document){.text = copy, .size = text.size};
}

static int add_row(struct prompt_file *file, struct raw_row raw, const json_t *row,
                   struct error *err)
{
    const json_t *prompt = json_object_get(row, "prompt");

    if (!json_is_string(prompt))
        return FAIL(err, NOWHERE, "a row needs the key \"prompt\", with a string");
    if (json_object_get(row, "completion"))
        return FAIL(err, NOWHERE,
                    "this row has a \"completion\" already; rename or remove that key");
    PUSH(file->arena, file->rows,
         (struct prompt_row){.loc = raw.place.loc,
                             .json = copy_of(file->arena, raw.json),
                             .prompt = copy_of(file->arena, json_bytes(prompt))});
    return 0;
}

static int read_rows(struct row_reader *reader, const char *name, struct prompt_file *file,
                     struct error *err)
{
    for (struct raw_row raw;;) {
        json_error_t problem;

        TRY(reader->next(reader, &raw, err));
        if (!raw.json.text)
            return 0;

        raw.place.loc.file = name;

        json_t *row = json_parse(raw.json, &problem);
        int status = row ? add_row(file, raw, row, err)
                         : FAIL(err, NOWHERE, "broken JSON: %s", problem.text);
        json_decref(row);
        if (status != 0)
            return row_place_error(raw.place, err);
    }
}

static int read_file(const char *path, const char *name, struct prompt_file *file,
                     struct error *err)
{
    struct row_reader *reader;
    int status = json_rows_open(file->arena, path, NOWHERE, &reader, err);

    if (status == 0)
        status = read_rows(reader, name, file, err);
    reader->close(reader);
    if (status == 0 && file->rows.count == 0)
        return FAIL(err, IN_FILE(name), "there are no prompts in it");
    return status;
}

/* The readers need a file, and the standard input may be a pipe. */
static int read_copy_of_input(int copy, struct prompt_file *file, struct error *err)
{
    char block[1 << 16];

    for (size_t count; (count = fread(block, 1, sizeof block, stdin)) > 0 || ferror(stdin);)
        if (ferror(stdin) || write(copy, block, count) != (ssize_t)count)
            return FAIL(err, NOWHERE, "cannot read the standard input: %s", strerror(errno));
    return read_file(arena_printf(file->arena, "/proc/self/fd/%d", copy), "standard input", file,
                     err);
}

int prompt_file_read(struct arena *arena, const char *path, struct prompt_file *file,
                     struct error *err)
{
    *file = (struct prompt_file){.arena = arena};
    if (!same_text(path, "-"))
        return read_file(path, path, file, err);

    int copy = memfd_create("prompts", MFD_CLOEXEC), status = read_copy_of_input(copy, file, err);
    close(copy);
    return status;
}

/* A line break can only be white space, since JSON's strings hold none. */
static void print_row(const struct prompt_row *row)
{
    const char *end = memrchr(row->json.text, '}', (size_t)row->json.size);
    const char *text = row->completion.count ? row->completion.at : "";
    json_t *completion = json_stringn(text, (size_t)row->completion.count);

    for (const char *at = row->json.text; at < end; at++)
        putchar(*at == '\n' || *at == '\r' ? ' ' : *at);
    fputs(", \"completion\": ", stdout);
    json_dumpf(completion, stdout, JSON_ENCODE_ANY);
    json_decref(completion);
    puts("}");
}

bool prompt_file_write(void *owner, int index, struct document text, bool is_last)
{
    struct prompt_file *file = owner;
    struct prompt_row *row = &file->rows.at[index];

    for (int64_t i = 0; i < text.size; i++)
        PUSH(file->arena, row->completion, text.text[i]);
    if (!is_last)
        return true;
    row->is_complete = true;
    while (file->printed < file->rows.count && file->rows.at[file->printed].is_complete)
        print_row(&file->rows.at[file->printed++]);
    return fflush(stdout) == 0;
}
