/*
 * file_set.h: safetensors files with known checksums, each of which is opened only once it is
 * needed.
 *
 * Ensures: nothing is read from a file that was not verified. Another process may have done that,
 *          if the file still has the stamp that it saw. A node's own copy has another stamp, as
 * does a file that was replaced meanwhile, so those are verified when they are opened.
 */
#ifndef APT_STORE_FILE_SET_H
#define APT_STORE_FILE_SET_H

#include "store/safetensors.h"

/* It lives as long as the arena. */
struct file_set *file_set_new(struct arena *arena, int count);
void file_set_name(struct file_set *set, int index, const char *path, struct file_digest digest);
/* For each file a hash of the stamp with which it was verified, or 0; to share between processes.
 */
uint64_t *file_set_stamps(struct file_set *set);

/* Opens the file without reading it, so that it outlives its name. */
int file_set_hold(struct file_set *set, int index, struct error *err);
/* Holds it, and verifies it unless that has been done. */
int file_set_open(struct file_set *set, int index, struct held_file **file, struct error *err);
/* The piece of that tensor in that file, which must be that box. It lasts until the release. */
int file_set_find(struct file_set *set, int index, const char *name, const struct box *box,
                  const struct stored_tensor **piece, struct error *err);
/* As held_file_release, for those that are held; it also frees their headers' memory. */
void file_set_release(struct file_set *set);

#endif
