/* expr.h: arithmetic and logic over a model's vars. From the loosest to the tightest:
 *
 *     a ? b : c     ||     &&     == != < <= > >=     + -     * / %     - !     list[i]  sqrt(x)
 */
#ifndef APT_CONFIG_EXPR_H
#define APT_CONFIG_EXPR_H

#include "config/setting.h"

/* The names that an expression may use. Vars shadow the built-in names. */
struct scope {
    const struct setting *vars; /* a group, or NULL */
    int64_t seq_len;            /* 0 when the data has none */
    int64_t data_vocab;         /* 0 when there is no tokenizer */
    int64_t *characters;        /* if not NULL, counts those of all expressions, up to a limit */
    bool in_repeat;
    int64_t index; /* of the innermost repeat's repetition */
};

/* Each reads a literal, or a string as an expression. A boolean counts as 0 or 1. */
int expr_real(const struct scope *scope, const struct setting *setting, double *value,
              struct error *err);
int expr_int(const struct scope *scope, const struct setting *setting, int64_t *value,
             struct error *err);
int expr_bool(const struct scope *scope, const struct setting *setting, bool *value,
              struct error *err);

/* Works a var out, or each item of a list, for its mistakes alone. Where that needs `index`, only
 * the syntax and the names are checked. */
int expr_check(const struct scope *scope, const struct setting *var, struct error *err);
/* Whether its value is missing for want of a repeat. */
bool expr_needs_index(const struct scope *scope, const struct setting *var);

#endif
