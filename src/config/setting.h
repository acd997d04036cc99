/* setting.h: libconfig files as trees that remember where each value was written. */
#ifndef APT_CONFIG_SETTING_H
#define APT_CONFIG_SETTING_H

#include "base/error.h"
#include "base/text.h"

enum setting_type {
    SETTING_INT,
    SETTING_REAL,
    SETTING_BOOL,
    SETTING_TEXT,
    SETTING_LIST,
    SETTING_GROUP,
};

typedef LIST(struct setting *) setting_list;

struct setting {
    const char *name; /* a list's items carry the list's name */
    enum setting_type type;
    struct loc loc;
    const char *folder; /* what a relative path in it starts from */
    int priority;       /* a file's settings rank above its base's, and -s above both */
    int64_t integer;    /* SETTING_INT, SETTING_BOOL */
    double real;        /* SETTING_INT, SETTING_REAL */
    const char *text;
    setting_list items;
};

/* Each gives a group. `name` stands for the file in errors and paths. */
int setting_parse(struct arena *arena, const char *text, const char *name, struct setting **root,
                  struct error *err);
int setting_read(struct arena *arena, const char *path, struct loc named_at, struct setting **root,
                 struct error *err);
/* As setting_read, on top of the file that its `extends` names. */
int setting_read_extended(struct arena *arena, const char *path, struct setting **root,
                          struct error *err);

/* Applies KEY=VALUE from the command line. */
int setting_override(struct arena *arena, struct setting *root, const char *assignment,
                     struct error *err);
/* Whether those assignments give the key, by its name or within a group. */
bool overrides_give(struct arena *arena, name_list overrides, const char *key);
/* Groups merge; anything else in `over` replaces what `base` has. */
void setting_merge(struct arena *arena, struct setting *base, const struct setting *over);

/* NULL if absent, or if group is NULL. The path may be dotted. */
const struct setting *setting_find(const struct setting *group, const char *path);
/* A list's items, or any other setting as the only item. */
setting_list setting_items(struct arena *arena, const struct setting *setting);
/* The value in libconfig syntax, on one line. */
const char *setting_format(struct arena *arena, const struct setting *setting);

/* Typed reads. Whole numbers and reals convert when no value is lost. */
int setting_int(const struct setting *setting, int64_t *value, struct error *err);
int setting_real(const struct setting *setting, double *value, struct error *err);
int setting_bool(const struct setting *setting, bool *value, struct error *err);
int setting_text(const struct setting *setting, const char **value, struct error *err);
/* The folder that a path in this text setting starts from. *rest is the path from there. */
const char *setting_start(struct arena *arena, const struct setting *setting, const char **rest);
int setting_path(struct arena *arena, const struct setting *setting, const char **path,
                 struct error *err);
/* The index, ignoring case, in choices such as "gpipe|fthenb 1f1b", where | joins aliases. */
int setting_choice(const struct setting *setting, const char *choices, int *index,
                   struct error *err);
/* Requires a group whose keys are all among the space-separated `known`. */
int setting_check_keys(const struct setting *group, const char *known, struct error *err);

#endif
