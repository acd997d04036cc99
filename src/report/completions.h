/* completions.h: completions.jsonl, which has what the model wrote for eval.prompts. A row is
 * {"step": N, "prompt": ..., "completion": ...}, and rows come in the order of their steps. */
#ifndef APT_REPORT_COMPLETIONS_H
#define APT_REPORT_COMPLETIONS_H

#include "base/buffer.h"
#include "config/setting.h"

/* Drops the rows after `last_step`, and any torn one. Neither function changes a file of that name
 * that is not ours. */
int completions_rewind(const char *run, int64_t last_step, struct error *err);
/* A row for each prompt, with the text of the same index. They are on disk when it returns. */
int completions_append(const char *run, int64_t step, setting_list prompts, const byte_list *texts,
                       struct error *err);

#endif
