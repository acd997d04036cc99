/*
 * margins.h: all that DPO keeps of its reference model: a margin for each pair that it has scored.
 *
 * A pair is known by a checksum of its ids, so its margin holds whatever file, place, mix or layout
 * it comes in. apt-train-checkpoint(5) gives the file's format.
 */
#ifndef APT_CHECKPOINT_MARGINS_H
#define APT_CHECKPOINT_MARGINS_H

#include "checkpoint/manifest.h"

#define MARGINS_FILE "reference-margins.bin"

struct __attribute__((packed)) pair_margin {
    uint64_t key; /* not 0 */
    float margin; /* NaN while the pair waits to be scored */
};

/* A zeroed one is empty. */
struct margins {
    uint64_t model; /* a checksum of the weights that gave them; 0 until there are any */
    struct arena arena;
    struct pair_margin *slots; /* a hash table, at most half full */
    int64_t count, capacity;
};

/* NaN if it has none. */
float margins_find(const struct margins *margins, uint64_t key);
void margins_set(struct margins *margins, uint64_t key, float margin);
/* Enters a pair as waiting. False if it is there already. */
bool margins_await(struct margins *margins, uint64_t key);
void margins_free(struct margins *margins);

/* The file, without the pairs that wait. */
struct attachment margins_write(struct arena *arena, const struct margins *margins);
/* Adds the file's margins, and takes its model. `folder` is for messages. */
int margins_read(struct margins *margins, const struct attachment *file, const char *folder,
                 struct error *err);

#endif
