/* export.c: apt-train export. */
#include "export/export.h"

#include "cli/cli.h"
#include "report/say.h"
#include "weights/base.h"

static const int64_t HF_FILE_BYTES = 5000000000;

static int prepare(struct invocation *call, struct stored_weights *weights, struct export *export)
{
    const struct arguments *a = &call->arguments;
    int format = EXPORT_HF, dtype = -1;

    if (!a->to || !*a->to)
        return FAIL(&call->err, NOWHERE, "export needs a folder to write; give --to DIR");
    TRY(argument_choice("--format", a->format, "hf safetensors peft", &format, &call->err));
    TRY(argument_choice("--dtype", a->dtype, "f32|fp32|float32 bf16|bfloat16 f16|fp16|float16",
                        &dtype, &call->err));
    TRY(weights_open(call->arena, a->path, a->base, NOWHERE, weights, &call->err));
    TRY(base_verify(call->comm, weights, NULL, &call->err));
    if (a->tokenizer)
        TRY(weights_replace_tokenizer(call->arena, a->tokenizer, weights, &call->err));
    EACH (notice, weights->notices)
        say(call->comm, "warning: %s", notice);
    if (dtype < 0) /* an adapter is small, and PEFT keeps it in fp32 too */
        dtype = (int)(format == EXPORT_PEFT ? DTYPE_F32 : weights->dtype);
    *export = (struct export){
        .arena = call->arena,
        .weights = weights,
        .folder = a->to,
        .format = (enum export_format)format,
        .dtype = (enum dtype)dtype,
        .file_bytes = format == EXPORT_HF ? HF_FILE_BYTES : 0,
    };
    return export_prepare(export, &call->err);
}

static void describe(const struct invocation *call, const struct export *export)
{
    const struct stored_weights *weights = export->weights;
    const struct progress *progress = &weights->manifest.progress;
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
    if ((weights->is_checkpoint || weights->adapter) && export->dtype != DTYPE_F32 &&
        !call->arguments.dtype)
        say(call->comm,
            "note: rounding to %s, the type that was loaded, can undo small updates; "
            "--dtype f32 keeps them",
            dtype_name(export->dtype));
    if (progress->best_step && progress->best_step != progress->step)
        say(call->comm,
            "note: step %" PRId64 " had the lowest validation loss; to export it, give "
            "its checkpoint",
            progress->best_step);
    say(call->comm, "exported %s to %s: %s%s, %d tensors in %s", weights->pieces.source,
        export->folder,
        !weights->adapter               ? ""
        : export->format == EXPORT_PEFT ? "an adapter for "
                                        : "merged, ",
        export->architecture ? export->architecture : "parameters by name", export->tensors.count,
        dtype_name(export->dtype));
}

static enum exit_status run(struct invocation *call)
{
    struct stored_weights weights;
    struct export export;

    if (prepare(call, &weights, &export) != 0)
        return EXIT_REFUSED;
    if (export_write(&export, &call->err) != 0)
        return EXIT_FAILED;
    describe(call, &export);
    return EXIT_DONE;
}

const struct command command_export = {
    .name = "export",
    .options = " to format dtype tokenizer base ",
    .path = PATH_REQUIRED,
    .run = run,
};
