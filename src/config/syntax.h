/* syntax.h: names the language of a settings file that was written for another program. */
#ifndef APT_CONFIG_SYNTAX_H
#define APT_CONFIG_SYNTAX_H

#include <stdbool.h>

/* "YAML", "TOML", "JSON" and so on; or NULL if the text is libconfig's, or a faulty try at it.
 * `parses` says whether libconfig took it, as it does a flat file of YAML or TOML. */
const char *other_syntax(const char *path, const char *text, bool parses);

#endif
