/* What the rest of rankenv-exec does for Hydra. */
#pragma once

#include "client/launchers/launcher.h"

/* One plain word from the wrapper of mpiexec, which has to reach each proxy. Only the processes
 * between mpiexec and the ranks' hooks have it. */
#define HYDRA_NOTE_VARIABLE "RANKENV_HYDRA"

extern const struct launcher launcher_hydra;
extern const struct command_options hydra_options;
command_syntax hydra_syntax;

/* If this ssh starts a Hydra proxy, makes the launch end where that node lacks our helpers. */
void hydra_guard_remote(struct argv *command, const struct hook *hook);
