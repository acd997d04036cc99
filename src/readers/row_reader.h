/* row_reader.h: the rows of a JSON, CSV or Parquet file, each as the text of a JSON object. */
#ifndef APT_READERS_ROW_READER_H
#define APT_READERS_ROW_READER_H

#include "readers/format.h"

/* That may follow each other. It is the size of a sheet in Excel. */
enum { MOST_BLANK_ROWS = 1 << 20 };

struct row_place {
    struct loc loc; /* where it starts; in Parquet, the file alone */
    int64_t number; /* from 1; 0 if the line says enough */
};

struct raw_row {
    struct document json; /* lasts until the next row is read; its text is NULL after the last */
    struct row_place place;
    bool is_whole_file;
    const char *hint; /* to add if it is refused; may be NULL */
};

/* Each format's reader starts with this. */
struct row_reader {
    int (*next)(struct row_reader *reader, struct raw_row *row, struct error *err);
    void (*close)(struct row_reader *reader);
    int64_t bytes_done; /* of the file, for showing progress */
    int64_t blank_rows; /* that were passed over */
};

/* A CSV column is one of `keys` in any case of letters. A Parquet column of bytes or of lists of
 * reals is given as null, unless it is among `keys`. *reader is the arena's, and is to be closed
 * after a failure too. */
int row_reader_open(struct arena *arena, const char *path, struct loc named_at,
                    enum data_format format, name_list keys, struct row_reader **reader,
                    struct error *err);

/* Both give the last error the row's place, and yield -1. The second is for a row that cannot be
 * encoded, and says so if it is a whole table. */
int row_place_error(struct row_place place, struct error *err);
int raw_row_refuse(struct raw_row row, name_list keys, struct error *err);

/* row_reader_open for each format. */
int json_rows_open(struct arena *arena, const char *path, struct loc named_at,
                   struct row_reader **reader, struct error *err);
int csv_rows_open(struct arena *arena, const char *path, struct loc named_at,
                  enum data_format format, name_list keys, struct row_reader **reader,
                  struct error *err);
int parquet_rows_open(struct arena *arena, const char *path, struct loc named_at, name_list columns,
                      struct row_reader **reader, struct error *err);

#endif
