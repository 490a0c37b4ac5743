/* From a TCP socket to an authenticated stream: a Hello in the clear, its answer, then TLS. */
#pragma once

#include <sys/socket.h>

#include "daemon/net/transport.h"

struct handshake;

/* Called once, from the loop, unless the handshake is cancelled first. It is freed by then. */
typedef void handshake_done(void *arg, const struct link_result *result, uid_t peer);

struct handshake *handshake_dial(const struct sockaddr *address, socklen_t size,
                                 const struct contact *contact, handshake_done *done, void *arg);
/* Takes the socket. */
struct handshake *handshake_accept(int fd, handshake_done *done, void *arg);
void handshake_cancel(struct handshake *handshake);
