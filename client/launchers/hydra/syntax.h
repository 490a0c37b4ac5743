/* How many words each option of Hydra's mpiexec takes. */
#pragma once

#include "client/launchers/launcher.h"

extern const struct command_options hydra_options;
command_syntax hydra_syntax;
