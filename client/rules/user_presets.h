/* Finds presets: NAME.env in the user's folder, then the site's, then ours. */
#pragma once

#include <limits.h>

#include "proto/util/error.h"

/* Fits map_reader_options.find_preset. */
int user_presets_find(const char *name, char path[PATH_MAX], struct error *error);
