/* TLS 1.3 keyed by a pre-shared key: no certificates, and no session outlives its connection. */
#pragma once

#include <event2/bufferevent.h>
#include <openssl/ssl.h>
#include <stdbool.h>

#include "daemon/net/keyfile.h"

/* Does OpenSSL's slow set-up now, so that the first connection needn't wait for it. */
void tls_prepare(void);
/* The same a few milliseconds from now, while the user's launcher is still starting. Returns -1 if
 * the timer can't be set. */
int tls_prepare_soon(void);

/* Returns a session for a caller that moves the bytes itself, and frees it with SSL_free. `key`
 * must live until the handshake ends. */
SSL *tls_create(bool accepting, struct key *key);

/* Takes a connected socket and starts the handshake, which ends with BEV_EVENT_CONNECTED or an
 * error. `key` must live until then. The caller owns the stream. */
struct bufferevent *tls_start(int fd, bool accepting, struct key *key);
/* Call this after BEV_EVENT_CONNECTED. Returns whether the peer proved that it has the key, rather
 * than some certificate. */
bool tls_confirm(struct bufferevent *stream);
