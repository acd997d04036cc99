/* run_folder.h: the names in a run folder, and the steps by which they change.
 *
 * A checkpoint is written under a name ending in .partial and renamed when whole; it is renamed
 * again before it is deleted. So a folder named step-NNNNNNNN is complete, whenever a job dies.
 * One rank makes these changes. */
#ifndef APT_CHECKPOINT_RUN_FOLDER_H
#define APT_CHECKPOINT_RUN_FOLDER_H

#include "checkpoint/manifest.h"

/* Of a file with the margins that DPO's reference has given so far. A checkpoint takes its place.
 */
#define SCORING_PREFIX "scoring-"

#define BEST_LINK "best"
#define COMPLETIONS_NAME "completions.jsonl"
#define COMPLETION_START "{\"step\": " /* of each row */

typedef LIST(int64_t) step_list;

const char *checkpoint_path(struct arena *arena, const char *run, int64_t step);
const char *checkpoint_draft_path(struct arena *arena, const char *run, int64_t step);
/* Whether the folder has a manifest, sound or not. */
bool is_checkpoint_folder(struct arena *arena, const char *path);
/* Newest first. */
int run_checkpoints(struct arena *arena, const char *run, step_list *steps, struct error *err);

/* Removes what a killed job left half written, so no other thread may be writing. A failure here,
 * or in pruning, costs only space. */
int run_tidy(const char *run, struct error *err);
/* Moves an earlier run's files into a new subfolder. *aside is NULL if there were none. */
int run_move_aside(struct arena *arena, const char *run, const char **aside, struct error *err);
/* Renames a checkpoint so that it no longer counts, and deletes nothing. */
int run_mark_damaged(const char *run, int64_t step, struct error *err);
/* Removes all but the newest `keep` checkpoints and the one of `spared_step`. */
int run_prune(const char *run, int64_t keep, int64_t spared_step, struct error *err);

/* Points BEST_LINK at that step's checkpoint, or for step 0 removes it. Anything else of that name
 * is the user's, and stays. */
int run_link_best(const char *run, int64_t step, struct error *err);
/* The link, if it leads to that step's checkpoint; else the checkpoint. */
const char *run_best_path(struct arena *arena, const char *run, int64_t step);

/* Whether COMPLETIONS_NAME is there, and starts as ours does. Users give their own data that name
 * too, and then it stays as it is. */
bool run_has_completions(const char *run);

/* Whether the earlier jobs stopped while scoring, and so left no run to move aside. */
bool run_has_only_scored(struct arena *arena, const char *run);
/* Removes the files with SCORING_PREFIX, once a checkpoint is whole. */
int run_forget_scoring(const char *run, struct error *err);

#endif
