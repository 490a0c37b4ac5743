/* A TLS session between two daemons, whose records travel through a DVM's key-value store.
 *
 * The dialler takes a token of the other daemon's listener, and sends a connect request: the
 * session's id and TLS's first flight. After that each side numbers its records, puts one frame in
 * each, and ends with an empty one. That also ends the lookup which the other side has waiting. */
#pragma once

#include <event2/bufferevent.h>

#include "daemon/net/keyfile.h"
#include "daemon/net/pmix/dvm_kvs.h"

struct dvm_session;

/* Is called once, from the loop, unless the session is closed first. The callee owns the stream of
 * frames, and freeing that ends the session. With NULL, the session has failed and is freed. */
typedef void dvm_session_opened(void *arg, struct bufferevent *stream);

/* Returns a handle that is valid until `on_open` is called. Returns NULL if the store is closing or
 * the system is out of something. */
struct dvm_session *dvm_session_dial(struct dvm_kvs *kvs, const char *listener_id,
                                     const struct key *key, dvm_session_opened *on_open, void *arg);
/* Whether a dialled session has yet to get a token. */
bool dvm_session_awaits_token(const struct dvm_session *session);
/* Frees the session without calling `on_open`. */
void dvm_session_close(struct dvm_session *session);

/* Answers a connect request, whose bytes may be anything. `on_open` gets no `arg`, and may be
 * called before this returns. The session gives up by itself on a dialler that falls silent. */
void dvm_session_accept(struct dvm_kvs *kvs, const uint8_t *request, size_t size,
                        const struct key *key, dvm_session_opened *on_open);
