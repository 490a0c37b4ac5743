/* rankenv launch --via native: our own steps start the ranks. */
#pragma once

#include "client/backend/plan.h"

/* Carries out the plan, or shows it in a dry run. Prints any error, and returns the exit status. */
int native_launch(const struct plan *plan);

/* Whether rankenv up has left a daemon on every host of the plan. It starts nothing. */
bool native_is_warm(const struct plan *plan);
