/* Chooses who starts the ranks of a launch. */
#pragma once

#include "client/backend/plan.h"

/* Returns the exit status. */
int via_launch(const struct plan *plan);
