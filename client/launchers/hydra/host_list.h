/* MPICH's Hydra starts one proxy for each run of a name in its host list, and each proxy numbers
 * its ranks from 0. With "n1,n2,n1", two ranks on n1 are told that they are local rank 0 of 1. */
#pragma once

#include "client/launchers/launcher.h"

/* Returns whether the hosts that this mpiexec will use name a node again after another one. A host
 * file that is a pipe can be read only once, so `command` then gets a copy in its place. A list
 * that can't be read counts as having no repeat, and is left for mpiexec to complain of. */
bool hydra_repeats_a_host(struct argv *command, command_syntax *syntax, const struct env *env);
