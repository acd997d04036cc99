/* manifest_json.h: a manifest's members, but for its checksum. `attached` lists the attachments. */
#ifndef APT_CHECKPOINT_MANIFEST_JSON_H
#define APT_CHECKPOINT_MANIFEST_JSON_H

#include "checkpoint/manifest.h"

/* A new object, or NULL as from schema_write. */
json_t *manifest_to_json(const struct manifest *manifest, file_list attached);
/* Of any format up to ours. `path` is for errors. */
int manifest_from_json(struct arena *arena, const json_t *root, const char *path,
                       struct manifest *manifest, file_list *attached, struct error *err);

#endif
