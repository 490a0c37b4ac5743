/* Accepts connections on a listening socket, for as long as the daemon runs.
 *
 * While descriptors run short, or `has_room` returns false, peers wait in the kernel's queue. None
 * is refused. */
#pragma once

#include <stdbool.h>

/* Takes `fd`. `on_accept` gets a non-blocking socket, which it owns. `has_room` may be NULL. */
void listener_start(int fd, void (*on_accept)(int fd), bool (*has_room)(void));

/* Takes a Unix socket, and serves the clients and ranks of this node on it. */
void listener_start_local(int fd);
