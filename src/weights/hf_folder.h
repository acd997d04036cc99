/* hf_folder.h: the tensors of a Hugging Face folder, under our parameters' names. */
#ifndef APT_WEIGHTS_HF_FOLDER_H
#define APT_WEIGHTS_HF_FOLDER_H

#include "base/buffer.h"
#include "family/family.h"
#include "store/pieces.h"
#include "store/weights_files.h"
#include "weights/tensor_names.h"

#define HF_CONFIG "config.json"
#define HF_GENERATION "generation_config.json"

/* A checkpoint may hold a config.json too, and is none. */
bool is_hf_folder(const char *path);

/* The folder's config.json. If a wrapper and its text_config dispute the tie, transformers goes by
 * whether the files have a head, and the text is made to say so. */
int hf_folder_config(struct arena *arena, const char *folder, struct document *text,
                     struct error *err);

/* Reads only the files' headers. Every tensor that the model needs must be there in its shape, and
 * no other but those that the family carries or skips. */
int hf_folder_open(struct arena *arena, const char *folder, const struct hf_model *model,
                   struct pieces *pieces, struct error *err);

/* Appends views of one part of the tensor, which `stored` holds, under that name. */
void cut_part(struct arena *arena, const struct mapped_tensor *tensor, int part,
              const struct stored_tensor *stored, const char *name, stored_list *views);

/* The name of a tied weight's second copy. Like optimizer state's it has a slash, so that nothing
 * takes it for a parameter. The other function goes back, and leaves any other name as it is. */
const char *twin_name(struct arena *arena, const char *name);
const char *untwinned_name(struct arena *arena, const char *name);

/* As pieces_read. If the files repeat a tied weight, the two must agree within the box. */
int weight_read(const struct pieces *pieces, const char *name, const struct box *box, float *data,
                struct error *err);

#endif
