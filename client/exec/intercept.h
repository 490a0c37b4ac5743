/* What rankenv-exec does for the shim. proto/step/shim.h has the command lines. */
#pragma once

#include "proto/util/env.h"

/* Carries out an exec that may start a launcher or a rank. `words` are those after the flag.
 * Returns only on failure, with the exit status, having said why. */
int intercept_exec(char **words, struct env *env);

/* For a rank that starts with no exec, and so keeps the environment of the process that started it.
 * Returns 0 if that is right for every such rank of this node, and otherwise the exit status. */
int intercept_in_process(struct env *env);
