/* Starts a private daemon so that nothing of the starter clings to it. A launcher waits for its
 * rank's pipes to close, and may then kill the rank's process group. */
#pragma once

#include "proto/wire/local.h"

/* Hands it `listener`, which the caller still has to close. */
int daemon_start(enum daemon_kind kind, uint64_t scope, int listener, struct error *error);

/* Forks a child that is nobody's to wait for, in a session of its own, with default signals and
 * every CPU. Returns 0 in that child, 1 in the caller, or -1. */
int fork_detached(void);
