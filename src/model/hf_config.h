/* hf_config.h: config.json as people have it, to one form that holds only what we follow. */
#ifndef APT_MODEL_HF_CONFIG_H
#define APT_MODEL_HF_CONFIG_H

#include "model/family.h"

/* One config.json on its way to a model. */
struct hf_config {
    struct arena *arena;
    const char *path;
    const struct family *family;
    name_list unread; /* keys that change nothing, and that the family does not list as ignored */
    struct error *err;
};

/* Rewrites in place what transformers takes in several forms: aliases, the rope settings, and a
 * sliding window that no layer has. */
int hf_config_normalise(struct hf_config *c, json_t *json);

/* Refuses each key that would change the computation and that no var takes. */
int hf_config_check(struct hf_config *c, const struct setting *keys);

/* A line about c->unread, or NULL if that is empty. */
const char *hf_config_note(const struct hf_config *c);

#endif
