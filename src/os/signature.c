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
    {{AT(0, "\x1f\x8b\x08")}, {"a gzip file", unpack}},
    {{AT(0, "\x28\xb5\x2f\xfd")}, {"a zstd file", unpack}},
    {{AT(0, "\3757zXZ\0")}, {"an xz file", unpack}},
    {{AT(0, "BZh"), AT(4, "1AY&SY")}, {"a bzip2 file", unpack}},
    {{AT(0, "\x04\x22\x4d\x18")}, {"an LZ4 file", unpack}},
    {{AT(0, "LZIP\1")}, {"an lzip file", unpack}},
    {{AT(0, "\x5d\0\0"), AT(5, "\xff\xff\xff\xff")}, {"an LZMA file", unpack}},
    {{AT(0, "\x1f\x9d")}, {"a file from compress(1)", unpack, .is_short = true}},
    {{AT(0, "\xff\6\0\0sNaPpY")}, {"a Snappy file", unpack}},
    {{AT(0, "7z\xbc\xaf\x27\x1c")}, {"a 7z archive", unpack}},
    {{AT(0, "Rar!\x1a\x07")}, {"a RAR archive", unpack}},
    {{AT(257, "ustar\0")}, {"a tar archive", unpack}},
    {{AT(257, "ustar  \0")}, {"a tar archive", unpack}},
    {{AT(0, "PK\3\4")}, {"a zip archive", unpack}},
    {{AT(0, "PK\5\6")}, {"an empty zip archive", another}},
    {{AT(0, "\xd0\xcf\x11\xe0\xa1\xb1")}, {"an old Office file (xls or doc)", to_csv}},
    {{AT(0, "PAR1\x15")}, {"a Parquet file", "to read its rows, end its name in .parquet"}},
    {{AT(0, "ARROW1\0\0")}, {"an Arrow (Feather) file", to_parquet}},
    {{AT(0, "FEA1\0\0")}, {"a Feather file", to_parquet}},
    {{AT(0, "\xff\xff\xff\xff"), AT(7, "\0\x10\0\0\0")},
     {"an Arrow stream, as save_to_disk() writes", to_parquet}},
    {{AT(0, "Obj\1")}, {"an Avro file", export_rows}},
    {{AT(0, "SQLite format 3\0")}, {"an SQLite database", export_rows}},
    {{AT(8, "DUCK"), AT(13, "\0\0\0")}, {"a DuckDB database", export_rows}},
    {{AT(0, "\x89HDF\r\n")}, {"an HDF5 file", from_python}},
    {{AT(0, "\x93NUMPY")}, {"a NumPy file", "write ids with tofile(), or tensors as safetensors"}},
    {{AT(0, "\x80\2\x8a\nl\xfc\x9c")}, {"a PyTorch pickle, from torch.save()", from_python}},
    {{AT(0, "\x80\2")}, {"a Python pickle", from_python, .is_short = true}},
    {{AT(0, "\x80\3")}, {"a Python pickle", from_python, .is_short = true}},
    {{AT(0, "\x80\4")}, {"a Python pickle", from_python, .is_short = true}},
    {{AT(0, "\x80\5")}, {"a Python pickle", from_python, .is_short = true}},
    {{AT(0, "GGUF"), AT(5, "\0\0\0")}, {"a GGUF model", "use the folder that it was made from"}},
    {{AT(0, "MMIDIDX\0")}, {"a Megatron index", "end its name in .idx, beside its .bin"}},
    {{AT(0, "%PDF-")}, {"a PDF document", extract_text}},
    {{AT(0, "\x89PNG\r\n")}, {"a PNG image", another}},
    {{AT(0, "\xff\xd8\xff")}, {"a JPEG image", another}},
    {{AT(0, "\177ELF")}, {"a program", another}},
    {{AT(0, "\0\5\x16\7")}, {"a macOS resource fork", "remove the files that start with ._"}},
    {{AT(0, "version https://git-lfs.github.com/spec/")},
     {"a Git LFS pointer", "fetch the file itself with git lfs pull"}},
    {{AT(0, "{\\rtf1")}, {"an RTF document", "save it as plain text"}},
    {{AT(0, "<!DOCTYPE html")}, {"an HTML page", download, .is_text = true}},
    {{AT(0, "<!DOCTYPE HTML")}, {"an HTML page", download, .is_text = true}},
    {{AT(0, "<!doctype html")}, {"an HTML page", download, .is_text = true}},
    {{AT(0, "<html")}, {"an HTML page", download, .is_text = true}},
    {{AT(0, "<HTML")}, {"an HTML page", download, .is_text = true}},
    {{AT(0, "<?xml ")}, {"an XML document", export_rows, .is_text = true}},
};

/* Zip archives, by the name of their first member. */
static const struct {
    const char *member;
    struct signature signature;
} zipped[] = {
    {"data.pkl", {"a PyTorch pickle, from torch.save()", from_python}},
    {".npy", {"a NumPy archive (npz)", from_python}},
    {"opendocument", {"an OpenDocument file", to_csv}},
    {"[Content_Types].xml", {"an Excel or Word file (xlsx, docx)", to_csv}},
    {"_rels/", {"an Excel or Word file (xlsx, docx)", to_csv}},
    {"docProps/", {"an Excel or Word file (xlsx, docx)", to_csv}},
    {"xl/", {"an Excel workbook (xlsx)", to_csv}},
};

static bool has_magic(struct document head, struct magic magic)
{
    return !magic.bytes || (head.size >= magic.offset + magic.size &&
                            memcmp(head.text + magic.offset, magic.bytes, (size_t)magic.size) == 0);
}

const struct signature *signature_of(struct document head)
{
    static const struct signature safetensors = {
        "a safetensors file", "to read its tensors, end its name in .safetensors"};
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
