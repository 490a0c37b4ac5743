/* What srun's wrapper shares with the code that runs for its tasks. */
#pragma once

#include "client/launchers/launcher.h"
#include "client/launchers/slurm/variables.h"

extern const struct launcher launcher_srun;
command_syntax srun_syntax;
extern const struct command_options srun_options; /* only the long options */

/* Whether a prolog's "export NAME=VALUE" line arrives exactly. With a NULL value, "unset NAME". */
bool srun_prolog_carries(const char *name, const char *value);
