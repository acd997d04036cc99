/* csv_rows.c: RFC 4180, with any line ends, and the delimiter that the header shows. Cells stay
 * text. DuckDB's reader is not used: it reads "a" "b" as a b, refuses mixed line ends, and numbers
 * records where users need lines. */
#include <strings.h>

#include "readers/row_reader.h"
#include "readers/text_file.h"
#include "text/json.h"
#include "text/unicode.h"

enum { MOST_COLUMNS = 16384, MOST_NAME_BYTES = 1024 };
enum { NO_DELIMITER = '\n' }; /* of one column, whose cells are whole lines */

struct record {
    document_list cells;
    int64_t size;        /* bytes, with the line's end */
    const char *problem; /* if not NULL, what is wrong at its last byte */
};

struct csv_rows {
    struct row_reader reader;
    struct text_file file;
    struct record record;
    struct arena scratch; /* for its quoted cells */
    char delimiter;
    bool is_padded; /* a space follows each delimiter */
    name_list keys;
    document_list names; /* as written; the `name` of each is its key */
    const char *hint;    /* until the first row has taken it */
    byte_list json;
};

static int64_t after_spaces(struct document text, int64_t at)
{
    return at + (int64_t)strspn(text.text + at, " ");
}

static bool ends_cell(const struct csv_rows *c, struct document text, int64_t at)
{
    return at == text.size || text.text[at] == c->delimiter || text.text[at] == '\n' ||
           text.text[at] == '\r';
}

/* From its opening quote. Gives the place after its closing one, or -1. */
static int64_t read_quoted(struct arena *arena, struct document text, int64_t at, byte_list *cell)
{
    while (text.text[at] == '"') {
        int64_t quote = text_find(text, at + 1, text_of("\""));

        if (quote < 0)
            return -1;
        bytes_add(arena, cell, text.text + at + 1, quote - at - 1 + (text.text[quote + 1] == '"'));
        at = quote + 1;
    }
    return at;
}

/* Splits the window's first record. False if more text could change the result. */
static bool split(struct csv_rows *c)
{
    struct record *record = &c->record;
    struct document text = text_file_window(&c->file);
    int64_t at = text.size - utf8_without_mark(text).size - 1; /* joined files keep their marks */

    arena_free(&c->scratch);
    record->cells.count = 0;
    record->problem = NULL;
    do {
        at += 1 + (c->is_padded && record->cells.count > 0 && text.text[at + 1] == ' ');

        int64_t start = at, quote = after_spaces(text, start);
        byte_list quoted = {0};

        if (text.text[quote] != '"')
            while (!ends_cell(c, text, at))
                at++;
        else if ((at = read_quoted(&c->scratch, text, quote, &quoted)) < 0) {
            record->size = quote + 1;
            record->problem = "a quote opens here and is never closed";
            return false;
        }
        at = after_spaces(text, at);
        PUSH(&c->file.arena, record->cells,
             quoted.at ? text_of_bytes(quoted) : text_part(text, start, at));
        if (!ends_cell(c, text, at))
            record->problem = "text follows a cell's closing quote; a cell that holds a quote must "
                              "be in quotes, with its own doubled (\"\")";
        if (record->cells.count > MOST_COLUMNS)
            record->problem = "the row has over 16384 cells, which is the limit";
    } while (!record->problem && c->delimiter != NO_DELIMITER && text.text[at] == c->delimiter);
    record->size = MIN(at + 1 + (text.text[at] == '\r' && text.text[at + 1] == '\n'), text.size);
    return at + 1 < text.size;
}

static int peek_record(struct csv_rows *c, struct error *err)
{
    while (!split(c) && !c->file.has_ended)
        TRY(text_file_widen(&c->file, 0, "row; is a quote left open?", err));
    return 0;
}

static void take_record(struct csv_rows *c)
{
    bool ends_in_return =
        c->record.size > 0 && text_file_window(&c->file).text[c->record.size - 1] == '\r';

    text_file_take(&c->file, c->record.size);
    c->file.line += ends_in_return;
}

