/* The exec by which our programs start anything under a map. If the program is a launcher, whatever
 * would let its ranks bypass their hook is changed first. If it is a container runtime, it is made
 * to take the map inside. */
#pragma once

#include "client/launchers/command_line.h"
#include "proto/util/env.h"
#include "proto/util/error.h"

/* Execs the program at `path`, or the next one in PATH if that is our wrapper, with the shim if
 * `env` has it on. Returns only on failure, with the exit status. */
int wrap_exec(const char *path, char *const *argv, struct env *env, struct error *error);
/* Whether the program at `path` has the name of a launcher. */
bool wrap_is_launcher(const char *path);
