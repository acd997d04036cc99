/* stored.c: opens weights of each kind, and keeps track of the files that travel with them. */
#include "weights/stored.h"

#include "checkpoint/checkpoint_open.h"
#include "checkpoint/margins.h"
#include "checkpoint/run_folder.h"
#include "os/file.h"
#include "store/json_file.h"
#include "text/json.h"
#include "weights/base.h"
#include "weights/hf_folder.h"
#include "weights/peft_folder.h"

#define DTYPE_FILE "dtype.txt"

/* What a wrapper's processor reads, beside the tokenizer. */
static const char *const processor_files[] = {"processor_config.json", "preprocessor_config.json",
                                              "video_preprocessor_config.json"};

bool is_processor_file(const char *name)
{
    for (int i = 0; i < COUNT(processor_files); i++)
        if (same_text(name, processor_files[i]))
            return true;
    return false;
}

static bool is_tokenizer_file(const char *name)
{
    return !same_text(name, HF_CONFIG) && !same_text(name, HF_GENERATION) &&
           !same_text(name, DTYPE_FILE) && !is_processor_file(name);
}

static document_list attached_tokenizer(struct arena *arena, attachment_list files)
{
    document_list documents = {0};

    EACH (file, files)
        if (is_tokenizer_file(file.name))
            PUSH(arena, documents,
                 (struct document){.name = file.name, .text = file.data, .size = file.bytes});
    return documents;
}

int weights_of_checkpoint(struct arena *arena, const struct manifest *manifest,
                          struct pieces pieces, struct stored_weights *weights, struct error *err)
{
    struct document alphabet = {
        .name = manifest->folder, .text = manifest->alphabet, .size = manifest->alphabet_bytes};
    const struct attachment *dtype = attachment_find(manifest->attachments, DTYPE_FILE);
    const char *identity = table_find(manifest->identity, "data.tokenizer");

    *weights = (struct stored_weights){.pieces = pieces,
                                       .is_checkpoint = true,
                                       .manifest = *manifest,
                                       .adapter = manifest->adapter,
                                       .base = manifest->base};
    EACH (file, manifest->attachments)
        if (!same_text(file.name, MARGINS_FILE)) /* they are the run's, and not the weights' */
            PUSH(arena, weights->files, file);
    for (enum dtype half = DTYPE_BF16; dtype && half <= DTYPE_F16; half++)
        if (same_text(dtype->data, dtype_name(half)))
            weights->dtype = half;
    if (same_text(manifest->tokenizer, "bpe"))
        TRY(tokenizer_from_files(arena, manifest->folder, attached_tokenizer(arena, weights->files),
                                 &weights->tokenizer, err));
    else
        TRY(tokenizer_restore(arena, manifest->tokenizer, alphabet, &weights->tokenizer, err));
    if (identity)
        tokenizer_keep_identity(arena, &weights->tokenizer, identity);
    weights->trained_vocab = tokenizer_size(&weights->tokenizer);
    return 0;
}

/* That of the largest tensor, since small ones are often kept wider. */
static enum dtype main_dtype(const struct pieces *pieces)
{
    enum dtype dtype = DTYPE_F32;
    int64_t largest = 0;

    EACH (piece, pieces->sorted)
        if (box_count(&piece.box) > largest) {
            largest = box_count(&piece.box);
            dtype = stored_dtype(&piece);
        }
    return dtype;
}

static int attach_if_there(struct arena *arena, const char *name, struct stored_weights *weights,
                           struct error *err)
{
    const char *path = path_join(arena, weights->pieces.source, name);
    int64_t bytes;
    char *text;

    if (!path_exists(path))
        return 0;
    TRY(file_read_at_most(arena, path, NOWHERE, MOST_TEXT_BYTES, &text, &bytes, err));
    PUSH(arena, weights->files, (struct attachment){.name = name, .data = text, .bytes = bytes});
    return 0;
}

static int attach_settings(struct arena *arena, const char *name, struct stored_weights *weights,
                           struct error *err)
{
    const char *path = path_join(arena, weights->pieces.source, name);
    struct document text;

