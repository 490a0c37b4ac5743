/* Reads the command line of rankenv launch. */
#pragma once

#include "client/backend/plan.h"
#include "client/cli/launch/node_options.h"

/* Takes the words after the verb, and blanks the values among them for ps. On an error it prints
 * one line and exits 125. */
void plan_read(struct plan *plan, char **args);
void plan_release(struct plan *plan);
