/* peft_folder.h: a PEFT folder on its base, with the tensors under our parameters' names. */
#ifndef APT_WEIGHTS_PEFT_FOLDER_H
#define APT_WEIGHTS_PEFT_FOLDER_H

#include "weights/stored.h"

#define PEFT_CONFIG "adapter_config.json"
#define PEFT_WEIGHTS "adapter_model.safetensors"
#define PEFT_PREFIX "base_model.model." /* of every tensor's name */

/* One that has a whole model too counts as that model. */
bool is_peft_folder(const char *path);

/* `base` is NULL for the one that the folder names. The tensors must be those that the folder's
 * settings give on that base, and no others. A tokenizer in the folder replaces the base's. */
int peft_folder_open(struct arena *arena, const char *folder, const char *base,
                     struct loc base_named_at, struct stored_weights *weights, struct error *err);

#endif
