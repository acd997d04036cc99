/* anchor.h: paths that keep their meaning. An anchor, such as "/proc/self/fd/7/.", leads to a
 * folder that is open, wherever it is moved, and to nothing once it is removed. It goes wherever a
 * path does, and never reaches what has taken the folder's name. */
#ifndef APT_BASE_ANCHOR_H
#define APT_BASE_ANCHOR_H

#include "base/arena.h"

/* Good until fd is closed. */
const char *anchor_of(struct arena *arena, int fd);

/* Replaces each anchor in a text by the present or last path of its folder, for people to read. */
void anchors_resolve(char *text, size_t capacity);

#endif
