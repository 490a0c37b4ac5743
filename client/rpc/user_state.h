/* The files that rankenv keeps for a user from one command to the next, in ~/.local/state/rankenv.
 */
#pragma once

#include <limits.h>

#include "proto/util/env.h"

/* Finds that folder. Returns false if there is none, or its path is too long. */
bool user_state_folder(const struct env *env, char path[PATH_MAX]);
/* Makes the folders above `path`, closed to others. It changes `path` only for the while. */
void user_state_make_parents(char *path);
/* Writes and syncs a file that must not exist yet, with mode 600. Returns 0, or -1 with errno. */
int user_state_write_new(const char *path, const void *data, size_t size);
