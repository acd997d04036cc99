/* signature.c: a table of magic numbers. Each is long enough that no text starts with it. */
#include "os/signature.h"

#include <unistd.h>

#include "os/file.h"

struct magic {
    int offset, size;
    const char *bytes;
};

#define AT(offset_, literal)                                                 \
    {                                                                        \
        .offset = (offset_), .size = sizeof(literal) - 1, .bytes = (literal) \
    }

static const char unpack[] = "unpack it, and name what it holds";
static const char to_csv[] = "save the sheet as CSV, in UTF-8";
static const char to_parquet[] = "load it in Python, and save it with to_parquet() or to_json()";
static const char from_python[] =
    "load it in Python, and save tensors as safetensors, or rows as JSONL";
static const char export_rows[] = "export its rows as JSONL, CSV or Parquet";
static const char extract_text[] = "extract its text first";
static const char another[] = "name another file";
static const char download[] = "a download may have given an error page; fetch the raw file";

/* The first row whose magic numbers all match wins. */
static const struct {
    struct magic magic[2];
    struct signature signature;
} formats[] = {
    {{AT(0, "\x1f\x8b\x08")}, {.name = "a gzip file", .advice = unpack}},
    {{AT(0, "\x28\xb5\x2f\xfd")}, {.name = "a zstd file", .advice = unpack}},
    {{AT(0, "\3757zXZ\0")}, {.name = "an xz file", .advice = unpack}},
    {{AT(0, "BZh"), AT(4, "1AY&SY")}, {.name = "a bzip2 file", .advice = unpack}},
    {{AT(0, "\x04\x22\x4d\x18")}, {.name = "an LZ4 file", .advice = unpack}},
    {{AT(0, "LZIP\1")}, {.name = "an lzip file", .advice = unpack}},
    {{AT(0, "\x5d\0\0"), AT(5, "\xff\xff\xff\xff")}, {.name = "an LZMA file", .advice = unpack}},
    {{AT(0, "\x1f\x9d")}, {.name = "a file from compress(1)", .advice = unpack, .is_short = true}},
    {{AT(0, "\xff\6\0\0sNaPpY")}, {.name = "a Snappy file", .advice = unpack}},
    {{AT(0, "7z\xbc\xaf\x27\x1c")}, {.name = "a 7z archive", .advice = unpack}},
    {{AT(0, "Rar!\x1a\x07")}, {.name = "a RAR archive", .advice = unpack}},
    {{AT(257, "ustar\0")}, {.name = "a tar archive", .advice = unpack}},
    {{AT(257, "ustar  \0")}, {.name = "a tar archive", .advice = unpack}},
    {{AT(0, "PK\3\4")}, {.name = "a zip archive", .advice = unpack}},
    {{AT(0, "PK\5\6")}, {.name = "an empty zip archive", .advice = another}},
    {{AT(0, "\xd0\xcf\x11\xe0\xa1\xb1")},
     {.name = "an old Office file (xls or doc)", .advice = to_csv}},
    {{AT(0, "PAR1\x15")},
     {.name = "a Parquet file", .advice = "to read its rows, end its name in .parquet"}},
    {{AT(0, "ARROW1\0\0")}, {.name = "an Arrow (Feather) file", .advice = to_parquet}},
    {{AT(0, "FEA1\0\0")}, {.name = "a Feather file", .advice = to_parquet}},
    {{AT(0, "\xff\xff\xff\xff"), AT(7, "\0\x10\0\0\0")},
     {.name = "an Arrow stream, as save_to_disk() writes", .advice = to_parquet}},
    {{AT(0, "Obj\1")}, {.name = "an Avro file", .advice = export_rows}},
    {{AT(0, "SQLite format 3\0")}, {.name = "an SQLite database", .advice = export_rows}},
    {{AT(8, "DUCK"), AT(13, "\0\0\0")}, {.name = "a DuckDB database", .advice = export_rows}},
    {{AT(0, "\x89HDF\r\n")}, {.name = "an HDF5 file", .advice = from_python}},
    {{AT(0, "\x93NUMPY")},
     {.name = "a NumPy file", .advice = "write ids with tofile(), or tensors as safetensors"}},
    {{AT(0, "\x80\2\x8a\nl\xfc\x9c")},
     {.name = "a PyTorch pickle, from torch.save()", .advice = from_python}},
    {{AT(0, "\x80\2")}, {.name = "a Python pickle", .advice = from_python, .is_short = true}},
    {{AT(0, "\x80\3")}, {.name = "a Python pickle", .advice = from_python, .is_short = true}},
    {{AT(0, "\x80\4")}, {.name = "a Python pickle", .advice = from_python, .is_short = true}},
    {{AT(0, "\x80\5")}, {.name = "a Python pickle", .advice = from_python, .is_short = true}},
    {{AT(0, "GGUF"), AT(5, "\0\0\0")},
     {.name = "a GGUF model", .advice = "use the folder that it was made from"}},
    {{AT(0, "MMIDIDX\0")},
     {.name = "a Megatron index", .advice = "end its name in .idx, beside its .bin"}},
    {{AT(0, "%PDF-")}, {.name = "a PDF document", .advice = extract_text}},
    {{AT(0, "\x89PNG\r\n")}, {.name = "a PNG image", .advice = another}},
    {{AT(0, "\xff\xd8\xff")}, {.name = "a JPEG image", .advice = another}},
    {{AT(0, "\177ELF")}, {.name = "a program", .advice = another}},
    {{AT(0, "\0\5\x16\7")},
     {.name = "a macOS resource fork", .advice = "remove the files that start with ._"}},
    {{AT(0, "version https://git-lfs.github.com/spec/")},
     {.name = "a Git LFS pointer", .advice = "fetch the file itself with git lfs pull"}},
    {{AT(0, "{\\rtf1")}, {.name = "an RTF document", .advice = "save it as plain text"}},
    {{AT(0, "<!DOCTYPE html")}, {.name = "an HTML page", .advice = download, .is_text = true}},
    {{AT(0, "<!DOCTYPE HTML")}, {.name = "an HTML page", .advice = download, .is_text = true}},
    {{AT(0, "<!doctype html")}, {.name = "an HTML page", .advice = download, .is_text = true}},
    {{AT(0, "<html")}, {.name = "an HTML page", .advice = download, .is_text = true}},
    {{AT(0, "<HTML")}, {.name = "an HTML page", .advice = download, .is_text = true}},
    {{AT(0, "<?xml ")}, {.name = "an XML document", .advice = export_rows, .is_text = true}},
};

