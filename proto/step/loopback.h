/* A TCP port on the loopback address that only this user's processes can use. PMIx's clients speak
 * nothing but TCP, and libpmix believes the uid that a client states. */
#pragma once

#include <stdint.h>

/* Returns a non-blocking listener on a free port, or -1 with errno set. */
int loopback_listen(uint16_t *port);
/* Returns the next connection, and gives the inode of the socket at its other end. Returns -1 with
 * errno set if there is none, and with EACCES after closing one of another user's. */
int loopback_accept(int listener, unsigned long *far_inode);
