/* `rankenvd --node`: a daemon that another one has started over ssh or srun (see bootstrap.h).
 *
 * Its standard input and output are its control socket. One order comes down it, and its own report
 * and those of the daemons below go up. It ends when the control socket closes or its one launch is
 * over, unless it has become a member by then. */
#pragma once

#include "proto/util/error.h"

/* Sets the daemon up, which includes node_init. `args` is what follows --node. Returns 0, after
 * which the caller runs the loop, or -1 if it seems to have been started by hand. */
int remote_daemon_setup(char **args, struct error *error);
