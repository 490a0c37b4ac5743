/* A TLS session between two daemons, whose records travel through a DVM's key-value store.
 *
 * The dialler sends a connect request to the other daemon's listen key: the session's id and TLS's
 * first flight. After that each side numbers its records, puts one frame in each, and ends with an
 * empty one. */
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
struct dvm_session *dvm_session_dial(struct dvm_kvs *kvs, const char *listen_key,
                                     const struct key *key, dvm_session_opened *on_open, void *arg);
/* Frees the session without calling `on_open`. */
void dvm_session_close(struct dvm_session *session);

/* Answers a connect request, whose bytes may be anything. `on_open` gets no `arg`, and may be
 * called before this returns. The session gives up by itself on a dialler that falls silent. */
void dvm_session_accept(struct dvm_kvs *kvs, const uint8_t *request, size_t size,
                        const struct key *key, dvm_session_opened *on_open);
