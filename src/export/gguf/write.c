/* write.c: streams a GGUF export's tensors from their pieces to its file. */
#include <fcntl.h>
#include <math.h>
#include <unistd.h>

#include "console/console.h"
#include "export/gguf/gguf.h"
#include "export/merge.h"
#include "os/file.h"

enum { BLOCK_ELEMENTS = 1 << 22 };

struct writing {
    const struct gguf_export *export;
    int fd;
    struct bar bar; /* in elements */
    int64_t done;
    struct error *err;
};

static int write_bytes(const struct writing *w, const void *data, int64_t bytes)
{
    return file_write_all(w->fd, w->export->path, data, bytes, w->err);
}

static int64_t run_length(struct reorder order)
{
    return MAX(order.first * order.second * order.size, 1);
}

/* Which of our rows, or columns, the file has at this index. */
static int64_t source_of(struct reorder order, int64_t index)
{
    if (!order.size)
        return index;

    int64_t block = index / order.size, at = block % (order.first * order.second);
    block += at % order.first * order.second + at / order.first - at;
    return block * order.size + index % order.size;
}

static int read_block(const struct writing *w, const struct gguf_part *part,
                      const struct box *block, float *data)
{
    int64_t count = box_count(block);

    if (part->values)
        memcpy(data, part->values + box_offset(&part->box, block), (size_t)count * sizeof *data);
    else
        TRY(merge_read(w->export->weights, part->name, block, data, w->err));
    for (int64_t i = 0; (part->is_log || part->factor != 1) && i < count; i++)
        data[i] = (float)((part->is_log ? expf(data[i]) : data[i]) * part->factor);
    return 0;
}

static int refuse_value(const struct writing *w, const char *name, enum gguf_type type, float value)
{
    if (!isfinite(value))
        return FAIL(w->err, NOWHERE, "%s holds %g; export weights that are finite", name, value);
    return FAIL(w->err, NOWHERE, "%s holds %g, which is beyond %s; choose a wider type", name,
                value, gguf_type_name(type));
}

/* A block of rows at a time, which no run of the order crosses. */
static int write_part(struct writing *w, struct arena *scratch, const struct gguf_part *part,
                      enum gguf_type type)
{
    struct range rows = part->box.at[0];
    int64_t width = box_count(&part->box) / range_size(rows);
    int64_t most =
        MIN(range_size(rows), round_up(ceil_div(BLOCK_ELEMENTS, width), run_length(part->rows)));
    int64_t row_bytes = gguf_bytes(type, width);
    float *data = NEW_ARRAY(scratch, float, most *width);
    float *x = NEW_ARRAY(scratch, float, width);
    char *encoded = arena_alloc(scratch, most, (size_t)row_bytes);

    for (int64_t begin = rows.begin; begin < rows.end; begin += most) {
        int64_t count = MIN(most, rows.end - begin);
        struct box block = part->box;

        block.at[0] = (struct range){begin, begin + count};
        TRY(read_block(w, part, &block, data));
        for (int64_t row = 0; row < count; row++) {
            const float *ours = data + source_of(part->rows, row) * width;

            for (int64_t i = 0; i < width; i++)
                x[i] = ours[source_of(part->columns, i)];

            int64_t beyond = gguf_encode(type, x, width, encoded + row * row_bytes);
            if (beyond >= 0)
                return refuse_value(w, part->name, type, x[beyond]);
        }
        TRY(write_bytes(w, encoded, count * row_bytes));
        w->done += count * width;
        bar_advance(&w->bar, w->done);
    }
    return 0;
}

static int write_tensor(struct writing *w, const struct gguf_tensor *tensor)
{
    static const char padding[GGUF_ALIGNMENT];
    int64_t bytes = gguf_bytes(tensor->type, box_count(&tensor->box));

    EACH (part, tensor->parts) {
        struct arena scratch = {0};
        int status = write_part(w, &scratch, &part, tensor->type);

        arena_free(&scratch);
        TRY(status);
    }
    return write_bytes(w, padding, round_up(bytes, GGUF_ALIGNMENT) - bytes);
}

static int write_all(struct writing *w)
{
    struct document header = gguf_header_bytes(&w->export->header);

    TRY(write_bytes(w, header.text, header.size));
    EACH (tensor, w->export->tensors)
        TRY(write_tensor(w, &tensor));
    return fsync(w->fd) == 0 ? 0 : FAIL_SYSTEM(w->err, "write", w->export->path);
}

static int write_draft(struct gguf_export *export, struct error *err)
{
    const char *draft = output_path(&export->output, path_name(export->path));
    struct writing w = {.export = export,
                        .fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666),
                        .bar = {.label = "exporting"},
                        .err = err};

    if (w.fd < 0)
        return FAIL_SYSTEM(err, "create", export->path);
    EACH (tensor, export->tensors)
        w.bar.total += box_count(&tensor.box);

    int status = write_all(&w);
    bar_end();
    if (close(w.fd) != 0 && status == 0)
        return FAIL_SYSTEM(err, "write", export->path);
    return status;
}

int gguf_write(struct gguf_export *export, struct error *err)
{
    int status = write_draft(export, err);

    if (status == 0)
        status = output_publish(&export->output, err);
    output_close(&export->output);
    return status;
}
