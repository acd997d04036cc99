/* environment.h: the variables that the hub's Python client reads, with the same meanings. */
#ifndef APT_HUB_ENVIRONMENT_H
#define APT_HUB_ENVIRONMENT_H

#include "base/error.h"
#include "base/text.h"

int environment_cache(struct arena *arena, const char **folder, struct error *err);
/* Without a slash at its end. */
int environment_endpoint(struct arena *arena, const char **endpoint, struct error *err);
/* *token is NULL if there is none. *source is the variable or file that it came from. */
int environment_token(struct arena *arena, const char **token, const char **source,
                      struct error *err);
/* The variable that forbids requests, or NULL. */
const char *environment_offline(void);
/* A file of the authorities to trust, or NULL for the system's. */
const char *environment_certificates(void);
/* Seconds for which a server may be silent. */
long environment_timeout(void);

#endif
