/*
 * inputs.h: puts folders and files of the cache in the place of the hub's names, before anything is
 * opened, so no reader knows of the hub. Other paths stay as they are, and so does config->root.
 *
 * ORG/NAME is an id if there is no folder ORG where the path would start; hf://ORG/NAME always is.
 * All of these are collective.
 */
#ifndef APT_HUB_INPUTS_H
#define APT_HUB_INPUTS_H

#include "config/config.h"
#include "hub/fetch.h"

/* A path of the command line, or NULL. `key` is its option. */
int fetch_path(struct fetcher *fetcher, enum need need, const char *key, const char **path,
               struct error *err);
/* PATH and --base. Without the latter, *base is set if PATH is an adapter whose base is on the hub.
 */
int fetch_weights(struct fetcher *fetcher, enum need need, const char **path, const char **base,
                  struct error *err);
/* The same for model.load, and lora.load. */
int fetch_start(struct fetcher *fetcher, enum need need, struct config *config, const char **base,
                struct error *err);
/* In its place, for a job that goes on from a checkpoint, which needs only an adapter's base. From
 * now on the fetcher keeps to that run's commits. */
int fetch_for_checkpoint(struct fetcher *fetcher, enum need need, const struct manifest *saved,
                         struct config *config, const char **base, struct error *err);

/* data.tokenizer, data.train and data.valid. An hf:// path keeps its text, by which its source is
 * known, and gets its files as items. With NEED_CACHED_DATA it may get none, and a notice. */
int fetch_data(struct fetcher *fetcher, enum need need, struct config *config, struct error *err);
/* Adds the path to the list, or the files that an hf:// path stands for. */
int fetch_files(struct fetcher *fetcher, const char *path, name_list *paths, struct error *err);

#endif
