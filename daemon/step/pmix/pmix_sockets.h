/* Which processes hold the other ends of the connections that libpmix serves. */
#pragma once

#include <sys/types.h>

/* Returns the process that holds this socket, or 0. `likely` is looked at first, and may be 0. */
pid_t pmix_sockets_find_client(unsigned long client_inode, pid_t likely);
/* Call it before libpmix is given the connection. */
void pmix_sockets_note(int connection, unsigned long client_inode);
/* Ends the connections of a session whose leader has died, and waits for libpmix to close them.
 * Only then does it stop counting their client in fences; deregistering the client doesn't do that,
 * and keeps it from ever happening. */
void pmix_sockets_end_session(pid_t session);