static int check_record(const struct csv_rows *c, struct error *err)
{
    int64_t valid = utf8_valid_length(text_part(text_file_window(&c->file), 0, c->record.size));

    if (c->record.problem)
        return FAIL(err, text_file_place(&c->file, c->record.size - 1), "%s", c->record.problem);
    if (valid < c->record.size)
        return FAIL(err, text_file_place(&c->file, valid),
                    "this line is not UTF-8, but perhaps Latin-1 or Windows-1252; save the file as "
                    "\"CSV UTF-8\", or convert it with iconv");
    return 0;
}

static struct document trimmed(struct document name)
{
    while (name.size > 0 && name.text[0] == ' ')
        name = text_part(name, 1, name.size);
    while (name.size > 0 && name.text[name.size - 1] == ' ')
        name.size--;
    return name;
}

static bool is_blank(const struct csv_rows *c)
{
    EACH (cell, c->record.cells)
        if (trimmed(cell).size > 0)
            return false;
    return true;
}

static int pass_over(struct csv_rows *c, int blanks, struct error *err)
{
    if (blanks > MOST_BLANK_ROWS)
        return FAIL(err, text_file_place(&c->file, 0),
                    "over %d blank rows follow each other, which is the limit", MOST_BLANK_ROWS);
    take_record(c);
    c->reader.blank_rows++;
    return 0;
}

/* As files that were joined have it. With one column, it could as well be a row. */
static bool repeats_header(const struct csv_rows *c)
{
    if (c->record.cells.count != c->names.count || c->names.count == 1)
        return false;
    EACH (cell, c->record.cells)
        if (!text_equal(trimmed(cell), c->names.at[cell_index]))
            return false;
    return true;
}

/* The one that cuts the first record into the most cells; of equals, the first. */
static int choose_delimiter(struct csv_rows *c, const char *candidates, struct error *err)
{
    char best = NO_DELIMITER;
    int most = 1;

    for (; *candidates; candidates++) {
        c->delimiter = *candidates;
        TRY(peek_record(c, err));
        if (c->record.cells.count > most) {
            most = c->record.cells.count;
            best = *candidates;
        }
    }
    c->delimiter = best;
    return 0;
}

static bool has_name(const struct csv_rows *c, const char *name)
{
    EACH (cell, c->record.cells)
        if (text_equal(trimmed(cell), text_of(name)))
            return true;
    return false;
}

/* Sheets are headed "Prompt" or "PROMPT" as often as "prompt". */
static const char *key_of(const struct csv_rows *c, const char *name)
{
    EACH (key, c->keys)
        if (strcasecmp(key, name) == 0 && !names_hold(c->keys, name) && !has_name(c, key))
            return key;
    return name;
}

static bool is_padded(const struct csv_rows *c)
{
    EACH (cell, c->record.cells)
        if (cell_index > 0 && (cell.size < 2 || cell.text[0] != ' '))
            return false;
    return true;
}

static int keep_names(struct csv_rows *c, json_t *seen, struct error *err)
{
    struct loc loc = text_file_place(&c->file, 0);

    EACH (cell, c->record.cells) {
        struct document name = trimmed(cell);

        if (name.size > MOST_NAME_BYTES)
            return FAIL(err, loc, "the first row must name the columns, in at most %d bytes each",
                        MOST_NAME_BYTES);
        name.text = arena_strndup(&c->file.arena, name.text, (size_t)name.size);
        name.name = key_of(c, name.text);
        if (name.size > 0 && json_object_get(seen, name.name))
            return FAIL(err, loc, "two columns are called \"%.100s\"; rename one", name.name);
        json_object_set_new(seen, name.name, json_null());
        PUSH(&c->file.arena, c->names, name);
    }
    return 0;
}

