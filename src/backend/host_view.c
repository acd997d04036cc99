/* host_view.c: copies only where the back end has memory of its own. */
#include "backend/host_view.h"

struct host_view view_for_writing(const struct backend *backend, void *memory, int64_t bytes)
{
    struct host_view view = {.data = memory, .backend = backend, .bytes = bytes};

    if (backend->upload) {
        view.data = arena_alloc(&view.copy, bytes, 1);
        view.target = memory;
    }
    return view;
}

struct host_view view_for_reading(const struct backend *backend, const void *memory, int64_t bytes)
{
    struct host_view view = view_for_writing(backend, (void *)memory, bytes);

    if (view.target)
        backend->download(backend, view.data, memory, bytes);
    view.target = NULL;
    return view;
}

void view_close(struct host_view *view)
{
    if (view->target)
        view->backend->upload(view->backend, view->target, view->data, view->bytes);
    arena_free(&view->copy);
    *view = (struct host_view){0};
}

void copy_to_host(const struct backend *backend, void *host, const void *memory, int64_t bytes)
{
    if (backend->download)
        backend->download(backend, host, memory, bytes);
    else
        memcpy(host, memory, (size_t)bytes);
}
