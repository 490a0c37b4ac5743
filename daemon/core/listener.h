/* Accepts on a listening socket. While descriptors run short, or `has_room` says no, callers wait
 * in the kernel's queue; none is refused. */
#pragma once

#include <stdbool.h>

/* Takes `fd`. `accepted` gets a non-blocking socket to own. `has_room` may be NULL. */
void listener_start(int fd, void (*accepted)(int fd), bool (*has_room)(void));

/* Serves clients and ranks of this node on a Unix socket. */
void listener_start_local(int fd);
