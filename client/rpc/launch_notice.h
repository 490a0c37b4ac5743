/* Tells rankenv run that a launcher has been called under its command. Open MPI 4 exits 0 where no
 * node has rankenv, and receipts alone can't tell that from a program that launches nothing. */
#pragma once

#include <stdbool.h>

/* Returns a socket for launch_notice_came, or -1. */
int launch_notice_listen(const char *ticket);
/* Does nothing where nobody listens. */
void launch_notice_send(const char *ticket);
/* Closes the socket, which may be -1. */
bool launch_notice_came(int listener);
