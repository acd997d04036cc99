/* keys.h: the table of run-file keys, which drives parsing, checking and the resume check. */
#ifndef APT_CONFIG_KEYS_H
#define APT_CONFIG_KEYS_H

#include "config/config.h"

enum key_type {
    KEY_INT,
    KEY_REAL,
    KEY_BOOL,
    KEY_CHOICE,
    KEY_PAIR,
    KEY_INTERVAL,
    KEY_PERIOD,
    KEY_LIST,
    KEY_TREE, /* read by the module that it belongs to */
};

enum key_unit { UNIT_NONE, UNIT_SECONDS, UNIT_BYTES, UNIT_KEPT };

struct key {
    const char *path;
    size_t offset; /* in struct config */
    enum key_type type;
    enum key_unit unit;
    const char *dflt;          /* libconfig syntax; without one the member is zero */
    const char *choices;       /* as for setting_choice, in the enum's order */
    const char *unset;         /* a string that is the same as leaving the key out */
    double min, max;           /* a max of 0 is none; of a list, max bounds its length */
    bool above, below;         /* min, or max, is itself out of range */
    bool shapes_results;       /* a resume must not change it unnoticed */
    const char *in_older_runs; /* as key_format gives it: its value before there was such a key */
    const char *(*format)(struct arena *arena, const struct config *config); /* for key_format */
};

extern const struct key config_keys[];
extern const int config_key_count;

const struct key *key_find(const char *path);
int key_read(struct arena *arena, const struct key *key, const struct setting *setting,
             struct config *config, struct error *err);
const char *choice_name(struct arena *arena, const char *choices, unsigned index);
/* The value in force, in a form that is the same however it was written. */
const char *key_format(struct arena *arena, const struct key *key, const struct config *config);

/* keys_together.c. The first comes before the keys are read: of two that say the same thing, such
 * as train.steps and train.epochs, it removes the one that an extending file or -s overrides. */
int keys_settle_alternatives(const struct config *config, struct setting *root, struct error *err);
/* Fills in the defaults that follow from other keys, and refuses what is missing or useless. */
int keys_check_together(struct arena *arena, struct config *config, struct error *err);

/* named_steps.c. The formats are in libconfig syntax. */
int phases_read(struct arena *arena, struct data_config *data, struct error *err);
const char *phases_format(struct arena *arena, const struct config *config);
const char *weights_format(struct arena *arena, weight_list weights);
int skip_read(struct arena *arena, setting_list settings, range_list *skipped, struct error *err);
const char *skip_format(struct arena *arena, const struct config *config);

/* groups.c */
int groups_read(struct arena *arena, struct optimizer_config *optimizer, struct error *err);
const char *groups_format(struct arena *arena, const struct config *config);
bool optimizer_uses(const struct optimizer_config *optimizer, enum optimizer_type type);

#endif
