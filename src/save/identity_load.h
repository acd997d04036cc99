/* identity_load.h: whether model.load still names the weights that a run started from. */
#ifndef APT_SAVE_IDENTITY_LOAD_H
#define APT_SAVE_IDENTITY_LOAD_H

#include "weights/stored.h"

struct load_identity {
    const char *text; /* its entry among the settings */
    struct load_origin origin;
};

/* Of a new run, with the weights that it loaded or NULL; or of one that resumes from `saved`, whose
 * entry it keeps if the weights are the same ones or are gone. */
int identity_of_load(struct arena *arena, const struct setting *model_load, const char *run,
                     const struct stored_weights *loaded, const struct manifest *saved,
                     struct load_identity *identity, struct error *err);

/* The same of lora.load, which has only its entry. */
int identity_of_adapter(struct arena *arena, const struct setting *lora_load,
                        const struct manifest *saved, const char **text, struct error *err);

#endif
