/* test_formats.c: JSON, CSV and compressed files to rows; globs; and naming what is no data. */
#include <archive.h>
#include <archive_entry.h>
#include <unistd.h>

#include "os/file.h"
#include "os/glob.h"
#include "os/signature.h"
#include "readers/row_reader.h"
#include "unit/unit.h"

#define BYTES(literal)                                 \
    {                                                  \
        .text = (literal), .size = sizeof(literal) - 1 \
    }
#define MUST_READ(rows) ((const char *)must(f, (void *)(rows)))

/* Each row as LINE:JSON and a space, or NULL. */
static const char *rows_of(struct fixture *f, const char *name, struct document text)
{
    const char *path = fixture_write(f, name, text.text, text.size), *keys[] = {"text", "Body"};
    struct row_reader *reader;
    name_list rows = {0};
    struct raw_row row;
    int status = row_reader_open(&f->arena, path, NOWHERE, format_by_ending(name),
                                 (name_list){.at = keys, .count = COUNT(keys)}, &reader, &f->err);

    while (status == 0 && (status = reader->next(reader, &row, &f->err)) == 0 && row.json.text)
        PUSH(&f->arena, rows,
             arena_printf(&f->arena, "%d:%.*s", row.place.loc.line, (int)row.json.size,
                          row.json.text));
    reader->close(reader);
    return status == 0 ? join_texts(&f->arena, rows, " ") : NULL;
}

struct reading {
    const char *text, *expected; /* rows, or after a ! the refusal */
};

static void check_readings(struct fixture *f, const char *name, const struct reading *cases,
                           int count)
{
    for (const struct reading *c = cases; c < cases + count; c++) {
        const char *rows = rows_of(f, name, text_of(c->text));

        if (c->expected[0] == '!')
            assert_refused(f, !rows, c->expected + 1);
        else
            assert_string_equal(MUST_READ(rows), c->expected);
    }
}

TEST(json_rows_are_found_in_arrays_and_across_lines)
{
    static const struct reading cases[] = {
        {"[{\"a\":\"}]\\\"\\\\\"},{\"b\":[{},{}]}]", "1:{\"a\":\"}]\\\"\\\\\"} 1:{\"b\":[{},{}]}"},
        {"\xef\xbb\xbf[\r\n {\r\n  \"a\": NaN\r\n },\r\n {}\r\n]\r\n",
         "2:{\r\n  \"a\": NaN\r\n } 5:{}"},
        {"{\n\"a\":1\n}{\"b\":2}\n\n\xef\xbb\xbf[{}][]", "1:{\n\"a\":1\n} 3:{\"b\":2} 5:{}"},
        {"{\"a\":1\n{\"b\":\"x\n{}", "1:{\"a\":1 2:{\"b\":\"x 3:{}"}, /* broken ones stay apart */
        {" [ ] ", ""},
        {"[{},\n{}", "!a.json:2: |after row 2|cut short"},
        {"[{},", "!cut short"},
        {"[{}\n{}]", "!a.json:2: |comma|row 1"},
        {"[{},\n5]", "!a.json:2: row 2: |no JSON object"},
        {"{},\n{}", "!a.json:1: |a comma follows the row"},
        {"id,text\n", "!a.json:1: |.csv"},
        {"<!DOCTYPE html>", "!HTML"},
    };

    check_readings(f, "a.json", cases, COUNT(cases));
}

