/* token_file.c: the headers of other trainers' token files. Integers are little-endian. */
#include "sources/token_file.h"

#include <unistd.h>

#include "os/file.h"
#include "readers/format.h"
#include "sources/token_record.h"

enum { LLMC_U16 = 20240520, LLMC_EVALUATION = 20240522, LLMC_U32 = 20240801, LLMC_HEADER = 1024 };

/* Then come i32 lengths and i64 first bytes, by sequence, and each document's first sequence. */
struct __attribute__((packed)) index_header {
    char magic[9];
    uint64_t version;
    uint8_t type;
    uint64_t sequences, document_bounds;
};

enum { TYPE_I32 = 4, TYPE_U16 = 8, RUN = 4096, MOST_CHECKED_SEQUENCES = 1 << 22 };
static const char index_magic[9] = "MMIDIDX\0";
static const int64_t LENGTHS_AT = sizeof(struct index_header);

bool llmc_has_magic(int fd)
{
    int32_t magic = 0;

    return pread(fd, &magic, sizeof magic, 0) == sizeof magic &&
           (magic == LLMC_U16 || magic == LLMC_U32 || magic == LLMC_EVALUATION);
}

int llmc_check_header(int fd, const char *path, struct token_layout *layout, struct error *err)
{
    struct {
        uint32_t magic, version, count;
    } header;

    if (!llmc_has_magic(fd)) {
        TRY(format_refuse_known(path, true, err));
        return FAIL(err, IN_FILE(path), "this is no llm.c shard; check data.format");
    }
    TRY(file_read_at(fd, path, &header, sizeof header, 0, err));
    if (header.magic == LLMC_EVALUATION)
        return FAIL(err, IN_FILE(path), "this is an llm.c evaluation file; name a shard of tokens");
    if (header.version != (header.magic == LLMC_U16 ? 1 : 7))
        return FAIL(err, IN_FILE(path), "version %u of this llm.c format is not known",
                    header.version);
    *layout = (struct token_layout){
        .offset = LLMC_HEADER, .count = header.count, .width = header.magic == LLMC_U16 ? 2 : 4};

    int64_t size = descriptor_stamp(fd).bytes;
    int64_t expected = LLMC_HEADER + layout->count * layout->width;
    if (size != expected)
        return FAIL(err, IN_FILE(path),
                    "its size is %" PRId64 " bytes, but the %" PRId64
                    " tokens of its header make %" PRId64 "; copy or write it again",
                    size, layout->count, expected);
    return 0;
}

const char *megatron_path(struct arena *arena, const char *path, const char *ending)
{
    bool has_ending = ends_with(path, ".bin") || ends_with(path, ".idx");

    return arena_printf(arena, "%.*s%s", (int)strlen(path) - 4 * has_ending, path, ending);
}

/* *end is where the first of them must start, or -1 for anywhere; it moves past the last. */
static int check_sequences(int fd, const char *path, int64_t total, struct range taken, int width,
                           int64_t *end, struct error *err)
{
    int32_t lengths[RUN];
    int64_t starts[RUN];

    for (int64_t at = taken.begin; at < taken.end; at += RUN) {
        int64_t run = MIN(RUN, taken.end - at);

        TRY(file_read_at(fd, path, lengths, 4 * run, LENGTHS_AT + 4 * at, err));
        TRY(file_read_at(fd, path, starts, 8 * run, LENGTHS_AT + 4 * total + 8 * at, err));
        for (int64_t i = 0; i < run; i++) {
            if (lengths[i] < 0 || starts[i] < 0 || starts[i] > INT64_MAX / 2 ||
                (*end >= 0 && starts[i] != *end))
                return FAIL(err, IN_FILE(path),
                            "sequence %" PRId64 " does not follow the one before; the index is "
                            "damaged",
                            at + i);
            *end = starts[i] + (int64_t)lengths[i] * width;
        }
    }
    return 0;
}

int megatron_check_index(int fd, const char *path, int64_t bin_bytes, struct token_layout *layout,
                         struct error *err)
{
    static const int widths[] = {0, 1, 1, 2, 4, 8, 0, 0, 2};
    struct index_header header;
    uint64_t size = (uint64_t)descriptor_stamp(fd).bytes;

