/* peft_config.h: PEFT's adapter_config.json. Modules have transformers' names. */
#ifndef APT_WEIGHTS_PEFT_CONFIG_H
#define APT_WEIGHTS_PEFT_CONFIG_H

#include "family/family.h"
#include "model/adapter.h"

/* Modules by the end of their names, or by one regular expression. */
struct module_set {
    name_list endings;
    struct regex *regex; /* or NULL */
};

/* An entry of rank_pattern or alpha_pattern. */
struct patterned {
    const char *pattern;
    struct regex *regex; /* once it has been read */
    double number;
};

typedef LIST(struct patterned) patterned_list;

struct peft_config {
    struct adapter adapter; /* its numbers, and neither list */
    const char *base;       /* a path or a hub id; "" if none is named */
    const char *revision;   /* of a base on the hub; "" if none is named */
    struct module_set targets, excluded;
    bool targets_all_linear;
    LIST(int64_t) blocks; /* to which the targets' endings are limited, unless there are none */
    name_list parameters; /* endings of those that have an adapter, though in no linear module */
    patterned_list ranks, alphas; /* in place of the adapter's */
    name_list saved;              /* modules that train in full */
    const char *bias;             /* which biases train: "none", "lora_only" or "all" */
    bool keeps_ties;              /* else a tied module that trains in full is no longer tied */
    bool is_transposed; /* the base stores its matrices so; PEFT finds that out for itself */
};

/* Refuses by name each option that would change the result, and is not followed. */
int peft_config_read(struct arena *arena, const char *path, struct peft_config *config,
                     struct error *err);
/* Of one whose targets are endings, and that has no exclusions or blocks. */
const char *peft_config_text(struct arena *arena, const struct peft_config *config);

/* Whether PEFT would give that linear module an adapter, or train that module in full. */
bool peft_adapts(const struct peft_config *config, const char *module, bool is_head);
bool peft_saves(const struct peft_config *config, const char *module);
bool peft_adapts_parameter(const struct peft_config *config, const char *parameter);
/* The list's number for that module or parameter, or else `usual`. */
double peft_patterned(patterned_list list, const char *name, double usual);

/* Since transformers 5 neither is in a linear module, so their adapters go among `parameters`. */
static inline bool is_router_or_fused(const struct mapped_tensor *tensor)
{
    return tensor->is_fused || tensor->parts.at[0]->owner->is_router;
}

/* What comes before .lora_A in the names of a parameter's adapter. PEFT wraps a module once for
 * each of its `parameters`, so the first lies deepest. `tensors` are all of the model's. */
const char *peft_wrapper(struct arena *arena, const struct peft_config *config, mapped_list tensors,
                         const struct mapped_tensor *tensor);

#endif
