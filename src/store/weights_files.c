/* weights_files.c: reads a model's index, and knows other programs' files by their names. */
#include "store/weights_files.h"

#include <fnmatch.h>

#include "base/name_table.h"
#include "family/family.h"
#include "os/file.h"
#include "store/json_file.h"

enum { MOST_FILES = 99999 }; /* their names have five digits */

static int add_listed_files(struct arena *arena, const char *index, json_t *map, name_list *paths,
                            struct error *err)
{
    const char *folder = path_folder(arena, index);
    struct name_table known = {0};

    if (json_object_size(map) == 0)
        return FAIL(err, IN_FILE(index), "weight_map is missing; it gives each tensor's file");
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const json_t *file = json_object_iter_value(at);
        const char *name = json_string_value(file);

        if (!name || !*name || strcspn(name, "/") != json_string_length(file))
            return FAIL(err, IN_FILE(index), "%.200s must be in a file of this folder",
                        json_object_iter_key(at));
        if (name_table_find(&known, name) != NOT_FOUND)
            continue;
        if (paths->count == MOST_FILES)
            return FAIL(err, IN_FILE(index), "it names over %d files, which is the limit",
                        MOST_FILES);
        name_table_set(arena, &known, name, paths->count);
        PUSH(arena, *paths, path_join(arena, folder, name));
        if (!path_exists(paths->at[paths->count - 1]))
            return FAIL(err, IN_FILE(index), "cannot read %.300s, which it names: %s", name,
                        strerror(errno));
    }
    return 0;
}

int weights_refuse_foreign_names(name_list names, struct loc loc, struct error *err)
{
    static const char resave[] = "load it in transformers, and write it with save_pretrained()";
    static const char convert[] = "convert it to a Hugging Face folder";
    static const char megatron[] = "part of a Megatron-LM checkpoint";
    static const struct {
        const char *pattern, *what, *advice;
    } formats[] = {
        {"adapter_model.*", "a PEFT adapter without its adapter_config.json", "copy that too"},
        {"pytorch_model*.bin", "a PyTorch pickle", resave},
        {MEGATRON_TRACKER, megatron, convert},
        {"mp_rank_*", megatron, convert},
        {"*.distcp", "part of a distributed checkpoint of PyTorch or Megatron-LM", convert},
        {"*.pth", "a PyTorch pickle", convert},
        {"*.pt", "a PyTorch pickle", convert},
        {"*.gguf", "a GGUF model", "use the folder that it was made from"},
        {"tf_model*.h5", "a TensorFlow model", resave},
        {"flax_model*.msgpack", "a Flax model", resave},
        {"*.onnx", "an ONNX model", "use the folder that it was made from"},
        {"*.pdparams", "a Paddle model", convert},
    };

    for (int i = 0; i < COUNT(formats); i++)
        EACH (name, names)
            if (fnmatch(formats[i].pattern, name, FNM_PERIOD) == 0)
                return FAIL(err, loc,
                            "%s is %s, and only whole models in safetensors files are read; %s",
                            name, formats[i].what, formats[i].advice);
    return 0;
}

int weights_refuse_foreign(struct arena *arena, const char *folder, struct error *err)
{
    return weights_refuse_foreign_names(folder_list(arena, folder), IN_FILE(folder), err);
}

static int refuse_folder(struct arena *arena, const char *folder, struct error *err)
{
    name_list names = folder_list(arena, folder);

    EACH (name, names)
        if (same_text(name, HF_WEIGHTS) || same_text(name, HF_INDEX))
            return FAIL(err, IN_FILE(folder), "%s is a link to nothing; copy with cp -L", name);
    TRY(weights_refuse_foreign(arena, folder, err));
    return FAIL(err, IN_FILE(folder),
                "there is no " HF_WEIGHTS " and no " HF_INDEX
                "; download the weights in that format, as no other is read");
}

int weights_files(struct arena *arena, const char *folder, name_list *paths, struct error *err)
{
    const char *single = path_join(arena, folder, HF_WEIGHTS);
    const char *index = path_join(arena, folder, HF_INDEX);
    struct document text;
    json_t *root;

    *paths = (name_list){0};
    if (path_exists(single)) {
        PUSH(arena, *paths, single);
        return 0;
    }
    if (!path_exists(index))
        return refuse_folder(arena, folder, err);
    TRY(json_file_read(arena, index, &text, err));
    TRY(json_object_parse(index, text.text, &root, err));

    int status = add_listed_files(arena, index, json_object_get(root, "weight_map"), paths, err);
    json_decref(root);
    return status;
}
