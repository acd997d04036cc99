/* name.h: how people name what is on the hub, and which of a server's names are safe in a path. */
#ifndef APT_HUB_NAME_H
#define APT_HUB_NAME_H

#include "base/error.h"
#include "base/text.h"

#define HUB_SCHEME "hf://"
#define DEFAULT_REVISION "main"

enum { COMMIT_DIGITS = 40 };

struct hub_name {
    const char *repo;     /* ORG/NAME */
    const char *revision; /* a branch, a tag or a commit */
    const char *pattern;  /* of a data set's files; NULL for a model */
};

/* ORG/NAME or ORG/NAME@REVISION, with or without hf:// before it. */
bool hub_parse_id(struct arena *arena, const char *text, struct hub_name *name);
/* hf://datasets/ORG/NAME[@REVISION]/GLOB. */
int hub_parse_data(struct arena *arena, const char *text, struct loc loc, struct hub_name *name,
                   struct error *err);
/* As the two above read it. */
const char *hub_name_text(struct arena *arena, struct hub_name name);

bool is_hexadecimal(const char *text, size_t digits);
/* Whether it stays inside the folder that it is joined to. */
bool is_inner_path(const char *path);

#endif
