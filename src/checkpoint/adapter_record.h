/* adapter_record.h: what the manifest of a LoRA run says of its adapter, and of the frozen base
 * that the checkpoint does not hold. */
#ifndef APT_CHECKPOINT_ADAPTER_RECORD_H
#define APT_CHECKPOINT_ADAPTER_RECORD_H

#include <jansson.h>

#include "model/adapter.h"
#include "store/drawn.h"

struct base_tensor {
    const char *name;
};

struct drawn_tensor {
    const char *name;
    struct box box;
    struct distribution from;
};

struct base_record {
    const char *path;  /* absolute, where it was last read; "" if nothing was loaded */
    uint64_t contents; /* a checksum of what is there */
    LIST(struct base_tensor) loaded; /* the parameters that come from there */
    LIST(struct drawn_tensor) drawn; /* and those that come from a seed */
};

/* A new object, with the members "lora" and "base"; NULL if they cannot be written. */
json_t *adapter_record_to_json(const struct adapter *adapter, const struct base_record *base);
/* *adapter is NULL if the manifest has none. `path` is for errors. */
int adapter_record_from_json(struct arena *arena, const json_t *manifest, const char *path,
                             const struct adapter **adapter, struct base_record *base,
                             struct error *err);

#endif
