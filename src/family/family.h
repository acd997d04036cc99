/*
 * family.h: Hugging Face architectures, as the files in models/hf map them to our models.
 *
 * A family gives config.json's keys as vars, and tensors' names as parameters, in both directions.
 * apt-train-family(5) describes the files. All memory belongs to the arena.
 */
#ifndef APT_FAMILY_FAMILY_H
#define APT_FAMILY_FAMILY_H

#include "model/model.h"
#include "text/json.h"

/* A wrapper's config.json has its language model's settings under this key. */
#define HF_TEXT_CONFIG "text_config"
#define HF_TIE "tie_word_embeddings"

/* One key of config.json. */
struct family_setting {
    const char *key;
    name_list vars;   /* that take its value */
    name_list except; /* shell patterns of values that pass, though it is refused */
    bool per_layer;   /* it lists a value for each block */
    bool indices;     /* likewise, but it lists the blocks in which its var is true */
    bool optional;    /* export leaves that list out if all blocks are alike */
    bool internal;    /* config.json has it only within rope_parameters */

    /* Each may be NULL. */
    const struct setting *dflt, *only, *values;
    const struct setting *null; /* what a null means, if not the default */
    const char *alias;          /* a key that transformers reads in its place */
    const char *copy;           /* a key under which export repeats it, for other programs */
    const char *refused;        /* why no value is taken */
    const char *enabled_by;     /* a key without which it counts as null */
    const char *needs;          /* the key that its true items put to use */
};

/* Layers whose parameters are stacked, row after row, in one tensor; or parameters by their names.
 * `*` is a repeat's index, and one more in `theirs` is an expert's. */
struct family_tensor {
    name_list ours;
    const char *theirs;
    bool transposed, minus_one;
    int64_t unsqueezed;
    const struct setting *interleaved; /* an expression, or NULL */
    int64_t groups;                    /* its value, once a config.json has given the vars */
};

typedef LIST(struct family_tensor) tensor_rules;

/* How one release of transformers starts the tensors' names. */
struct family_spelling {
    const struct setting *names; /* what each first part becomes; or NULL */
    name_list carried;           /* shell patterns of tensors that only pass on to the export */
    bool in_memory;              /* the class names its modules so, and hence PEFT does */
};

/* The keys under which one rope's settings stand, once they are normalised. */
struct family_rope {
    const char *layer_type; /* its member of rope_parameters; NULL if that is the only rope */
    const char *theta, *scaling;
};

struct family {
    const char *type; /* config.json's model_type, and the file's name */
    const char *path, *architecture;
    const char *context; /* the key for the longest sequence */
    const char *prefix;  /* that tensors' names may lack */
    bool complete;       /* settings has every key that transformers reads, so others may pass */
    struct model_source model;
    LIST(struct family_setting) settings;
    tensor_rules tensors;
    tensor_rules fused;                     /* how transformers' classes hold some */
    LIST(struct family_spelling) spellings; /* at least one; a wrapper's replace the family's */
    LIST(struct family_rope) ropes;
    const char *rope_type_key;  /* as export writes it in a rope_scaling */
    name_list ignored, skipped; /* shell patterns of keys, and of tensors */
    name_list zeros;            /* vars that export may turn on, as they add only biases */

    /* Each may be NULL. */
    const struct setting *rope_types; /* the words that pass, with our word for each */
    const struct setting *whole;      /* an expression that export needs to be whole */
    const struct setting *offered;    /* an expression: whether other models export as this */
    const struct setting *gguf;       /* llama.cpp's names */
    const struct family *wrapper;     /* that this is the language model of */

    /* A wrapper has these, and no model or tensors. */
    const char *wraps;               /* the model_type, if its text_config names none */
    const struct setting *overrides; /* of that family's keys; or NULL */
};

name_list family_types(struct arena *arena);
int family_read(struct arena *arena, const char *type, struct loc named_at, struct family *family,
                struct error *err);
/* The family of the language model that a config.json describes, also from within a wrapper. */
int family_of_config(struct arena *arena, const char *path, const json_t *config,
                     struct family *family, struct error *err);
/* NULL if it has none. */
const struct family_setting *family_find_setting(const struct family *family, const char *key);
/* For a config.json that gives none; 0 if the family has none either. */
int64_t family_default_context(const struct family *family);
bool matches_any(name_list patterns, const char *name);

/* A tensor of a file, made of parameters. */
struct mapped_tensor {
    const char *name;
    const char *module; /* the name without its last part, such as .weight */
    LIST(const struct parameter *) parts;
    name_list layers; /* the path of each part's */
    int64_t groups;   /* the parts take turns that often, with that share of their rows each time */
    int unsqueezed;   /* if not 0, the file has a further dimension there, of size 1 */
    struct range experts; /* if not empty, it holds only that one matrix of its part */
    bool is_fused;        /* its parts have a matrix for each expert, and those are stacked */
    bool transposed;
    bool minus_one; /* the file holds w - 1 */
    bool is_twin;   /* a tied layer's weight, which files may repeat or leave out */
    bool is_bare;   /* its module is no layer of ours, and has other modules within */
};

typedef LIST(struct mapped_tensor) mapped_list;

/* For an hf_model's family and graph. The names are as `theirs` has them, in no wrapper's spelling.
 * Fails if a parameter has no place. */
int family_map(const struct family *family, const struct graph *graph, mapped_list *tensors,
               struct error *err);
/* Likewise by the family's list `fused`, which need not have every parameter. */
int family_map_fused(const struct family *family, const struct graph *graph, mapped_list *tensors,
                     struct error *err);
/* All of them, and in the fused way where the family has one. */
int family_map_in_memory(const struct family *family, const struct graph *graph,
                         mapped_list *tensors, struct error *err);
/* As the file has it. */
struct box mapped_box(const struct mapped_tensor *tensor);

/* Rows of one part that lie together in the file. An expert's matrix counts as one row. */
struct mapped_run {
    int part;
    struct range rows;   /* of that part */
    struct range stored; /* of the tensor, before any transposing */
};

typedef LIST(struct mapped_run) run_list;

/* In the file's order. */
run_list mapped_runs(struct arena *arena, const struct mapped_tensor *tensor);

const char *spelt_name(struct arena *arena, const struct family_spelling *spelling,
                       const char *name);
mapped_list spelt_tensors(struct arena *arena, const struct family_spelling *spelling,
                          mapped_list tensors);
/* The first spelling that carries a tensor of that name, or NULL. */
const struct family_spelling *family_carrier(const struct family *family, const char *name);

/* What a config.json describes. */
struct hf_model {
    struct family family;
    struct model_source source;
    struct graph *graph; /* at one position */
    int64_t context;
    const char *note;     /* names the keys that change nothing and are unusual; or NULL */
    bool tie_is_disputed; /* the wrapper ties the head, and its text_config does not */
};

/* Refuses by name each key that would change the computation and that no var takes. */
int hf_model_read(struct arena *arena, const char *path, const char *config_text,
                  struct hf_model *model, struct error *err);

/* Finds a family that computes `source`, and puts its settings into `config`. That may be an
 * earlier config.json, whose family is then tried first, and whose other keys stay. The graph may
 * have biases that `source` lacks, which are to be zero. `name` stands for `source` in errors. */
int hf_model_match(struct arena *arena, const char *name, const struct model_source *source,
                   int64_t seq_len, json_t *config, struct hf_model *model, struct error *err);

/* The object that has the language model's settings: a wrapper's text_config, or else `config`. */
json_t *hf_text_config(json_t *config);
#endif
