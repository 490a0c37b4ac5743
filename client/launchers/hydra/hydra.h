/* What the wrapper of ssh does for Hydra. */
#pragma once

#include "client/launchers/launcher.h"

/* If this ssh starts a Hydra proxy, makes the launch end where that node lacks our helpers. */
void hydra_guard_remote(struct command *command, const struct hook *hook);
