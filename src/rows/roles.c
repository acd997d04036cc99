/* roles.c: the common roles, and ShareGPT's names for them. */
#include "rows/roles.h"

#include <strings.h>

#include "base/text.h"

bool role_is_common(const char *role)
{
    const char *meant = role_meant_by(role);

    return meant && same_text(meant, role);
}

bool role_is_spelled(const char *role, const char *name)
{
    size_t length = strlen(name);

    role += strspn(role, " ");
    return strncasecmp(role, name, length) == 0 && !role[length + strspn(role + length, " ")];
}

const char *role_meant_by(const char *name)
{
    static const char *const roles[][2] = {
        {"user", "user"},
        {"assistant", "assistant"},
        {"system", "system"},
        {"tool", "tool"},
        {"human", "user"},
        {"gpt", "assistant"},
        {"chatgpt", "assistant"},
        {"model", "assistant"},
        {"bing", "assistant"},
        {"bard", "assistant"},
        {"function_call", "assistant"},
        {"observation", "tool"},
        {"function_response", "tool"},
    };

    for (int i = 0; i < COUNT(roles); i++)
        if (role_is_spelled(name, roles[i][0]))
            return roles[i][1];
    return NULL;
}
