/* A rank keeps the hooks that only launchers read. Those in PATH and LD_PRELOAD would show in its
 * environment and in every program it starts, so it keeps them only if it may start a launcher. */
#pragma once

#include "proto/base/env.h"

/* Whether the command, or a script that it runs, names a launcher; or RANKENV_NESTED says so.
 * `program` is the file that argv[0] stands for; with NULL, any word may be the program. */
bool nesting_likely(char *const *argv, const char *program, const struct env *env);
/* The same, or the program or a script names one of these functions. `calls` may be NULL. */
bool nesting_or_spawn_likely(char *const *argv, const char *program, const char *const *calls,
                             const struct env *env);
