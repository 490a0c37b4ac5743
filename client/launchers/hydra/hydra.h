/* What rankenv-exec and the ssh wrapper share with the Hydra launcher. */
#pragma once

#include "client/launchers/launcher.h"

/* The launch's id and the size of each app, joined by dashes into one plain word. The wrapper of
 * mpiexec sets it, and only the processes between mpiexec and the ranks' hooks have it. */
#define HYDRA_NOTE_VARIABLE "RANKENV_HYDRA"

extern const struct launcher launcher_hydra;
extern const struct command_options hydra_options;
command_syntax hydra_syntax;

/* If this ssh starts a Hydra proxy, changes its command so that the launch fails, and doesn't
 * hang, if that node lacks our helpers. */
void hydra_guard_remote(struct argv *command, const struct hook *hook);
