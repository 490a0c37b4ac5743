/* Chooses who starts the ranks of rankenv launch: our own daemons, or another launcher through its
 * backend. The list of backends is here. */
#pragma once

#include "client/backend/backend.h"
#include "client/launchers/launcher.h"

/* Carries out the plan, or shows it in a dry run. Returns the exit status. */
int via_launch(const struct plan *plan);

/* Returns the launcher's backend, or NULL if it has none or is NULL itself. */
const struct backend *via_backend_of(const struct launcher *launcher);
