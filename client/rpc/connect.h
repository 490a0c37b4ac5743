/* Connects to a daemon of this node, checks who is listening, and starts a private daemon on
 * demand. Both functions return a blocking socket for the caller to close, or -1. */
#pragma once

#include "proto/wire/local.h"

/* Starts nothing. On failure errno is that of the last name tried: EPERM if its listener is not to
 * be trusted, and otherwise what connect gave. */
int connect_running(enum daemon_kind kind, uint64_t scope);

/* Starts the private daemon if none runs. However many callers ask at once, only the one that binds
 * the socket's name starts it, and the others' connections queue for it. */
int connect_starting(enum daemon_kind kind, uint64_t scope, struct error *error);