    if (!path_exists(path))
        return 0;
    TRY(same_text(name, HF_CONFIG) ? hf_folder_config(arena, weights->pieces.source, &text, err)
                                   : json_file_read(arena, path, &text, err));
    PUSH(arena, weights->files,
         (struct attachment){.name = name, .data = text.text, .bytes = text.size});
    return 0;
}

/* Token files need no tokenizer, so one that we cannot run is only kept for export. */
static int open_folder_tokenizer(struct arena *arena, struct stored_weights *weights,
                                 struct error *err)
{
    static const char *const names[] = {
        "tokenizer.json",      "tokenizer.model",   "tokenizer_config.json",   "vocab.json",
        "chat_template.jinja", "added_tokens.json", "special_tokens_map.json", "merges.txt"};
    const char *folder = weights->pieces.source;

    if (folder_has_tokenizer(folder)) {
        if (tokenizer_open(arena, folder, NOWHERE, &weights->tokenizer, err) == 0)
            return 0;
        weights->tokenizer = (struct tokenizer){0};
        PUSH(arena, weights->notices, arena_strdup(arena, err->message));
    }
    for (int i = 0; i < COUNT(names); i++)
        TRY(attach_if_there(arena, names[i], weights, err));
    return 0;
}

/* Older releases of transformers call the key torch_dtype. */
static int read_declared_dtype(struct arena *arena, struct stored_weights *weights,
                               struct error *err)
{
    json_t *config;

    TRY(weights_json(arena, weights, HF_CONFIG, &config, err));

    const json_t *own = json_given(config, "dtype") || json_given(config, "torch_dtype")
                            ? config
                            : hf_text_config(config);
    const char *name = json_member_text(own, json_given(own, "dtype") ? "dtype" : "torch_dtype");
    weights->dtype = same_text(name, "bfloat16")  ? DTYPE_BF16
                     : same_text(name, "float16") ? DTYPE_F16
                                                  : DTYPE_F32;
    json_decref(config);
    return 0;
}

static int open_hugging_face(struct arena *arena, const char *folder,
                             struct stored_weights *weights, struct error *err)
{
    const char *config = path_join(arena, folder, HF_CONFIG);
    struct file_stamp before = path_stamp(config);
    struct hf_model model;
    id_list ends;

    weights->pieces.source = folder;
    TRY(attach_settings(arena, HF_CONFIG, weights, err));
    TRY(attach_settings(arena, HF_GENERATION, weights, err));
    TRY(open_folder_tokenizer(arena, weights, err));
    weights->is_hugging_face = true;
    TRY(weights_origin(arena, weights, &model, err));
    weights->note = model.note;
    for (int i = 0; model.family.wrapper && i < COUNT(processor_files); i++)
        TRY(attach_if_there(arena, processor_files[i], weights, err));
    TRY(weights_end_ids(arena, weights, &ends, err)); /* a fault shows now, and not at export */
    TRY(read_declared_dtype(arena, weights, err));
    weights->lacks_tensors = hf_folder_open(arena, folder, &model, &weights->pieces, err) != 0;
    if (weights->lacks_tensors)
        return -1;
    if (!same_stamp(before, path_stamp(config)))
        return FAIL(err, IN_FILE(folder),
                    "the model was replaced while it was being opened; try again");
    return 0;
}

int weights_open_alone(struct arena *arena, const char *path, struct loc named_at,
                       struct stored_weights *weights, struct error *err)
{
    struct found_checkpoint found;
    name_list file = {0};

