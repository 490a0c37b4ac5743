/* Stands between a user and a launcher, and mends what would let a rank bypass its hook. */
#pragma once

#include "proto/base/env.h"

/* Execs the launcher at `path`, or the next one in PATH if that is our wrapper. Any other program
 * is run as it is. Returns only on failure, with the exit status, having said why. */
int wrap_exec(const char *path, char *const *argv, struct env *env);
/* Whether wrap_exec takes a program of this name for a launcher, and arms the hooks for it. */
bool wrap_is_launcher(const char *name);
