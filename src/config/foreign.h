/* foreign.h: other trainers' names for our settings, so that an error can give ours. */
#ifndef APT_CONFIG_FOREIGN_H
#define APT_CONFIG_FOREIGN_H

#include "base/text.h"

/* One of our settings, as transformers, TRL, Megatron-LM, Paddle or a config.json name it. */
struct foreign_name {
    const char *ours;   /* a key or an option; NULL if we have no such setting */
    const char *theirs; /* between spaces, in lower case, and with _ for each - and . */
    const char *remark; /* what differs, or NULL */
};

extern const struct foreign_name foreign_names[];
extern const int foreign_name_count;

/* What an unknown key, var or option may stand for. */
struct guess {
    name_list meant; /* our keys, vars as model.vars.NAME, or options */
    const char *remark;
};

/* Both members are empty if nothing is near. `path` may be dotted, and start with dashes. */
struct guess guess_setting(struct arena *arena, const char *path);
/* "did you mean ...?" and the remark; NULL for an empty guess. */
const char *guess_format(struct arena *arena, struct guess guess);

#endif
