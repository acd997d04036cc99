/* evaluate.h: what the files that walk a template's tree share. */
#ifndef APT_JINJA_EVALUATE_H
#define APT_JINJA_EVALUATE_H

#include "jinja/builtins/builtin.h"
#include "jinja/syntax/tree.h"

/* The template, each round of a loop, and each macro's call and captured block have one. */
struct scope {
    int64_t serial;
    int first, end;       /* its variables, in the walk's */
    struct scope *outer;  /* whose variables it sees */
    struct scope *caller; /* which was innermost before it */
};

struct variable {
    const char *name;
    struct object value;
};

enum flow { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE };

struct walk {
    const struct dict *given;
    LIST(struct variable) variables; /* of all open scopes */
    struct scope *scope;
    int64_t scopes; /* opened so far */
    struct builder *out;
    int64_t round_index; /* the innermost loop's item, if that is an integer; else INT64_MIN */
};

/* scope.c. `outer` is the serial of the scope whose variables are seen. If that has closed, as when
 * a macro outlives the loop that made it, only the template's are. */
void scope_open(struct rendering *r, struct scope *scope, int64_t outer);
void scope_close(struct rendering *r);
int64_t scope_serial(const struct rendering *r);
void scope_set(struct rendering *r, const char *name, struct object value);
struct object scope_find(struct rendering *r, const struct term *name);
void scope_assign(struct rendering *r, const struct term *target, struct object value);

/* evaluate.c. A term that is NULL is undefined. */
struct object evaluate(struct rendering *r, const struct term *term);

/* execute.c */
enum flow execute(struct rendering *r, const struct term *statement);
/* The block's output. */
struct object execute_captured(struct rendering *r, const struct term *block);

/* loop.c */
enum flow loop_run(struct rendering *r, const struct term *statement);
struct object loop_attribute(struct rendering *r, struct loop *loop, struct document name);

/* turns.c */
void turns_see_index(struct rendering *r, struct object key, struct object item);
/* For a round over anything but a message, whose spans are those from `first` on. */
void turns_infer(struct rendering *r, struct builder *out, int first);
void turns_finish(struct builder *out);

#endif
