/* row_reader.c: chooses the reader, and places errors. */
#include "readers/row_reader.h"

#include "text/json.h"

int row_reader_open(struct arena *arena, const char *path, struct loc named_at,
                    enum data_format format, name_list keys, struct row_reader **reader,
                    struct error *err)
{
    if (format == FORMAT_PARQUET)
        return parquet_rows_open(arena, path, named_at, keys, reader, err);
    if (format == FORMAT_CSV || format == FORMAT_TSV)
        return csv_rows_open(arena, path, named_at, format, keys, reader, err);
    return json_rows_open(arena, path, named_at, reader, err);
}

int row_place_error(struct row_place place, struct error *err)
{
    return place.number ? FAIL(err, place.loc, "row %" PRId64 ": %s", place.number, err->message)
                        : FAIL(err, place.loc, "%s", err->message);
}

/* As pandas writes a table by default: {"text": {"0": ..., "1": ...}}. */
static bool is_column(const json_t *value)
{
    return json_object_get(value, "0") || json_is_string(json_array_get(value, 1));
}

static int name_table(json_t *object, name_list keys, struct loc loc, struct error *err)
{
    const char *name, *list = NULL;
    bool has_columns = json_object_size(object) > 0, has_key = false;
    json_t *value;

    json_object_foreach (object, name, value) {
        has_columns &= is_column(value);
        has_key |= names_hold(keys, name) && !json_is_null(value);
        if (json_is_object(json_array_get(value, 0)))
            list = name;
    }
    if (has_columns)
        return FAIL(err, loc,
                    "the file is one JSON object that holds columns, not rows; in pandas, save it "
                    "with to_json(orient=\"records\", lines=True)");
    if (list && !has_key)
        return FAIL(
            err, loc,
            "the file is one JSON object, with a list under \"%.100s\"; if those are the rows, "
            "save them alone, as with jq -c '.[\"%.100s\"][]'. As a row itself: %s",
            list, list, err->message);
    return 0;
}

int raw_row_refuse(struct raw_row row, name_list keys, struct error *err)
{
    json_error_t broken;
    json_t *object = row.is_whole_file ? json_parse(row.json, &broken) : NULL;
    int status = name_table(object, keys, row.place.loc, err);

    json_decref(object);
    TRY(status);
    if (row.hint)
        (void)FAIL(err, NOWHERE, "%s (%s)", err->message, row.hint);
    return row_place_error(row.place, err);
}
