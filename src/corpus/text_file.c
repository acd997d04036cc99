/* text_file.c: text in any of Unicode's encodings, with bounded memory. */
#include "corpus/text_file.h"

#include <unistd.h>

#include "base/file.h"

/* In UTF-16, ASCII has a NUL on the same side of each character. */
static bool is_unmarked_utf16(struct document head)
{
    int64_t zeros[2] = {0};

    for (int64_t i = 0; i < head.size; i++)
        zeros[i % 2] += head.text[i] == '\0';
    return MAX(zeros[0], zeros[1]) > MAX(head.size / 4, 2) &&
           MIN(zeros[0], zeros[1]) <= head.size / 64;
}

static int check_head(const struct text_file *file, struct document head, struct error *err)
{
    static const struct {
        const char *start, *format;
    } signatures[] = {{"\x1f\x8b\x08", "gzip"}, {"\x28\xb5\x2f\xfd", "zstd"},
                      {"\3757zXZ", "xz"},       {"PK\3\4", "zip"},
                      {"PAR1\x15", "Parquet"},  {"\x93NUMPY", "NumPy"}};

    for (int i = 0; i < COUNT(signatures); i++)
        if (text_starts_with(head, text_of(signatures[i].start)))
            return FAIL(err, IN_FILE(file->path), "this is a %s file; unpack it to text or JSONL",
                        signatures[i].format);
    if (file->encoding.mark_bytes == 0 && is_unmarked_utf16(head))
        return FAIL(err, IN_FILE(file->path),
                    "every other byte is 0, as in UTF-16 without a byte-order mark, or in a token "
                    "file; convert it to UTF-8, or set data.format");
    return 0;
}

int text_file_open(const char *path, struct loc named_at, struct text_file *file, struct error *err)
{
    char bytes[512] = "";

    *file = (struct text_file){path};
    TRY(file_open(path, named_at, &file->fd, &file->size, err));

    struct document head = {path, bytes, MIN(file->size, COUNT(bytes))};
    int status = file_read_at(file->fd, path, bytes, head.size, 0, err);
    file->encoding = encoding_of(bytes, head.size);
    file->at = file->encoding.mark_bytes;
    memcpy(file->mark, bytes, sizeof file->mark);
    if (status == 0)
        status = check_head(file, head, err);
    if (status != 0)
        close(file->fd);
    return status;
}

/* Converts the piece as if it were a file, after leaving half a surrogate pair for the next. */
static int read_wide(struct arena *scratch, struct text_file *file, int64_t bytes,
                     struct document *piece, struct error *err)
{
    int mark = file->encoding.mark_bytes;
    char *text = memcpy(arena_alloc(scratch, mark + bytes + 1, 1), file->mark, (size_t)mark);

    TRY(file_read_at(file->fd, file->path, text + mark, bytes, file->at, err));
    if (file->encoding.unit == 2 && file->at + bytes < file->size &&
        (text[mark + bytes - 1 - file->encoding.big_endian] & 0xFC) == 0xD8)
        bytes -= 2;
    piece->size = mark + bytes;
    if (encoding_to_utf8(scratch, file->path, &text, &piece->size, err) != 0)
        return file->at == mark ? -1
                                : FAIL(err, IN_FILE(file->path),
                                       "the UTF-%d has a broken character between bytes %" PRId64
                                       " and %" PRId64 "; save it again as UTF-8",
                                       8 * file->encoding.unit, file->at, file->at + bytes);
    piece->text = text;
    file->at += bytes;
    return 0;
}

int text_file_read(struct arena *arena, struct text_file *file, int64_t bytes, byte_list *text,
                   struct error *err)
{
    struct arena scratch = {0};
    struct document piece;

    bytes = MIN(round_up(bytes, 4), file->size - file->at);
    if (file->encoding.unit == 1) {
        TRY(file_read_at(file->fd, file->path, bytes_room(arena, text, bytes), bytes, file->at,
                         err));
        text->count += (int)bytes;
        file->at += bytes;
        return 0;
    }

    int status = read_wide(&scratch, file, bytes, &piece, err);
    if (status == 0)
        bytes_add(arena, text, piece.text, piece.size);
    arena_free(&scratch);
    return status;
}
