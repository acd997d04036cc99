/* text_file.c: text in any of Unicode's encodings, with bounded memory. */
#include "readers/text_file.h"

#include "base/text.h"
#include "os/signature.h"

enum { HEAD_BYTES = 4096, LEAST_READ_BYTES = 256 * 1024, LONGEST_CHARACTER = 4 };

struct document text_file_window(const struct text_file *file)
{
    return text_part(text_of_bytes(file->text), file->taken, file->text.count);
}

static int64_t line_at(const struct text_file *file, int64_t offset)
{
    return file->line + text_count(text_part(text_file_window(file), 0, offset), text_of("\n"));
}

/* Room is left to count the lines of one more window. */
struct loc text_file_place(const struct text_file *file, int64_t offset)
{
    int64_t line = line_at(file, offset);

    return (struct loc){file->bytes.path, (int)MIN(line, INT32_MAX - MOST_TEXT_BYTES * 4)};
}

void text_file_take(struct text_file *file, int64_t bytes)
{
    file->line = line_at(file, bytes);
    file->taken += (int)bytes;
}

static void drop_start(byte_list *list, int64_t bytes)
{
    list->count -= (int)bytes;
    memmove(list->at, list->at + bytes, (size_t)list->count + 1);
}

static int read_into(struct text_file *file, byte_list *list, int64_t bytes, struct error *err)
{
    int64_t got;

    TRY(decompressor_read(&file->bytes, bytes_room(&file->arena, list, bytes), bytes, &got, err));
    list->count += (int)got;
    list->at[list->count] = '\0';
    file->has_ended = got < bytes;
    return 0;
}

static int convert(struct text_file *file, struct error *err)
{
    struct arena scratch = {0};
    struct document rest = {
        .name = file->bytes.path, .text = file->unconverted.at, .size = file->unconverted.count};
    struct document out;
    int status = encoding_convert(&scratch, file->encoding, &rest, &out, err);

    if (status == 0)
        bytes_add(&file->arena, &file->text, out.text, out.size);
    arena_free(&scratch);
    TRY(status);
    drop_start(&file->unconverted, file->unconverted.count - rest.size);
    if (rest.size >= (file->has_ended ? 1 : LONGEST_CHARACTER))
        return encoding_refuse(file->encoding, text_file_place(file, text_file_window(file).size),
                               err);
    return 0;
}

int text_file_widen(struct text_file *file, int64_t bytes, const char *unit, struct error *err)
{
    int64_t held = text_file_window(file).size;

    if (held >= MOST_TEXT_BYTES)
        return FAIL(err, text_file_place(file, 0), "over %s pass without the end of a %s",
                    format_bytes(MOST_TEXT_BYTES).text, unit);
    drop_start(&file->text, file->taken);
    file->taken = 0;
    bytes = MAX(MAX(bytes, LEAST_READ_BYTES), MIN(held, MOST_TEXT_BYTES - held));
    if (!file->encoding.name)
        return read_into(file, &file->text, bytes, err);
    TRY(read_into(file, &file->unconverted, bytes, err));
    return convert(file, err);
}

/* In UTF-16, ASCII has a NUL on the same side of each character. */
static bool is_unmarked_utf16(struct document head)
{
    int64_t zeros[2] = {0};

    for (int64_t i = 0; i < head.size; i++)
        zeros[i % 2] += head.text[i] == '\0';
    return MAX(zeros[0], zeros[1]) > MAX(head.size / 4, 2) &&
           MIN(zeros[0], zeros[1]) <= head.size / 64;
}

static int check_head(const struct text_file *file, enum data_format format, struct error *err)
{
    struct document head = text_file_window(file);
    struct loc loc = IN_FILE(file->bytes.path);

    head.size = MIN(head.size, SIGNATURE_BYTES);

    const struct signature *signature = signature_of(head);
    if (signature && !(signature->is_text && format == FORMAT_TEXT))
        return FAIL(err, loc, "this is %s%s; %s", signature->name,
                    file->bytes.compression ? ", compressed" : "", signature->advice);
    if (file->encoding.mark_bytes == 0 && is_unmarked_utf16(head))
        return FAIL(err, loc,
                    "every other byte is 0, as in UTF-16 without a byte-order mark, or in a token "
                    "file; convert it to UTF-8, or set data.format");
    return 0;
}

int text_file_open(const char *path, struct loc named_at, enum data_format format,
                   struct text_file *file, struct error *err)
{
    *file = (struct text_file){.line = 1};
    TRY(decompressor_open(&file->arena, path, named_at, &file->bytes, err));
    TRY(read_into(file, &file->text, HEAD_BYTES, err));
    file->encoding = encoding_of(file->text.at, file->text.count);
    drop_start(&file->text, file->encoding.mark_bytes);
    if (file->encoding.name) {
        file->unconverted = file->text;
        file->text = (byte_list){0};
        TRY(convert(file, err));
    }
    return check_head(file, format, err);
}

void text_file_close(struct text_file *file)
{
    decompressor_close(&file->bytes);
    arena_free(&file->arena);
}
