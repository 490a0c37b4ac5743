/* Refuses the one Hydra whose proxies the shim can't reach: one that starts them through PBS, with
 * the TM library linked into mpiexec itself. */
#pragma once

#include "client/launchers/launcher.h"

/* `path` is the real mpiexec. Returns 0, or -1 if this command would start its proxies so. */
int hydra_check_tm(const struct argv *command, const char *path, const struct env *env,
                   struct error *error);
