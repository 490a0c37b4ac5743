/* Finds presets: NAME.env in the site's folder, or else in ours. */
#pragma once

#include <dirent.h>
#include <limits.h>

#include "proto/util/error.h"

/* Fits map_reader_options.find_preset. */
int presets_find_shared(const char *name, char path[PATH_MAX], struct error *error);
/* The same, but `own_folder` comes first, unless it is NULL. */
int presets_search(const char *own_folder, const char *name, char path[PATH_MAX],
                   struct error *error);

/* Picks a folder's map files, for scandir. */
int presets_filter(const struct dirent *entry);
/* Fits map_reader_options.find_preset. */
int user_presets_find(const char *name, char path[PATH_MAX], struct error *error);
