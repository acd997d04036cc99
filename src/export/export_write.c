/* export_write.c: streams an export's tensors from their pieces to its files. */
#include "console/console.h"
#include "export/export.h"
#include "export/merge.h"
#include "os/file.h"
#include "weights/hf_folder.h"
#include "weights/peft_folder.h"

enum { BLOCK_ELEMENTS = 1 << 22 };

struct writing {
    const struct export *export;
    struct arena *arena;
    struct output *output;
    struct tensor_stream stream;
    struct bar bar; /* in elements */
    int64_t done;
    struct error *err;
};

static int read_part(const struct writing *w, const struct export_part *part, const struct box *box,
                     float *data)
{
    const struct stored_weights *weights = w->export->weights;

    if (part->is_zero)
        return 0;
    return w->export->format == EXPORT_PEFT
               ? weight_read(&weights->pieces, part->name, box, data, w->err)
               : merge_read(weights, part->name, box, data, w->err);
}

static int write_transposed(struct writing *w, struct arena *scratch,
                            const struct export_tensor *tensor)
{
    int64_t rows = range_size(tensor->box.at[0]), columns = range_size(tensor->box.at[1]);
    float *data = NEW_ARRAY(scratch, float, rows *columns), *next = data;

    EACH (part, tensor->parts) {
        TRY(read_part(w, &part, &part.box, next));
        next += box_count(&part.box);
    }
    for (int64_t row = 0; row < rows; row++)
        TRY(tensor_stream_put(&w->stream, tensor->name, data + row, columns, rows, w->err));
    return 0;
}

static int write_interleaved(struct writing *w, struct arena *scratch,
                             const struct export_tensor *tensor)
{
    int64_t count = range_size(tensor->matrices.at[0]), each = box_count(&tensor->box) / count;
    float *data = NEW_ARRAY(scratch, float, box_count(&tensor->box));

    EACH (part, tensor->parts) {
        float *own = NEW_ARRAY(scratch, float, box_count(&part.box));

        TRY(read_part(w, &part, &part.box, own));
        for (struct box_walk walk = box_walk_start(&part.place, &part.place, &tensor->matrices);
             box_walk_next(&walk);)
            memcpy(data + walk.offset[1], own + walk.offset[0], (size_t)walk.length * sizeof *own);
    }
    for (int64_t i = 0; i < each; i++)
        TRY(tensor_stream_put(&w->stream, tensor->name, data + i, count, each, w->err));
    return 0;
}

/* A block of rows at a time. */
static int write_part(struct writing *w, struct arena *scratch, const struct export_part *part,
                      bool minus_one)
{
    struct range rows = part->box.ndims ? part->box.at[0] : (struct range){0, 1};
    int64_t count = box_count(&part->box);

    if (count == 0)
        return 0;

    int64_t width = count / range_size(rows);
    int64_t block_rows = MIN(range_size(rows), ceil_div(BLOCK_ELEMENTS, width));
    float *data = NEW_ARRAY(scratch, float, (block_rows * width));
    for (int64_t row = rows.begin; row < rows.end; row += block_rows) {
        struct box block = part->box;

        block.at[0] = (struct range){row, MIN(row + block_rows, rows.end)};
        TRY(read_part(w, part, &block, data));
        for (int64_t i = 0; minus_one && i < box_count(&block); i++)
            data[i] -= 1;
        TRY(tensor_stream_put(&w->stream, part->name, data, box_count(&block), 1, w->err));
    }
    return 0;
}

static int write_tensor(struct writing *w, const struct export_tensor *tensor)
{
    struct arena scratch = {0};
    int status = 0;

    if (tensor->transposed)
        status = write_transposed(w, &scratch, tensor);
    else if (tensor->matrices.ndims)
        status = write_interleaved(w, &scratch, tensor);
    else
        for (int i = 0; status == 0 && i < tensor->parts.count; i++)
            status = write_part(w, &scratch, &tensor->parts.at[i], tensor->minus_one);
    arena_free(&scratch);
    w->done += box_count(&tensor->box);
    bar_advance(&w->bar, w->done);
    return status;
}

static int write_file(struct writing *w, const char *name, struct range which)
{
    const struct export_tensor *tensors = w->export->tensors.at + which.begin;
    int count = (int)range_size(which), status = 0;
    struct tensor_to_save *headers = NEW_ARRAY(w->arena, struct tensor_to_save, count);
    struct error later;

    for (int i = 0; i < count; i++)
        headers[i] = (struct tensor_to_save){.name = tensors[i].name, .box = tensors[i].box};
    TRY(tensor_stream_open(output_path(w->output, name), headers, count, w->export->dtype,
                           &w->stream, w->err));
    for (int i = 0; status == 0 && i < count; i++)
        status = write_tensor(w, &tensors[i]);
    return tensor_stream_close(&w->stream, status == 0 ? w->err : &later) == 0 ? status : -1;
}

static int write_text(struct writing *w, struct document text)
{
    return file_replace(output_path(w->output, text.name), text.text, text.size, w->err);
}

/* The tensors of each file. */
static range_list split(const struct writing *w)
{
    const struct export *e = w->export;
    range_list files = {0};
    int64_t bytes = 0;

    PUSH(w->arena, files, (struct range){0});
    EACH (tensor, e->tensors) {
        int64_t size = box_count(&tensor.box) * dtype_size(e->dtype);

        if (e->file_bytes && bytes > 0 && bytes + size > e->file_bytes) {
            PUSH(w->arena, files, (struct range){tensor_index, tensor_index});
            bytes = 0;
        }
        files.at[files.count - 1].end++;
        bytes += size;
    }
    return files;
}

static const char *file_name(const struct writing *w, range_list files, int index)
{
    if (files.count == 1)
        return w->export->format == EXPORT_PEFT ? PEFT_WEIGHTS : HF_WEIGHTS;
    return arena_printf(w->arena, "model-%05d-of-%05d.safetensors", index + 1, files.count);
}

static int write_index(struct writing *w, range_list files)
{
    json_t *map = json_object();
    json_t *index =
        json_pack("{s:{s:I}, s:o}", "metadata", "total_size",
                  (json_int_t)w->done * dtype_size(w->export->dtype), "weight_map", map);

    EACH (file, files)
        for (int64_t i = file.begin; i < file.end; i++)
            json_object_set_new(map, w->export->tensors.at[i].name,
                                json_string(file_name(w, files, file_index)));

    const char *text = json_text(w->arena, index);
    json_decref(index);
    return write_text(
        w, (struct document){.name = HF_INDEX, .text = text, .size = (int64_t)strlen(text)});
}

static int write_all(struct writing *w)
{
    range_list files = split(w);

    EACH (file, files)
        TRY(write_file(w, file_name(w, files, file_index), file));
    if (files.count > 1)
        TRY(write_index(w, files));
    EACH (text, w->export->texts)
        TRY(write_text(w, text));
    return 0;
}

int export_write(struct export *export, struct error *err)
{
    struct writing w = {.export = export,
                        .arena = export->arena,
                        .output = &export->output,
                        .bar = {.label = "exporting"},
                        .err = err};

    EACH (tensor, export->tensors)
        w.bar.total += box_count(&tensor.box);

    int status = write_all(&w);
    bar_end();
    if (status == 0)
        status = output_publish(w.output, err);
    output_close(w.output);
    return status;
}
