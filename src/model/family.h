/*
 * family.h: Hugging Face architectures, as the files in models/hf map them to our models.
 *
 * A family gives config.json's keys as vars, and tensors' names as parameters, in both directions.
 * apt-train-family(5) describes the files. All memory belongs to the arena.
 */
#ifndef APT_MODEL_FAMILY_H
#define APT_MODEL_FAMILY_H

#include <jansson.h>

#include "model/model.h"

/* One key of config.json. */
struct family_setting {
    const char *key;
    name_list vars; /* that take its value */

    /* Each may be NULL. */
    const struct setting *dflt, *only, *values;
    const char *alias;   /* a key that transformers reads in its place */
    const char *copy;    /* a key under which export repeats it, for other programs */
    const char *refused; /* why no value is taken */
};

/* Layers whose parameters are stacked, row after row, in one tensor. `*` is a repeat's index. */
struct family_tensor {
    name_list ours;
    const char *theirs;
    bool transposed;
};

struct family {
    const char *type; /* config.json's model_type, and the file's name */
    const char *path, *architecture;
    const char *context; /* the key for the longest sequence */
    const char *prefix;  /* that tensors' names may lack */
    bool complete;       /* settings has every key that transformers reads, so others may pass */
    struct model_source model;
    LIST(struct family_setting) settings;
    LIST(struct family_tensor) tensors;
    name_list ignored, skipped;  /* shell patterns of keys, and of tensors */
    name_list zeros;             /* vars that export may turn on, as they add only biases */
    const struct setting *whole; /* an expression that export needs to be whole, or NULL */
    const struct setting *gguf;  /* llama.cpp's names, or NULL */
};

name_list family_types(struct arena *arena);
int family_read(struct arena *arena, const char *type, struct loc named_at, struct family *family,
                struct error *err);
/* For a config.json that gives none; 0 if the family has none either. */
int64_t family_default_context(const struct family *family);
bool matches_any(name_list patterns, const char *name);

/* A tensor of a file, made of parameters. */
struct mapped_tensor {
    const char *name;
    const char *module; /* the name without its last part, such as .weight */
    LIST(const struct parameter *) parts;
    name_list layers; /* the path of each part's */
    bool transposed;
    bool is_twin; /* a tied layer's weight, which files may repeat or leave out */
};

typedef LIST(struct mapped_tensor) mapped_list;

/* For a graph of the family's model. Fails if a parameter has no place. */
int family_map(const struct family *family, const struct graph *graph, mapped_list *tensors,
               struct error *err);
/* As the file has it. */
struct box mapped_box(const struct mapped_tensor *tensor);

/* What a config.json describes. */
struct hf_model {
    struct family family;
    struct model_source source;
    struct graph *graph; /* at one position */
    int64_t context;
    const char *note; /* names the keys that change nothing and are unusual; or NULL */
};

/* Refuses by name each key that would change the computation and that no var takes. */
int hf_model_read(struct arena *arena, const char *path, const char *config_text,
                  struct hf_model *model, struct error *err);

/* Finds a family that computes `source`, and puts its settings into `config`. That may be an
 * earlier config.json, whose family is then tried first, and whose other keys stay. The graph may
 * have biases that `source` lacks, which are to be zero. `name` stands for `source` in errors. */
int hf_model_match(struct arena *arena, const char *name, const struct model_source *source,
                   int64_t seq_len, json_t *config, struct hf_model *model, struct error *err);

/* Reads a JSON object, which the caller releases. */
int json_object_parse(const char *path, const char *text, json_t **object, struct error *err);
/* Indented, with no more digits than are needed. */
const char *json_text(struct arena *arena, const json_t *json);

#endif