/* Zip archives, by the name of their first member. */
static const struct {
    const char *member;
    struct signature signature;
} zipped[] = {
    {"data.pkl", {.name = "a PyTorch pickle, from torch.save()", .advice = from_python}},
    {".npy", {.name = "a NumPy archive (npz)", .advice = from_python}},
    {"opendocument", {.name = "an OpenDocument file", .advice = to_csv}},
    {"[Content_Types].xml", {.name = "an Excel or Word file (xlsx, docx)", .advice = to_csv}},
    {"_rels/", {.name = "an Excel or Word file (xlsx, docx)", .advice = to_csv}},
    {"docProps/", {.name = "an Excel or Word file (xlsx, docx)", .advice = to_csv}},
    {"xl/", {.name = "an Excel workbook (xlsx)", .advice = to_csv}},
};

static bool has_magic(struct document head, struct magic magic)
{
    return !magic.bytes || (head.size >= magic.offset + magic.size &&
                            memcmp(head.text + magic.offset, magic.bytes, (size_t)magic.size) == 0);
}

const struct signature *signature_of(struct document head)
{
    static const struct signature safetensors = {
        .name = "a safetensors file",
        .advice = "to read its tensors, end its name in .safetensors"};
    enum { FIRST_MEMBER_END = 128 };

    /* First, as the length that it starts with can look like any short magic number. */
    if (has_magic(head, (struct magic)AT(4, "\0\0\0\0{\"")))
        return &safetensors;
    for (int i = 0; i < COUNT(zipped) && text_starts_with(head, text_of("PK\3\4")); i++)
        if (text_find(text_part(head, 0, MIN(head.size, FIRST_MEMBER_END)), 0,
                      text_of(zipped[i].member)) >= 0)
            return &zipped[i].signature;
    for (int i = 0; i < COUNT(formats); i++)
        if (has_magic(head, formats[i].magic[0]) && has_magic(head, formats[i].magic[1]))
            return &formats[i].signature;
    return NULL;
}

const struct signature *signature_of_file(const char *path)
{
    char head[SIGNATURE_BYTES];
    struct error unreadable;
    int64_t size;
    int fd;

    if (file_open(path, NOWHERE, &fd, &size, &unreadable) != 0)
        return NULL;
    size = pread(fd, head, sizeof head, 0);
    close(fd);
    return signature_of((struct document){.text = head, .size = MAX(size, 0)});
}
