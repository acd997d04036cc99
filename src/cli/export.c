/* export.c: apt-train export. */
#include "export/export.h"

#include "checkpoint/run_folder.h"
#include "cli/cli.h"
#include "export/gguf/gguf.h"
#include "os/file.h"
#include "report/say.h"
#include "weights/base.h"

static const int64_t HF_FILE_BYTES = 5000000000;

enum { FORMAT_GGUF = EXPORT_PEFT + 1 };

struct request {
    int format; /* an enum export_format, or FORMAT_GGUF */
    int type;   /* an enum gguf_type, whose first are those of enum dtype */
    struct stored_weights weights;
};

static int read_request(struct invocation *call, struct request *r)
{
    const struct arguments *a = &call->arguments;

    if (!a->to || !*a->to)
        return FAIL(&call->err, NOWHERE,
                    "export needs a folder or a file to write; give --to DIR or --to NAME.gguf");
    r->format = ends_with(a->to, ".gguf") || ends_with(a->to, ".GGUF") ? FORMAT_GGUF : EXPORT_HF;
    r->type = -1;
    TRY(argument_choice("--format", a->format, "hf safetensors peft gguf", &r->format, &call->err));
    TRY(argument_choice("--dtype", a->dtype, "f32|fp32|float32 bf16|bfloat16 f16|fp16|float16 q8_0",
                        &r->type, &call->err));
    if (r->type == GGUF_Q8_0 && r->format != FORMAT_GGUF)
        return FAIL(&call->err, NOWHERE, "only GGUF has --dtype q8_0; give --to NAME.gguf");
    TRY(invocation_fetch(call, NEED_MODEL));
    TRY(weights_open(call->arena, a->path, a->base, NOWHERE, &r->weights, &call->err));
    TRY(base_verify(call->comm, &r->weights, NULL, &call->err));
    if (a->tokenizer)
        TRY(weights_replace_tokenizer(call->arena, a->tokenizer, &r->weights, &call->err));
    EACH (notice, r->weights.notices)
        say(call->comm, "warning: %s", notice);
    if (r->type < 0) /* an adapter is small, and PEFT keeps it in fp32 too */
        r->type = (int)(r->format == EXPORT_PEFT ? DTYPE_F32 : r->weights.dtype);
    return 0;
}

/* A checkpoint may have been copied away, and its best may have been pruned since. */
static void note_best(const struct invocation *call, const struct manifest *manifest)
{
    struct arena *arena = call->arena;
    int64_t best = manifest->progress.best_step;

    if (!best || best == manifest->progress.step)
        return;

    const char *run = path_folder(arena, path_resolved(arena, manifest->folder));
    const char *path = run_best_path(arena, run, best);
    say(call->comm, "note: step %" PRId64 " had the lowest validation loss; to export it, give %s",
        best, path_exists(path) ? path : "its checkpoint");
}

static void report(const struct invocation *call, const struct request *r, const char *architecture,
                   int tensor_count)
{
    const struct stored_weights *weights = &r->weights;
    const char *type = gguf_type_name((enum gguf_type)r->type);

    if ((weights->is_checkpoint || weights->adapter) && r->type != DTYPE_F32 &&
        !call->arguments.dtype)
        say(call->comm,
            "note: rounding to %s, the type that was loaded, can undo small updates; "
            "--dtype f32 keeps them",
            type);
    note_best(call, &weights->manifest);
    say(call->comm, "exported %s to %s: %s%s, %d tensors in %s", weights->pieces.source,
        call->arguments.to,
        !weights->adapter          ? ""
        : r->format == EXPORT_PEFT ? "an adapter for "
                                   : "merged, ",
        architecture ? architecture : "parameters by name", tensor_count, type);
}

static void give_notices(const struct invocation *call, const struct export *export)
{
    const struct stored_weights *weights = export->weights;
    document_list tokenizer = weights_tokenizer_files(call->arena, weights);
    const char *kind = tokenizer_class(call->arena, tokenizer);

    EACH (notice, export->notices)
        say(call->comm, "warning: %s", notice);
    if (export->format == EXPORT_PEFT && weights->manifest.storage.count)
        say(call->comm,
            "note: the adapter was trained on a base in %s, which a PEFT folder does not record; "
            "load the base so, for the same results",
            weights->manifest.storage.at[0].text);
    if (export->architecture && !tokenizer.count)
        say(call->comm, "note: the weights come without a tokenizer; --tokenizer adds one");
    if (export->architecture && starts_with(export->architecture, "Qwen2For") && *kind &&
        !starts_with(kind, "Qwen2"))
        say(call->comm, "warning: for this architecture AutoTokenizer splits text by Qwen's rules, "
                        "which are not this tokenizer's; load it with PreTrainedTokenizerFast");
}

static enum exit_status write_folder(struct invocation *call, const struct request *r)
{
    struct export export = {
        .arena = call->arena,
        .weights = &r->weights,
        .folder = call->arguments.to,
        .format = (enum export_format)r->format,
        .dtype = (enum dtype)r->type,
        .file_bytes = r->format == EXPORT_HF ? HF_FILE_BYTES : 0,
    };

    if (export_prepare(&export, &call->err) != 0)
        return EXIT_REFUSED;
    if (export_write(&export, &call->err) != 0)
        return EXIT_FAILED;
    give_notices(call, &export);
    report(call, r, export.architecture, export.tensors.count);
    return EXIT_DONE;
}

static enum exit_status write_gguf(struct invocation *call, const struct request *r)
{
    struct gguf_export export = {.arena = call->arena,
                                 .weights = &r->weights,
                                 .path = call->arguments.to,
                                 .type = (enum gguf_type)r->type};

    if (gguf_prepare(&export, &call->err) != 0)
        return EXIT_REFUSED;
    if (gguf_write(&export, &call->err) != 0)
        return EXIT_FAILED;
    EACH (notice, export.notices)
        say(call->comm, "%s", notice);
    report(call, r, arena_printf(call->arena, "llama.cpp's %s", export.architecture),
           export.tensors.count);
    return EXIT_DONE;
}

static enum exit_status run(struct invocation *call)
{
    struct request request;

    if (read_request(call, &request) != 0)
        return EXIT_REFUSED;
    return request.format == FORMAT_GGUF ? write_gguf(call, &request)
                                         : write_folder(call, &request);
}

const struct command command_export = {
    .name = "export",
    .options = " to format dtype tokenizer base ",
    .path = PATH_REQUIRED,
    .run = run,
};
