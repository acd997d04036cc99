/* roles.h: who speaks in a chat, under the names that people's files give them. */
#ifndef APT_ROWS_ROLES_H
#define APT_ROWS_ROLES_H

#include <stdbool.h>

/* Exactly system, user, assistant or tool. */
bool role_is_common(const char *role);

/* In any case of letters, and with any spaces around it. */
bool role_is_spelled(const char *role, const char *name);

/* The common role that such a name as "Human" or "gpt" stands for, or NULL. */
const char *role_meant_by(const char *name);

#endif
