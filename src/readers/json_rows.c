/* json_rows.c: finds where each row of JSONL or of a JSON array ends, without parsing it. A row may
 * span lines, and arrays and rows may follow each other, as they do in files that were joined. */
#include <ctype.h>

#include "readers/row_reader.h"
#include "readers/text_file.h"
#include "text/unicode.h"

struct json_rows {
    struct row_reader reader;
    struct text_file file;
    enum { OUTSIDE_ARRAY, AFTER_BRACKET, AFTER_COMMA, AFTER_ELEMENT } state;
    int64_t rows;
    bool is_line_used; /* by a row or a bracket */
};

/* Past the closing quote. A string that lacks one ends at its line's newline. */
static int64_t string_end(struct document text, int64_t at)
{
    for (; at < text.size; at++) {
        at += (int64_t)strcspn(text.text + at, "\"\\\n");
        if (text.text[at] == '"' || text.text[at] == '\n')
            return at + 1;
        at += text.text[at] == '\\' && text.text[at + 1] != '\n';
    }
    return text.size;
}

/* Of the object that the text starts with, or -1 if the text ends first. A broken one ends as soon
 * as that shows, so that it takes no good rows with it. Parsing then finds the fault. */
static int64_t object_end(struct document text)
{
    int64_t depth = 0, end = 0; /* of the last token */
    char previous = ',';

    for (int64_t at = 0; at < text.size;) {
        char c = text.text[at++];

        if (isspace((uint8_t)c))
            continue;
        if (c == '{' && previous != ',' && previous != ':' && previous != '[')
            return end;
        if (c == '"')
            at = string_end(text, at);
        depth += (c == '{' || c == '[') - (c == '}' || c == ']');
        if (depth == 0 || text.text[at - 1] == '\n')
            return at - (depth > 0);
        previous = c;
        end = at;
    }
    return -1;
}

/* White space, and the byte-order marks of files that were joined. */
static int64_t space_end(struct document text)
{
    for (struct document rest = text;;) {
        int64_t spaces = (int64_t)strspn(rest.text, " \t\r\n\f\v");
        struct document after = text_part(rest, spaces, rest.size);

        rest = utf8_without_mark(after);
        if (rest.size == after.size)
            return text.size - rest.size;
    }
}

/* Leaves the window empty at the end of the file. */
static int skip_space(struct json_rows *j, struct error *err)
{
    enum { MARK_BYTES = 3 };
    struct text_file *file = &j->file;
    int64_t end, line = file->line;

    while ((end = space_end(text_file_window(file))) > text_file_window(file).size - MARK_BYTES &&
           !file->has_ended)
        TRY(text_file_widen(file, 0, "run of white space", err));
    text_file_take(file, end);
    if (j->state == OUTSIDE_ARRAY)
        j->reader.blank_rows += MAX(file->line - line - j->is_line_used, 0);
    j->is_line_used = true;
    return 0;
}

/* Moves to the next row's first byte, or to the end of the file. */
static int skip_punctuation(struct json_rows *j, struct error *err)
{
    struct text_file *file = &j->file;

    for (int marks = 0;; marks++, text_file_take(file, 1)) {
        if (marks > 2 * MOST_BLANK_ROWS)
            return FAIL(err, text_file_place(file, 0),
                        "over %d empty arrays follow each other, which is the limit",
                        MOST_BLANK_ROWS);
        TRY(skip_space(j, err));

        struct document rest = text_file_window(file);
        if (rest.size == 0 && j->state != OUTSIDE_ARRAY)
            return FAIL(err, text_file_place(file, 0),
                        "the file ends after row %" PRId64
                        " without the array's ]; it is cut short",
                        j->rows);
        if (rest.text[0] == '[' && j->state == OUTSIDE_ARRAY)
            j->state = AFTER_BRACKET;
        else if (rest.text[0] == ']' && j->state != OUTSIDE_ARRAY)
            j->state = OUTSIDE_ARRAY;
        else if (rest.text[0] == ',' && j->state == AFTER_ELEMENT)
            j->state = AFTER_COMMA;
        else if (j->state == AFTER_ELEMENT)
            return FAIL(err, text_file_place(file, 0),
                        "broken JSON: a comma or ] must follow row %" PRId64, j->rows);
        else
            return 0;
    }
}

static int refuse_other(const struct json_rows *j, struct row_place place, struct error *err)
{
    if (j->rows == 0 && j->state == OUTSIDE_ARRAY)
        return FAIL(err, place.loc,
                    "this is no JSON object, nor an array of them; if the file is text or CSV, end "
                    "its name in .txt or .csv, or set data.format");
    if (j->state == OUTSIDE_ARRAY && text_file_window(&j->file).text[0] == ',')
        return FAIL(err, place.loc,
                    "a comma follows the row; remove those between rows, or put all the rows "
                    "between [ and ]");
    (void)FAIL(err, NOWHERE,
               "this is no JSON object; each row must be one, such as {\"text\": \"...\"}");
    return row_place_error(place, err);
}

static int next_row(struct row_reader *reader, struct raw_row *row, struct error *err)
{
    struct json_rows *j = (struct json_rows *)reader;
    struct text_file *file = &j->file;
    int64_t end;

    TRY(skip_punctuation(j, err));

    bool is_element = j->state != OUTSIDE_ARRAY;
    *row = (struct raw_row){
        .place = {.loc = text_file_place(file, 0), .number = is_element ? j->rows + 1 : 0}};
    if (text_file_window(file).size == 0)
        return 0;
    if (text_file_window(file).text[0] != '{')
        return refuse_other(j, row->place, err);
    while ((end = object_end(text_file_window(file))) < 0 && !file->has_ended)
        TRY(text_file_widen(file, 0,
                            j->rows || is_element
                                ? "row"
                                : "row; if the file is one object that holds the list of rows, "
                                  "save that list alone",
                            err));
    row->json = text_file_window(file);
    row->json.size = end < 0 ? row->json.size : end;
    text_file_take(file, row->json.size);

    struct document rest = text_file_window(file);
    row->is_whole_file = !is_element && j->rows == 0 && space_end(rest) == rest.size;
    j->state = is_element ? AFTER_ELEMENT : OUTSIDE_ARRAY;
    j->rows++;
    reader->bytes_done = file->bytes.at;
    return 0;
}

static void close_rows(struct row_reader *reader)
{
    text_file_close(&((struct json_rows *)reader)->file);
}

int json_rows_open(struct arena *arena, const char *path, struct loc named_at,
                   struct row_reader **reader, struct error *err)
{
    struct json_rows *j = NEW(arena, struct json_rows);

    j->reader = (struct row_reader){.next = next_row, .close = close_rows};
    *reader = &j->reader;
    return text_file_open(path, named_at, FORMAT_JSON, &j->file, err);
}
