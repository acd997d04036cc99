/* completions.c: the file is opened for each validation, as it is seldom written. */
#include "report/completions.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "checkpoint/run_folder.h"
#include "os/file.h"
#include "report/rows.h"
#include "text/json_text.h"

enum { LARGEST_READ = 64 * MIB };

static bool is_later(const char *row, int64_t step)
{
    return starts_with(row, COMPLETION_START) &&
           strtoll(row + strlen(COMPLETION_START), NULL, 10) > step;
}

static int cut_after(const char *path, int64_t last_step, struct error *err)
{
    struct line_reader reader;
    int64_t kept = 0;

    TRY(rows_open(path, &reader, err));
    while (rows_next(&reader) && reader.is_whole && !is_later(reader.row, last_step))
        kept = reader.bytes.end;
    TRY(rows_close(&reader, err));
    return truncate(path, kept) == 0 ? 0 : FAIL_SYSTEM(err, "write", path);
}

int completions_rewind(const char *run, int64_t last_step, struct error *err)
{
    struct arena arena = {0};
    const char *path = path_join(&arena, run, COMPLETIONS_NAME);
    int status = run_has_completions(run) ? cut_after(path, last_step, err) : 0;

    arena_free(&arena);
    return status;
}

static void add_row(struct arena *arena, int64_t step, const char *prompt, struct document text,
                    byte_list *rows)
{
    json_t *row = json_pack("{s:I, s:o, s:s%}", "step", (json_int_t)step, "prompt",
                            json_legible(prompt), "completion", text.text, (size_t)text.size);
    char *line = json_dumps(row, 0);

    bytes_add(arena, rows, line, (int64_t)strlen(line));
    bytes_add(arena, rows, "\n", 1);
    free(line);
    json_decref(row);
}

static int append(const char *path, byte_list rows, struct error *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0666);

    if (fd < 0)
        return FAIL_SYSTEM(err, "write", path);

    int status = file_write_all(fd, path, rows.at, rows.count, err);
    if (status == 0 && fsync(fd) != 0)
        status = FAIL_SYSTEM(err, "write", path);
    close(fd);
    return status;
}

int completions_append(const char *run, int64_t step, setting_list prompts, const byte_list *texts,
                       struct error *err)
{
    struct arena arena = {0};
    const char *path = path_join(&arena, run, COMPLETIONS_NAME);
    byte_list rows = {0};

    EACH (prompt, prompts)
        add_row(&arena, step, prompt->text, text_of_bytes(texts[prompt_index]), &rows);

    int status = run_has_completions(run) || !path_has_entry(path)
                     ? append(path, rows, err)
                     : FAIL(err, NOWHERE,
                            "the run folder has another file called " COMPLETIONS_NAME
                            ", so these completions are not kept; move it away");
    arena_free(&arena);
    return status;
}

/* A last row without its newline is still being written. */
int completions_read(struct arena *arena, const char *run, json_t **by_prompt, struct error *err)
{
    struct loc loc = IN_FILE(path_join(arena, run, COMPLETIONS_NAME));
    char *text;

    if (!run_has_completions(run))
        return 0;
    TRY(file_read_at_most(arena, loc.file, NOWHERE, LARGEST_READ, &text, NULL, err));
    *by_prompt = json_object();
    for (char *end; (end = strchr(text, '\n')); text = end + 1) {
        json_t *row = json_loadb(text, (size_t)(end - text), JSON_ALLOW_NUL, NULL);
        const char *prompt = json_string_value(json_object_get(row, "prompt"));

        loc.line++;
        if (!prompt || !json_is_string(json_object_get(row, "completion"))) {
            json_decref(row);
            return FAIL(err, loc, "this is no completion's row");
        }
        if (!json_object_get(*by_prompt, prompt))
            json_object_set_new(*by_prompt, prompt, json_array());
        json_array_append_new(json_object_get(*by_prompt, prompt), row);
    }
    return 0;
}
