/* Tells `rankenv run` that its command has called a launcher. Open MPI 4 exits 0 where no node has
 * rankenv, and receipts alone can't tell that from a command that launches nothing. */
#pragma once

#include <stdbool.h>

/* Returns a socket to pass to launch_notice_came, or -1. */
int launch_notice_listen(const char *ticket);
/* Never waits, and does nothing if nobody listens. */
void launch_notice_send(const char *ticket);
/* Returns whether a process of this user sent a notice. Closes the socket, which may be -1. */
bool launch_notice_came(int listener);