    *weights = (struct stored_weights){0};
    if (!path_has_entry(path) && same_text(path_name(path), BEST_LINK) &&
        path_is_folder(path_folder(arena, path)))
        return FAIL(err, named_at,
                    "there is no %s; a run has that link once it has validated with "
                    "checkpoint.best = true, and its folder stands for its last checkpoint",
                    path);
    if (!path_exists(path))
        return FAIL(err, named_at,
                    "cannot read %s: %s; name a file, a folder, or a model on the hub as "
                    "hf://ORG/NAME",
                    path, strerror(errno));
    if (is_peft_folder(path))
        return FAIL(err, named_at, "%s is a PEFT folder, which holds only an adapter", path);
    if (is_hf_folder(path)) {
        TRY(open_hugging_face(arena, path, weights, err));
    } else if (path_is_folder(path)) {
        TRY(checkpoint_find(arena, path, named_at, &found, err));
        TRY(weights_of_checkpoint(arena, &found.manifest, found.pieces, weights, err));
        weights->notices = found.skipped;
        return 0;
    } else {
        PUSH(arena, file, path);
        TRY(pieces_open(arena, path, file, named_at, &weights->pieces, err));
    }
    weights->dtype = main_dtype(&weights->pieces);
    return 0;
}

bool weights_share_checkpoint(struct arena *arena, struct comm *comm, const char *path,
                              struct stored_weights *weights)
{
    bool may_be_one = path_is_folder(path) && !is_peft_folder(path) && !is_hf_folder(path);
    struct found_checkpoint found;
    struct error told_later;

    return checkpoint_find_together(arena, comm, may_be_one ? path : NULL, &found) &&
           weights_of_checkpoint(arena, &found.manifest, found.pieces, weights, &told_later) == 0;
}

int weights_open(struct arena *arena, const char *path, const char *base, struct loc named_at,
                 struct stored_weights *weights, struct error *err)
{
    return weights_open_together(arena, comm_alone(arena), path, base, named_at, weights, err);
}

int weights_open_together(struct arena *arena, struct comm *comm, const char *path,
                          const char *base, struct loc named_at, struct stored_weights *weights,
                          struct error *err)
{
    bool is_open = weights_share_checkpoint(arena, comm, path, weights);

    if (is_peft_folder(path))
        return peft_folder_open(arena, path, base, IN_FILE("--base"), weights, err);
    if (!is_open)
        TRY(weights_open_alone(arena, path, named_at, weights, err));
    if (weights->is_hugging_face && path_exists(path_join(arena, path, PEFT_CONFIG)))
        PUSH(arena, weights->notices,
             arena_printf(arena,
                          "%s holds a whole model, and the adapter beside it is left out; unless "
                          "that is merged already, name it in lora.load or give it its own folder",
                          path));
    /* Ranks that failed above would not take part. */
    return base_attach(arena, comm_alone(arena), base, weights, err);
}

int weights_json(struct arena *arena, const struct stored_weights *weights, const char *name,
                 json_t **object, struct error *err)
{
    const struct attachment *file = attachment_find(weights->files, name);

    return json_object_parse(path_join(arena, weights->pieces.source, name),
                             file ? file->data : "{}", object, err);
}

document_list weights_tokenizer_files(struct arena *arena, const struct stored_weights *weights)
{
    if (weights->tokenizer.kind == TOKENIZER_NONE)
        return attached_tokenizer(arena, weights->files);
    if (attachment_find(weights->files, HF_CONFIG) && !weights->has_new_tokenizer)
        return tokenizer_export(arena, &weights->tokenizer);
    return tokenizer_export_with_class(arena, &weights->tokenizer);
}

attachment_list weights_attachments(struct arena *arena, const struct stored_weights *start,
                                    const struct tokenizer *tokenizer)
{
    attachment_list files = {0};

    EACH (file, tokenizer->files)
        if (is_tokenizer_file(file.name))
            PUSH(arena, files,
                 (struct attachment){.name = file.name, .data = file.text, .bytes = file.size});
    if (!start)
        return files;
    EACH (file, start->files)
        if (!is_tokenizer_file(file.name) || tokenizer->kind == TOKENIZER_NONE)
            PUSH(arena, files, file);
    if (start->dtype != DTYPE_F32 && !attachment_find(files, DTYPE_FILE)) {
        const char *name = dtype_name(start->dtype);

        PUSH(arena, files,
             (struct attachment){.name = DTYPE_FILE, .data = name, .bytes = (int64_t)strlen(name)});
    }
    return files;
}
