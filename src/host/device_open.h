/* device_open.h: starts the rank's back end, and gets memory for it. */
#ifndef APT_HOST_DEVICE_OPEN_H
#define APT_HOST_DEVICE_OPEN_H

#include "backend/backend.h"
#include "host/resources.h"

int backend_open(struct arena *arena, const struct config *config,
                 const struct resources *resources, const struct graph *graph,
                 struct backend *backend, struct error *err);
/* Zeroed memory for its kernels. */
int backend_reserve(const struct backend *backend, int64_t bytes, void **memory, struct error *err);
void backend_release(const struct backend *backend, void *memory, int64_t bytes);

/* The host's memory. Zeroed, aligned to a page, and in huge pages where the system allows. */
int memory_reserve(int64_t bytes, void **memory, struct error *err);
/* For a stretch of it that is used only in parts: huge pages would make it all resident. */
void memory_use_small_pages(void *stretch, int64_t bytes);
void memory_release(void *memory, int64_t bytes);

#endif
