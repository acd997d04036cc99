/* contents.h: the steps that fill a GGUF export's header, and list its tensors. */
#ifndef APT_EXPORT_GGUF_CONTENTS_H
#define APT_EXPORT_GGUF_CONTENTS_H

#include "config/expr.h"
#include "export/gguf/gguf.h"

struct gguf_contents {
    struct gguf_export *export;
    struct arena *arena;
    struct gguf_header *header;
    struct hf_model model;
    const struct setting *group; /* the family's `gguf` */
    struct scope scope;          /* the model's vars */
    int64_t context;             /* the longest sequence that llama.cpp computes as we do */
    struct error *err;
};

#define NOTIFY(c, ...) PUSH((c)->arena, (c)->export->notices, arena_printf((c)->arena, __VA_ARGS__))
#define CANNOT_EXPORT(c, ...) \
    FAIL((c)->err, IN_FILE((c)->export->weights->pieces.source), __VA_ARGS__)

/* The key under the architecture's name, as in llama.block_count. */
static inline const char *model_key(const struct gguf_contents *c, const char *name)
{
    return arena_printf(c->arena, "%s.%s", c->export->architecture, name);
}

/* A member that one of the family's groups must have. */
static inline int need_member(const struct gguf_contents *c, const struct setting *group,
                              const char *key, const struct setting **member)
{
    *member = setting_find(group, key);
    return *member ? 0 : FAIL(c->err, group->loc, "the key %s is missing", key);
}

/* Of a group that may be absent. */
static inline setting_list members_of(const struct setting *group, const char *key)
{
    const struct setting *found = setting_find(group, key);

    return found ? found->items : (setting_list){0};
}

int gguf_add_settings(struct gguf_contents *c);
int gguf_add_rope(struct gguf_contents *c);
int gguf_add_tensors(struct gguf_contents *c);
int gguf_add_tokenizer(struct gguf_contents *c);

#endif
