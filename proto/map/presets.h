/* Finds presets. The preset NAME is the file NAME.env in the user's folder, the site's or ours. */
#pragma once

#include <dirent.h>
#include <limits.h>

#include "proto/util/error.h"

/* These two fit map_reader_options.find_preset. They fill in `path`, or return -1 with an error
 * that suggests other presets. The first leaves out the user's folder. */
int presets_find_shared(const char *name, char path[PATH_MAX], struct error *error);
int presets_find_for_user(const char *name, char path[PATH_MAX], struct error *error);

/* Picks a folder's map files, for scandir. */
int presets_filter(const struct dirent *entry);