TEST(csv_cells_stay_text_and_faults_are_placed)
{
    static const struct reading cases[] = {
        {"a,b\n007,1.50\n2024-02-01,NULL\n",
         "2:{\"a\":\"007\",\"b\":\"1.50\"} 3:{\"a\":\"2024-02-01\",\"b\":\"NULL\"}"},
        {"\xef\xbb\xbf\"a\";b\r\n\"x\n\"\"y\"\";\";1,5\r\n\r\n;\r\n\"\"; z\n",
         "2:{\"a\":\"x\\n\\\"y\\\";\",\"b\":\"1,5\"} 6:{\"a\":null,\"b\":\" z\"}"},
        {"a\tb\r5\" disk\t#\r1\t",
         "2:{\"a\":\"5\\\" disk\",\"b\":\"#\"} 3:{\"a\":\"1\",\"b\":null}"},
        {"text\none, two; three\n\"a\nb\"\ntext",
         "2:{\"text\":\"one, two; three\"} 3:{\"text\":\"a\\nb\"} 5:{\"text\":\"text\"}"},
        {"sep=;\r\n\r\na,b;c\r\n1,2;3", "4:{\"a,b\":\"1,2\",\"c\":\"3\"}"},
        {"a, b\n1, 2\n3, \"4,5\"\n", "2:{\"a\":\"1\",\"b\":\"2\"} 3:{\"a\":\"3\",\"b\":\"4,5\"}"},
        {"TEXT,body\n1,2\n\xef\xbb\xbf\"TEXT\",body\n", "2:{\"text\":\"1\",\"Body\":\"2\"}"},
        {"Text,text\n1,2\n", "2:{\"Text\":\"1\",\"text\":\"2\"}"},
        {"", ""},
        {"a,b\n\"1\n\",2\n3\n", "!a.csv:4: |1 cell,|names 2"},
        {"a,b\n1,2,\n", "!a.csv:2: |3 cells|line 1"},
        {"a,b\n1,2\n3,\"4\n5,6\n", "!a.csv:3: |never closed"},
        {"a,b\n1,\"a\" \"b\"\n", "!a.csv:2: |closing quote"},
        {"a,b\n1,\"x\ncaf\xe9\"\n", "!a.csv:3: |Latin-1"},
        {"a,b,a\n", "!a.csv:1: |two columns|\"a\""},
        {"{\"a\": 1}\n", "!is JSON"},
    };
    static const struct document excel = BYTES("\xff\xfe"
                                               "a\0\t\0b\0\r\0\n\0\xe9\0\t\0"
                                               "1\0");

    check_readings(f, "a.csv", cases, COUNT(cases));
    assert_string_equal(MUST_READ(rows_of(f, "a.csv", excel)), "2:{\"a\":\"\u00e9\",\"b\":\"1\"}");
    assert_refused(f, !rows_of(f, "a.csv", text_part(excel, 0, excel.size - 1)),
                   "a.csv:2: |UTF-16");
}

/* The first window ends at byte 4096. */
TEST(a_row_is_the_same_wherever_the_window_ends)
{
    static const char *const cases[][3] = {
        {"a.csv", "a,b\r\n\"x\"\"\r\n\" ,y\r\nz,\"\"\r\n", "\"z\""},
        {"a.json", "[{\"a\":\"\\\\\\\"}\"} ,\r\n{\"z\":{}}]\xef\xbb\xbf{}", "\"z\""}};

    for (int i = 0; i < COUNT(cases); i++) {
        const char *whole = MUST_READ(rows_of(f, cases[i][0], text_of(cases[i][1])));

        assert_non_null(strstr(whole, cases[i][2]));
        for (int spaces = 4050; spaces <= 4096; spaces++) {
            const char *padded = arena_printf(&f->arena, "%*s%s", spaces, "", cases[i][1]);

            assert_string_equal(MUST_READ(rows_of(f, cases[i][0], text_of(padded))), whole);
        }
    }
}

static void add_compressed(struct fixture *f, int filter, const char *text, byte_list *out)
{
    struct archive *archive = archive_write_new();
    struct archive_entry *entry = archive_entry_new();
    size_t used;

    archive_entry_set_filetype(entry, AE_IFREG);
    archive_write_add_filter(archive, filter);
    archive_write_set_format_raw(archive);
    archive_write_set_bytes_per_block(archive, 0);
    archive_write_open_memory(archive, bytes_room(&f->arena, out, KIB), KIB, &used);
    assert_int_equal(archive_write_header(archive, entry), ARCHIVE_OK);
    archive_write_data(archive, text, strlen(text));
    archive_write_free(archive);
    archive_entry_free(entry);
    out->count += (int)used;
}

TEST(a_compressed_file_is_read_whole_or_refused)
{
    static const int filters[] = {ARCHIVE_FILTER_GZIP, ARCHIVE_FILTER_XZ, ARCHIVE_FILTER_BZIP2,
                                  ARCHIVE_FILTER_ZSTD};
    const char *both = "1:{\"a\":\"abcdef\"} 2:{\"b\":2}";

    for (int i = 0; i < COUNT(filters); i++) {
        byte_list file = {0};

        add_compressed(f, filters[i], "{\"a\":\"abcdef\"}\n", &file);

        int first = file.count;
        add_compressed(f, filters[i], "{\"b\":2}\n", &file);
        assert_string_equal(MUST_READ(rows_of(f, "a.jsonl", text_of_bytes(file))), both);
        for (int size = 1; size < file.count; size++)
            if (size != first && rows_of(f, "a.jsonl", text_part(text_of_bytes(file), 0, size)))
                FAIL_TEST("filter %d: %d of %d bytes are accepted", filters[i], size, file.count);
        /* libarchive writes zstd without its checksum. */
        for (int at = 0; filters[i] != ARCHIVE_FILTER_ZSTD && at < file.count; at++) {
            file.at[at] ^= 4;

            const char *rows = rows_of(f, "a.jsonl", text_of_bytes(file));
            assert_string_equal(rows ? rows : both, both);
            file.at[at] ^= 4;
        }
        bytes_add(&f->arena, &file, "{\"c\":3}\n", 8);
        assert_refused(f, !rows_of(f, "a.jsonl", text_of_bytes(file)), "a.jsonl: |damaged");
    }
}

