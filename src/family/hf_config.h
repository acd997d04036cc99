/* hf_config.h: between config.json as people have it, one form that holds only what we follow, and
 * a model's vars. */
#ifndef APT_FAMILY_HF_CONFIG_H
#define APT_FAMILY_HF_CONFIG_H

#include "family/family.h"

/* One config.json on its way to a model. */
struct hf_config {
    struct arena *arena;
    const char *path;
    const struct family *family;
    name_list unread; /* keys that change nothing, and that the family does not list as ignored */
    name_list nulled; /* keys that were null or switched off, where that has a meaning */
    struct error *err;
};

/* Refuses each key that would change the computation and that no var takes. */
int hf_config_check(struct hf_config *c, const struct setting *keys);

/* A line about c->unread, or NULL if that is empty. */
const char *hf_config_note(const struct hf_config *c);

/* Sets the vars of *source, which starts as the family's model, from keys that have passed. */
int hf_config_apply(const struct hf_config *c, const struct setting *keys,
                    struct model_source *source);

/* Transformers 4 has keys for each rope's theta and scaling, and 5 has rope_parameters. The first
 * function leaves only the former, and the second adds the latter again. `earlier` is the object as
 * it was before the vars were written to it. */
int hf_rope_gather(struct hf_config *c, json_t *json);
void hf_rope_spread(const struct family *family, const json_t *earlier, json_t *json);

/* Writes the keys that the vars suggest, over those of an earlier config.json of that family. */
int hf_config_write(struct arena *arena, const struct family *family, const struct setting *vars,
                    int64_t seq_len, json_t *config, struct error *err);

/* An expression's value in each of the model's blocks, which the var `depth` counts. */
typedef LIST(double) block_values;
int hf_block_values(struct arena *arena, const struct setting *vars,
                    const struct setting *expression, block_values *values, struct error *err);
/* Whether the setting's true items have what they need, such as a window. */
bool hf_need_is_met(const struct family *family, const struct family_setting *setting,
                    const struct setting *vars);

#endif
