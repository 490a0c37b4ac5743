/* What rankenv-exec and the wrappers of ssh and qrsh share with the Hydra launcher. */
#pragma once

#include "client/launchers/hydra/names.h"
#include "client/launchers/hydra/syntax.h"
#include "client/launchers/launcher.h"

extern const struct launcher launcher_hydra;

/* If this ssh or qrsh starts a Hydra proxy, changes its command so that the launch fails, and
 * doesn't hang, if that node lacks our helpers. */
void hydra_guard_remote(struct argv *command, const struct hook *hook);