/* Excel reads a first line of "sep=;" as naming the delimiter. */
static bool names_delimiter(struct document text)
{
    return text_starts_with(text, text_of("sep=")) && text.size > 5 &&
           (text.text[5] == '\r' || text.text[5] == '\n');
}

static int read_header(struct csv_rows *c, enum data_format format, struct error *err)
{
    struct document start = text_file_window(&c->file);
    const char *candidates = format == FORMAT_TSV ? "\t,;|" : ",;\t|";

    if (looks_like_json(start))
        return FAIL(err, IN_FILE(c->file.bytes.path),
                    "this is JSON; end its name in .jsonl or .json, or set data.format");
    if (names_delimiter(start)) {
        candidates = arena_strndup(&c->file.arena, start.text + 4, 1);
        text_file_take(&c->file, 6 + (start.text[5] == '\r' && start.text[6] == '\n'));
    }
    for (int blanks = 1;; blanks++) {
        TRY(choose_delimiter(c, candidates, err));
        TRY(peek_record(c, err));
        TRY(check_record(c, err));
        if (c->record.size == 0 || !is_blank(c))
            break;
        TRY(pass_over(c, blanks, err));
    }

    json_t *seen = json_object();
    int status = keep_names(c, seen, err);
    json_decref(seen);
    c->is_padded = is_padded(c);
    c->hint = arena_printf(&c->file.arena,
                           "the columns' names come from line %" PRId64
                           ", so remove any title above them",
                           c->file.line);
    take_record(c);
    return status;
}

static int add_json(const char *text, size_t size, void *owner)
{
    struct csv_rows *c = owner;

    bytes_add(&c->file.arena, &c->json, text, (int64_t)size);
    return 0;
}

/* An empty cell is null. */
static struct document as_json(struct csv_rows *c)
{
    json_t *object = json_object();

    EACH (cell, c->record.cells)
        json_object_set_new_nocheck(object, c->names.at[cell_index].name,
                                    cell.size ? json_stringn_nocheck(cell.text, (size_t)cell.size)
                                              : json_null());
    c->json.count = 0;
    json_dump_callback(object, add_json, c, JSON_COMPACT);
    json_decref(object);
    return text_of_bytes(c->json);
}

static int next_row(struct row_reader *reader, struct raw_row *row, struct error *err)
{
    struct csv_rows *c = (struct csv_rows *)reader;

    for (int blanks = 1;; blanks++) {
        TRY(peek_record(c, err));
        TRY(check_record(c, err));
        *row = (struct raw_row){.place.loc = text_file_place(&c->file, 0)};
        if (c->record.size == 0)
            return 0;
        if (!is_blank(c) && !repeats_header(c))
            break;
        TRY(pass_over(c, blanks, err));
    }
    if (c->record.cells.count != c->names.count)
        return FAIL(err, row->place.loc,
                    "the row has %d cell%s, and the header names %d; a cell that holds the "
                    "delimiter or a line break must be in double quotes%s%s",
                    c->record.cells.count, c->record.cells.count == 1 ? "" : "s", c->names.count,
                    c->hint ? "; " : "", c->hint ? c->hint : "");
    row->json = as_json(c);
    row->hint = c->hint;
    c->hint = NULL;
    take_record(c);
    reader->bytes_done = c->file.bytes.at;
    return 0;
}

static void close_rows(struct row_reader *reader)
{
    struct csv_rows *c = (struct csv_rows *)reader;

    arena_free(&c->scratch);
    text_file_close(&c->file);
}

int csv_rows_open(struct arena *arena, const char *path, struct loc named_at,
                  enum data_format format, name_list keys, struct row_reader **reader,
                  struct error *err)
{
    struct csv_rows *c = NEW(arena, struct csv_rows);

    c->reader = (struct row_reader){.next = next_row, .close = close_rows};
    c->keys = keys;
    *reader = &c->reader;
    TRY(text_file_open(path, named_at, format, &c->file, err));
    return read_header(c, format, err);
}
