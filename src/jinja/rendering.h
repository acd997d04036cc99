/* rendering.h: the state of one rendering, and its limits.
 * After a failure all calls give empty or undefined results, so only loops need to look for one. */
#ifndef APT_JINJA_RENDERING_H
#define APT_JINJA_RENDERING_H

#include "base/text.h"
#include "jinja/template.h"

struct rendering {
    struct arena *arena;
    struct error *err;
    struct loc loc; /* of the term in hand */
    bool failed;
    int64_t steps_left, bytes_left;
    int depth;
    int turn;          /* the message that the innermost loop over messages is at, or NO_MESSAGE */
    struct walk *walk; /* evaluate.h */
};

struct rendering rendering_start(struct arena *arena, const char *file, struct error *err);
/* Larger data may take longer: call this for each of its values. */
void rendering_allow(struct rendering *r, int64_t text_bytes);

/* Only the first failure is kept. */
void rendering_fail(struct rendering *r, const char *format, ...) PRINTF_LIKE(2, 3);

/* These three give false once a limit is passed, or anything else has failed. A step is about the
 * work of one term. */
bool rendering_step(struct rendering *r, int64_t steps);
bool rendering_reserve(struct rendering *r, int64_t bytes);
/* For recursion. After true, call rendering_leave. */
bool rendering_enter(struct rendering *r);
void rendering_leave(struct rendering *r);

/* The steps for looking at a text. */
bool rendering_scan(struct rendering *r, struct document text);

#define KEEP(r, type, ...)               \
    (rendering_reserve(r, sizeof(type)), \
     (type *)arena_copy((r)->arena, &(type){__VA_ARGS__}, 1, sizeof(type)))

#endif
