/* template.h: the part of Jinja that chat templates use, with the settings that transformers gives
 * it. What lies outside that part is an error, never another text. */
#ifndef APT_JINJA_TEMPLATE_H
#define APT_JINJA_TEMPLATE_H

#include "base/error.h"
#include "base/json.h"

struct template;

int template_parse(struct arena *arena, struct document source, const struct template **template,
                   struct error *err);

/* `variables` is an object, which is not changed. Threads may share the template. Time and memory
 * are bounded, whatever it holds. */
int template_render(struct arena *arena, const struct template *template, json_t *variables,
                    struct document *text, struct error *err);

#endif
