/* completions.h: completions.jsonl, which has what the model wrote for eval.prompts. A row is
 * {"step": N, "prompt": ..., "completion": ...}, and rows come in the order of their steps. */
#ifndef APT_REPORT_COMPLETIONS_H
#define APT_REPORT_COMPLETIONS_H

#include <jansson.h>

#include "base/buffer.h"
#include "config/setting.h"

/* Drops the rows after `last_step`, and any torn one. Neither function changes a file of that name
 * that is not ours. */
int completions_rewind(const char *run, int64_t last_step, struct error *err);
/* A row for each prompt, with the text of the same index. They are on disk when it returns. */
int completions_append(const char *run, int64_t step, setting_list prompts, const byte_list *texts,
                       struct error *err);
/* An object with an array of rows for each prompt, or NULL if the run has none. The caller releases
 * it, also after a failure, when it has the rows before the damage. */
int completions_read(struct arena *arena, const char *run, json_t **by_prompt, struct error *err);

#endif
