/*
 * saver.h: writes a run's checkpoints, while training goes on if there is room for a snapshot.
 *
 * A save has two stages. Each rank writes the pieces that it owns into a draft folder. Once all
 * have succeeded, rank 0 adds the manifest, renames the draft, and prunes. A stage's work may be in
 * the background; the ranks agree between stages, on the main thread.
 *
 * Ensures: whatever fails or dies, the older checkpoints are whole.
 * Ranks:   those that can fail are collective, and fail on every rank or none.
 */
#ifndef APT_SAVE_SAVER_H
#define APT_SAVE_SAVER_H

#include "checkpoint/run_claim.h"
#include "os/task.h"
#include "save/contents.h"

enum save_stage { SAVE_IDLE, SAVE_WRITING, SAVE_PUBLISHING };

/* The caller sets job and folder. */
struct saver {
    const struct job *job;
    const struct run_claim *folder;

    enum save_stage stage;
    double longest_seconds; /* of any save so far, from its start to its end */
    void *snapshot;         /* host memory, kept once it is reserved */
    int64_t snapshot_bytes;

    struct arena arena;   /* the rest is of the save under way */
    double began, paused; /* a clock time, and the seconds for which training waited */
    bool in_background;
    struct task task;
    struct manifest manifest;
    struct contents contents;
    struct file_digest digest, *digests; /* of this rank's file, and of each rank's */
    struct error untidy;                 /* why pruning failed, if it did */
};

/* Faults in the pages of a planned snapshot, which can take longer than many saves. */
void saver_open(struct saver *saver);
/* Finishes any earlier save, and starts one of the job as it is now. `run_state` has the manifest's
 * progress, identity, attachments and amendments. If `is_last`, the save is finished too. */
int saver_start(struct saver *saver, const struct manifest *run_state, bool is_last,
                struct error *err);
/* Whether saver_advance would wait for this rank. */
bool saver_is_working(const struct saver *saver);
/* Ends the stage under way, if any, and starts the next. */
int saver_advance(struct saver *saver, struct error *err);
int saver_finish(struct saver *saver, struct error *err);
/* Of a saver that is idle. */
void saver_close(struct saver *saver);

#endif
