/* weights_files.h: which files of a folder hold its weights. */
#ifndef APT_STORE_WEIGHTS_FILES_H
#define APT_STORE_WEIGHTS_FILES_H

#include "base/error.h"
#include "base/text.h"

#define HF_WEIGHTS "model.safetensors"
#define HF_INDEX "model.safetensors.index.json"
/* It stands at the top of the folder that Megatron-LM saves in. */
#define MEGATRON_TRACKER "latest_checkpointed_iteration.txt"

/* The path of HF_WEIGHTS, or else those that HF_INDEX names. */
int weights_files(struct arena *arena, const char *folder, name_list *paths, struct error *err);

/* Fails, saying what they are, if the folder has weights in a format that is not read. */
int weights_refuse_foreign(struct arena *arena, const char *folder, struct error *err);
/* The same, of the names of files that are elsewhere. */
int weights_refuse_foreign_names(name_list names, struct loc loc, struct error *err);

#endif
