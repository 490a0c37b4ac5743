/* The hook for srun: a task prolog, which Slurm runs just before each task and whose output it
 * reads as "export NAME=VALUE", "unset NAME" and "print TEXT" lines. Its stderr is lost. */
#pragma once

#include "proto/util/env.h"

/* Returns the exit status. Slurm starts no task whose prolog failed. */
int prolog_main(const struct env *given);
