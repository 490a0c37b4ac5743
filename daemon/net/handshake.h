/* Turns a TCP socket into an authenticated stream: a Hello in the clear, its answer, and then TLS.
 *
 * A handshake has no timeout of its own. Its owner cancels it. */
#pragma once

#include <sys/socket.h>

#include "daemon/net/transport.h"

struct handshake;

/* Is called once, from the loop, unless the handshake is cancelled first. The handshake has been
 * freed by then. `peer` is the dialler's uid, and is for the accepting side. */
typedef void handshake_done(void *arg, const struct link_result *result, uid_t peer);

/* Connects to the address. The contact, which is copied, says how to authenticate. */
struct handshake *handshake_dial(const struct sockaddr *address, socklen_t size,
                                 const struct contact *contact, handshake_done *done, void *arg);
/* Takes an accepted socket. */
struct handshake *handshake_accept(int fd, handshake_done *done, void *arg);
/* Frees the handshake, which may be NULL, and closes its socket. */
void handshake_cancel(struct handshake *handshake);

/* If a slow munged on either node is holding the handshake up, returns the error that says so.
 * Otherwise, and for a NULL handshake, returns NULL. */
const struct error *handshake_delay(const struct handshake *handshake);
