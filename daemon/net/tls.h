/* TLS 1.3 keyed by a pre-shared key: no certificates, and no session outlives its connection. */
#pragma once

#include <event2/bufferevent.h>
#include <openssl/ssl.h>
#include <stdbool.h>

#include "daemon/net/keyfile.h"

/* Does OpenSSL's slow set-up ahead of the first connection. */
void tls_prepare(void);
/* The same once a publisher and its launcher's wrapper have had their answers, while the launcher
 * is still starting. Returns -1 if it can't be arranged. */
int tls_prepare_soon(void);

/* A session for a caller that moves the bytes itself; `key` must live until its handshake ends. */
SSL *tls_create(bool accepting, struct key *key);

/* Starts the handshake on a connected socket, which the stream then owns. It ends with
 * BEV_EVENT_CONNECTED or an error; `key` must live until then. */
struct bufferevent *tls_start(int fd, bool accepting, struct key *key);
/* After BEV_EVENT_CONNECTED: whether the key, and not some certificate, made the session. */
bool tls_confirm(struct bufferevent *stream);
