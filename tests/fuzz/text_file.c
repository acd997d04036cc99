/* text_file.c: the bytes as JSON and as CSV, plain or compressed. Text must give the same rows
 * when blank lines before it move the end of the first window into it. */
#include "fuzz.h"
#include "readers/row_reader.h"
#include "text/json.h"

enum { FIRST_WINDOW_BYTES = 4096, MOST_ROWS = 1000 };

static int read_rows(struct trial *t, struct document text, enum data_format format, byte_list *all)
{
    const char *path = trial_write(t, "rows", text.text, text.size), *key = "text";
    name_list keys = {.at = &key, .count = 1};
    struct row_reader *reader;
    struct raw_row row;
    int status = row_reader_open(&t->arena, path, NOWHERE, format, keys, &reader, &t->err);

    for (int i = 0; status == 0 && i < MOST_ROWS; i++) {
        json_error_t problem;

        status = reader->next(reader, &row, &t->err);
        if (status != 0 || !row.json.text)
            break;
        assert(row.json.size > 0 && row.place.loc.line > 0);
        bytes_add(&t->arena, all, row.json.text, row.json.size);
        raw_row_refuse(row, keys, &t->err);

        json_t *object = json_parse(row.json, &problem);
        assert(object || format != FORMAT_CSV);
        json_decref(object);
    }
    reader->close(reader);
    return status;
}

static void check(struct trial *t, enum data_format format)
{
    struct document text = {.text = t->data, .size = t->size};
    byte_list rows = {0}, padded = {0}, moved_rows = {0};

    /* A byte-order mark, a magic number or "sep=" counts only at the start. */
    if (read_rows(t, text, format, &rows) != 0 || text.size == 0 ||
        (text.text[0] != '{' && text.text[0] != '[' && text.text[0] != '"'))
        return;
    while (padded.count < FIRST_WINDOW_BYTES - text.size / 2)
        bytes_add(&t->arena, &padded, "\n", 1);
    bytes_add(&t->arena, &padded, text.text, text.size);

    int status = read_rows(t, text_of_bytes(padded), format, &moved_rows);
    assert(status == 0 && text_equal(text_of_bytes(rows), text_of_bytes(moved_rows)));
}

int fuzz_one(struct trial *t)
{
    check(t, FORMAT_JSON);
    check(t, FORMAT_CSV);
    return 0;
}
