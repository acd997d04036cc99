/* inspect.c: apt-train inspect. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "data/mix.h"
#include "report/say.h"
#include "text/escape.h"
#include "text/json_text.h"
#include "weights/checksums.h"
#include "weights/tensor_names.h"

/* The parameters' shapes, by name. Optimizer state has a slash in its name. */
static json_t *shapes_json(const struct pieces *pieces, int64_t *count)
{
    json_t *shapes = json_object();

    EACH (piece, pieces->sorted) {
        struct box whole;

        if (!is_parameter_name(piece.name) || json_object_get(shapes, piece.name))
            continue;

        json_t *shape = json_array();
        pieces_extent(pieces, piece.name, &whole);
        for (int d = 0; d < whole.ndims; d++)
            json_array_append_new(shape, json_integer(whole.at[d].end));
        json_object_set_new(shapes, piece.name, shape);
        *count += box_count(&whole);
    }
    return shapes;
}

static json_t *sources_json(const struct mix *mix)
{
    json_t *sources = json_array();

    EACH (place, mix->places)
        json_array_append_new(
            sources, json_pack("{s:o, s:f, s:I, s:I, s:I}", "name", json_legible(place.name),
                               "weight", place.weight, "samples", (json_int_t)place.samples,
                               "epoch", (json_int_t)place.epoch, "taken", (json_int_t)place.taken));
    return sources;
}

static json_t *checksum_json(uint64_t checksum)
{
    return json_sprintf("%016" PRIx64, checksum);
}

static json_t *description(const struct stored_weights *weights, int64_t *parameters,
                           int64_t *bytes)
{
    const struct manifest *m = &weights->manifest;
    json_t *shapes = shapes_json(&weights->pieces, parameters), *settings = json_object();
    json_t *attachments = json_object();

    EACH (file, m->files)
        *bytes += file.digest.bytes;
    EACH (entry, m->identity)
        json_object_set_new(settings, entry.name, json_legible(entry.text));
    EACH (file, m->attachments)
        json_object_set_new(attachments, file.name, json_integer(file.bytes));
    return json_pack("{s:o, s:i, s:I, s:I, s:I, s:i, s:I, s:o, s:o, s:o, s:o}", "checkpoint",
                     json_legible(m->folder), "format", m->format, "step",
                     (json_int_t)m->progress.step, "samples", (json_int_t)m->progress.samples,
                     "parameters", (json_int_t)*parameters, "files", m->files.count, "bytes",
                     (json_int_t)*bytes, "attachments", attachments, "amendments",
                     amendments_json(m->amendments), "settings", settings, "tensors", shapes);
}

static void describe(struct arena *arena, const struct stored_weights *weights,
                     const struct checksums *checksums, bool as_json)
{
    const struct manifest *m = &weights->manifest;
    int64_t parameters = 0, bytes = 0;
    json_t *root = description(weights, &parameters, &bytes);
    struct mix mix = mix_advance(arena, &m->mix, m->progress.samples);

    if (as_json) {
        json_object_set_new(root, "weights_checksum", checksum_json(checksums->weights));
        if (checksums->state)
            json_object_set_new(root, "state_checksum", checksum_json(checksums->state));
        json_object_set_new(root, "sources", sources_json(&mix));
        if (m->parent.path)
            json_object_set_new(root, "parent",
                                json_pack("{s:o, s:I}", "checkpoint", json_legible(m->parent.path),
                                          "step", (json_int_t)m->parent.step));
        if (m->base.loaded.count)
            json_object_set_new(root, "base", json_legible(m->base.path));
        json_print_line(stdout, root, 0);
    } else {
        printf("%s: step %" PRId64 ", after %" PRId64 " samples; format %d\n",
               escape_line(arena, m->folder), m->progress.step, m->progress.samples, m->format);
        printf("%s parameters in %zu tensors; %s in %d sound file%s\n",
               format_count((double)parameters).text,
               json_object_size(json_object_get(root, "tensors")), format_bytes(bytes).text,
               m->files.count, m->files.count == 1 ? "" : "s");
        printf("checksum of the weights: %016" PRIx64 "\n", checksums->weights);
        if (checksums->state)
            printf("checksum of the optimizer's state: %016" PRIx64 "\n", checksums->state);
        if (m->adapter)
            printf("an adapter of rank %" PRId64 " on %d layers, whose base is %s\n",
                   m->adapter->rank, m->adapter->layers.count,
                   m->base.loaded.count ? escape_line(arena, m->base.path) : "drawn from the seed");
        EACH (file, m->attachments)
            printf("with %s, %s\n", escape_line(arena, file.name), format_bytes(file.bytes).text);
        if (m->parent.path)
            printf("branched after step %" PRId64 " from %s\n", m->parent.step,
                   escape_line(arena, m->parent.path));
        EACH (amendment, m->amendments)
            printf("amended after step %" PRId64 ": %s\n", amendment.after_step,
                   escape_line(arena, amendment.changes));
        EACH (entry, m->identity)
            printf("  %-24s %s\n", escape_line(arena, entry.name), escape_line(arena, entry.text));
    }
    json_decref(root);
}

static int by_name(const void *left, const void *right)
{
    const struct named_checksum *a = left, *b = right;

    return strcmp(a->name, b->name);
}

/* Sorted, so that diff names the tensors in which two checkpoints differ. */
static void list_tensors(struct arena *arena, struct checksums *checksums, bool as_json)
{
    json_t *root = json_object();

    if (checksums->tensors.count)
        qsort(checksums->tensors.at, (size_t)checksums->tensors.count,
              sizeof *checksums->tensors.at, by_name);
    EACH (tensor, checksums->tensors)
        if (as_json)
            json_object_set_new(root, tensor.name, checksum_json(tensor.checksum));
        else
            printf("%016" PRIx64 "  %s\n", tensor.checksum, escape_line(arena, tensor.name));
    if (as_json)
        json_print_line(stdout, root, 0);
    json_decref(root);
}

static int open_checkpoint(struct invocation *call, struct stored_weights *weights)
{
    TRY(fetch_path(&call->fetcher, NEED_CONFIG, "PATH", &call->arguments.path, &call->err));
    if (weights_open_alone(call->arena, call->arguments.path, NOWHERE, weights, &call->err) != 0 &&
        !weights->is_hugging_face)
        return -1;
    if (!weights->is_checkpoint)
        return FAIL(&call->err, IN_FILE(call->arguments.path),
                    "this is %s; give a checkpoint or a run folder",
                    weights->is_hugging_face ? "a Hugging Face folder" : "one file");
    return 0;
}

static enum exit_status run(struct invocation *call)
{
    struct stored_weights weights;
    struct checksums checksums;

    if (open_checkpoint(call, &weights) != 0 ||
        checksums_of(call->arena, &weights, &checksums, &call->err) != 0)
        return EXIT_REFUSED;
    EACH (notice, weights.notices)
        say(call->comm, "warning: %s", notice);
    if (call->arguments.tensors)
        list_tensors(call->arena, &checksums, call->arguments.json);
    else
        describe(call->arena, &weights, &checksums, call->arguments.json);
    return EXIT_DONE;
}

const struct command command_inspect = {
    .name = "inspect",
    .options = " json tensors ",
    .path = PATH_REQUIRED,
    .run = run,
};
