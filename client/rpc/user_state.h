/* The files that rankenv keeps for a user from one command to the next, in ~/.local/state/rankenv.
 */
#pragma once

#include <limits.h>

#include "proto/util/env.h"

/* Finds that folder. Returns false if there is none, or its path is too long. */
bool user_state_folder(const struct env *env, char path[PATH_MAX]);
/* Writes and syncs a file that must not exist yet, with mode 600. Returns 0, or -1 with errno. */
int user_state_write_new(const char *path, const void *data, size_t size);
