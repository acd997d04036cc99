/* glob.h: the paths that a shell pattern matches, with ** for any depth of folders. */
#ifndef APT_OS_GLOB_H
#define APT_OS_GLOB_H

#include "base/error.h"
#include "base/text.h"

/* In byte order. `folder` is where a relative pattern starts, and is no pattern itself.
 * ** at the start of a name is zero or more folders, hidden ones excepted. Links are followed, and
 * a pattern with ** gives no folders, and each file once. A folder that cannot be listed is an
 * error. */
int glob_paths(struct arena *arena, const char *folder, const char *pattern, name_list *paths,
               struct error *err);

/* Whether that would give a file with this relative path. */
bool glob_matches(const char *pattern, const char *path);

#endif
