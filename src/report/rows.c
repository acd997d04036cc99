/* rows.c: lines, which may hold NUL bytes. */
#include "report/rows.h"

#include <unistd.h>

#include "os/file.h"

static const int64_t LONGEST_LINE = 16 * MIB;

int rows_open(const char *path, struct line_reader *reader, struct error *err)
{
    int64_t size;
    int fd;

    TRY(file_open(path, NOWHERE, &fd, &size, err));
    *reader = (struct line_reader){.path = path, .file = fdopen(fd, "r")};
    if (reader->file)
        return 0;
    close(fd);
    return FAIL_SYSTEM(err, "read", path);
}

bool rows_next(struct line_reader *reader)
{
    int64_t room = (int64_t)sizeof reader->row - 1, length = 0;
    int c = 0;

    for (; c != '\n' && length <= LONGEST_LINE && (c = getc_unlocked(reader->file)) != EOF;
         length++)
        reader->row[MIN(length, room)] = (char)c;
    reader->row[MIN(length, room)] = '\0';
    reader->is_whole = c == '\n';
    reader->number++;
    reader->bytes = (struct range){reader->bytes.end, reader->bytes.end + length};
    return length > 0 && length <= LONGEST_LINE;
}

int rows_close(struct line_reader *reader, struct error *err)
{
    int status = ferror(reader->file) ? FAIL_SYSTEM(err, "read", reader->path) : 0;

    fclose(reader->file);
    if (range_size(reader->bytes) > LONGEST_LINE)
        return FAIL(err, IN_FILE(reader->path),
                    "line %" PRId64 " is longer than the limit of %s, so it is no step's row; "
                    "remove it",
                    reader->number, format_bytes(LONGEST_LINE).text);
    return status;
}
