/* Connects to a daemon of this node, and makes sure of who is listening. */
#pragma once

#include "proto/wire/local.h"

/* A blocking socket, or -1. For the site daemon, errno is ECONNREFUSED if it may be restarting. */
int connect_running(enum daemon_kind kind, uint64_t scope);

/* Starts the private daemon if none runs. However many ask at once, only the one who binds the name
 * starts it, and the others' connections queue for it. */
int connect_starting(enum daemon_kind kind, uint64_t scope, struct error *error);

/* Hands it `listener`, which the caller still has to close. */
int daemon_start(enum daemon_kind kind, uint64_t scope, int listener, struct error *error);

/* Forks a child that is nobody's to wait for, in a session of its own, with default signals and
 * every CPU. Returns 0 in that child, 1 in the caller, or -1. */
int fork_detached(void);
