/* rows.h: reads metrics.jsonl a line at a time, in memory that no line can make grow. */
#ifndef APT_REPORT_ROWS_H
#define APT_REPORT_ROWS_H

#include <stdio.h>

#include "base/error.h"

struct line_reader {
    const char *path;
    FILE *file;
    char row[16 * KIB]; /* of a longer line, the start */
    bool is_whole;      /* it ends in a newline */
    int64_t number;     /* from 1 */
    struct range bytes; /* in the file */
};

/* After a success, end with rows_close. */
int rows_open(const char *path, struct line_reader *reader, struct error *err);
/* False at the end, and at a line that is longer than anything that a crash leaves. */
bool rows_next(struct line_reader *reader);
/* Fails if rows_next stopped before the end. */
int rows_close(struct line_reader *reader, struct error *err);

#endif
