/* run_settings.h: the settings of a run, as run.json keeps them for eval. */
#ifndef APT_EVAL_RUN_SETTINGS_H
#define APT_EVAL_RUN_SETTINGS_H

#include <jansson.h>

#include "config/setting.h"

#define RECORD_GIVEN "given"

/* That member of run.json: each key that was given, with its value and the folder that its paths
 * start from. */
json_t *run_settings_json(struct arena *arena, const struct setting *root);

/* Those that bear on scoring a run folder or one of its checkpoints, and none for any other path.
 * The layout is left out, as are the model and the tokenizer, which the checkpoint brings. So are
 * the format and the count of samples, if `overrides` name other data. */
int run_settings_read(struct arena *arena, const char *path, name_list overrides,
                      struct setting **root, struct error *err);

#endif