TEST(endless_rows_and_endless_nothing_meet_limits)
{
    char *text = memset(arena_alloc(&f->arena, MOST_TEXT_BYTES + MIB, 1), '\n', 4 * MIB);

    assert_refused(f, !rows_of(f, "a.csv", text_of(text)), "blank rows|limit");
    for (int64_t at = 0; at < 4 * MIB; at++)
        text[at] = "[]"[at % 2];
    assert_refused(f, !rows_of(f, "a.json", text_of(text)), "empty arrays|limit");
    memset(text, 'a', MOST_TEXT_BYTES + MIB - 1);
    memcpy(text, "{}\n{\"", 5); /* NOLINT(bugprone-not-null-terminated-result) */
    assert_refused(f, !rows_of(f, "a.json", text_of(text)), "a.json:2: |128 MiB");
}

TEST(other_formats_are_named_and_text_is_not)
{
    static const struct {
        struct document head;
        const char *name;
    } cases[] = {
        {BYTES("PK\3\4..........................a.jsonl"), "zip"},
        {BYTES("PK\3\4..........................[Content_Types].xml"), "xlsx"},
        {BYTES("PK\3\4..........................archive/data.pkl"), "torch.save"},
        {BYTES("\x80\4\x95"), "pickle"},
        {BYTES("\x80\2\0\0\0\0\0\0{\"a"), "safetensors"},
        {BYTES("PAR1\x15\4"), "Parquet file; |.parquet"},
        {BYTES("\xff\xff\xff\xff\x70\0\0\0\x10\0\0\0"), "Arrow"},
        {BYTES("SQLite format 3\0"), "SQLite"},
        {BYTES("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"},
    };
    static const char *const texts[] = {"", "PAR1 is a gene", "BZh", "SQLite format 3 has",
                                        "GGUF is"};

    for (int i = 0; i < COUNT(cases); i++)
        assert_refused(f, !rows_of(f, "a.jsonl", cases[i].head), cases[i].name);
    for (int i = 0; i < COUNT(texts); i++)
        assert_null(signature_of(text_of(texts[i])));
}

static const char *matches(struct fixture *f, const char *folder, const char *pattern)
{
    name_list paths;

    assert_int_equal(glob_paths(&f->arena, folder, pattern, &paths, &f->err), 0);
    for (int i = 0; i < paths.count; i++)
        paths.at[i] += strlen(folder) + 1;
    return join_texts(&f->arena, paths, " ");
}

TEST(two_stars_are_any_depth_and_give_each_file_once)
{
    static const char *const files[] = {"a.txt",      "x/b.txt",  "x/y/c.txt", "x-1.txt",
                                        ".git/d.txt", "x/.e.txt", "x/f.md",    "x/g.txt/h"};
    const char *top = path_join(&f->arena, f->folder, "c[1]");
    const char *all = "a.txt x-1.txt x/b.txt x/y/c.txt";

    for (int i = 0; i < COUNT(files); i++) {
        const char *path = path_join(&f->arena, top, files[i]);

        assert_false(folder_create(path_folder(&f->arena, path), &f->err) ||
                     file_replace(path, "", 0, &f->err));
    }
    assert_false(symlink("..", path_join(&f->arena, top, "x/y/up")) ||
                 symlink("b.txt", path_join(&f->arena, top, "x/same.txt")));
    assert_string_equal(matches(f, top, "**/*.txt"), all);
    assert_string_equal(matches(f, top, "**.txt"), all);
    assert_string_equal(matches(f, top, "**/**/*.txt"), all);
    assert_string_equal(matches(f, top, "x/**"), "x/b.txt x/f.md x/g.txt/h x/y/c.txt");
    assert_string_equal(matches(f, top, "**/y/c.txt"), "x/y/c.txt");
    assert_string_equal(matches(f, top, "*/[bs]*.txt"), "x/b.txt x/same.txt");
    assert_string_equal(matches(f, top, "**/*.csv"), "");
}

SUITE(formats, CASE(json_rows_are_found_in_arrays_and_across_lines),
      CASE(csv_cells_stay_text_and_faults_are_placed),
      CASE(a_row_is_the_same_wherever_the_window_ends),
      CASE(a_compressed_file_is_read_whole_or_refused),
      CASE(endless_rows_and_endless_nothing_meet_limits),
      CASE(other_formats_are_named_and_text_is_not),
      CASE(two_stars_are_any_depth_and_give_each_file_once));