    TRY(file_read_at(fd, path, &header, sizeof header, 0, err));
    if (memcmp(header.magic, index_magic, sizeof index_magic - 1) != 0)
        TRY(format_refuse_known(path, true, err));
    if (memcmp(header.magic, index_magic, sizeof index_magic) != 0 || header.version != 1)
        return FAIL(err, IN_FILE(path), "this is no Megatron index of version 1");
    if (header.type >= COUNT(widths) || !widths[header.type])
        return FAIL(err, IN_FILE(path), "its type, %d, is none of the integer types", header.type);
    if (header.sequences > size / 12 || header.document_bounds > size / 8 ||
        sizeof header + 12 * header.sequences + 8 * header.document_bounds != size)
        return FAIL(err, IN_FILE(path),
                    "its size, %" PRIu64 " bytes, does not fit its %" PRIu64
                    " sequences; copy or write it again",
                    size, header.sequences);

    int64_t total = (int64_t)header.sequences, end = 0;
    int width = widths[header.type];
    TRY(check_sequences(fd, path, total, (struct range){0, MIN(total, MOST_CHECKED_SEQUENCES)},
                        width, &end, err));
    if (total > MOST_CHECKED_SEQUENCES) {
        end = -1;
        TRY(check_sequences(fd, path, total, (struct range){total - 1, total}, width, &end, err));
    }
    if (end != bin_bytes || end % width != 0)
        return FAIL(err, IN_FILE(path),
                    "it describes %" PRId64 " bytes, but the size of the .bin is %" PRId64
                    "; copy or write both again",
                    end, bin_bytes);
    *layout = (struct token_layout){.offset = 0,
                                    .count = end / width,
                                    .width = width,
                                    .is_signed = header.type != 1 && header.type != TYPE_U16};
    return 0;
}

static int width_of(const struct megatron_writer *writer)
{
    return tokenizer_size(writer->tokenizer) <= 1 << 16 ? 2 : 4;
}

static const char *draft_path(struct arena *arena, struct megatron_writer *writer,
                              const char *ending)
{
    return output_path(&writer->output, path_name(megatron_path(arena, writer->prefix, ending)));
}

/* The index is last, as readers know a pair by it. */
int megatron_begin(struct arena *arena, struct megatron_writer *writer, struct error *err)
{
    TRY(output_open_files(&writer->output, megatron_path(arena, writer->prefix, ".bin"), err));
    writer->record_path = draft_path(arena, writer, RECORD_ENDING);
    TRY(draft_open(&writer->bin, draft_path(arena, writer, ".bin"), err));
    TRY(draft_open(&writer->index, draft_path(arena, writer, ".idx"), err));
    return draft_write(&writer->index, &(struct index_header){.magic = {0}}, LENGTHS_AT, err);
}

static int end_sequence(struct megatron_writer *writer, struct error *err)
{
    TRY(draft_write(&writer->index, &writer->length, sizeof writer->length, err));
    writer->sequences++;
    writer->length = 0;
    return 0;
}

int megatron_add(struct megatron_writer *writer, const int32_t *ids, int count, bool ends_document,
                 struct error *err)
{
    if (count > INT32_MAX - writer->length) /* too long for one, so it becomes several */
        TRY(end_sequence(writer, err));
    writer->length += count;
    writer->tokens += count;
    TRY(draft_write_ids(&writer->bin, ids, count, width_of(writer), err));
    return ends_document ? end_sequence(writer, err) : 0;
}

static int finish_index(struct megatron_writer *writer, struct error *err)
{
    struct index_header header = {.magic = "",
                                  .version = 1,
                                  .type = width_of(writer) == 2 ? TYPE_U16 : TYPE_I32,
                                  .sequences = (uint64_t)writer->sequences,
                                  .document_bounds = (uint64_t)writer->sequences + 1};
    int32_t lengths[RUN];
    int64_t start = 0;

    for (int64_t i = 0; i < writer->sequences; i++) {
        if (i % RUN == 0)
            TRY(draft_read_at(&writer->index, lengths, 4 * MIN(RUN, writer->sequences - i),
                              LENGTHS_AT + 4 * i, err));
        TRY(draft_write(&writer->index, &start, sizeof start, err));
        start += (int64_t)lengths[i % RUN] * width_of(writer);
    }
    for (int64_t i = 0; i <= writer->sequences; i++)
        TRY(draft_write(&writer->index, &i, sizeof i, err));
    memcpy(header.magic, index_magic, sizeof index_magic);
    return draft_finish(&writer->index, &header, sizeof header, err);
}

int megatron_commit(struct megatron_writer *writer, struct error *err)
{
    TRY(draft_finish(&writer->bin, "", 0, err));
    TRY(finish_index(writer, err));
    TRY(token_record_write(writer->record_path, writer->bin.path, writer->tokenizer,
                           writer->tokenizer_path, err));
    return output_publish(&writer->output, err);
}

void megatron_close(struct megatron_writer *writer)
{
    draft_close(&writer->bin);
    draft_close(&writer->index);
    output_close(&writer->output);
}
