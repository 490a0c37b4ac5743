/* A connection on which this daemon answers: from a client or rank of this node, or from another
 * daemon. It is dropped when it sends garbage, falls silent or stops reading. */
#pragma once

#include "daemon/core/request.h"
#include "daemon/core/stream.h"

/* Takes the stream, and refuses it if the peer may not use this daemon. */
void connection_serve(struct bufferevent *stream, const struct peer *peer);

/* Sends a reply, unless the connection has ended. `shared` is as for stream_send. */
void connection_answer(struct connection *connection, const Wire__Message *reply,
                       struct blob *shared);
/* One more reply will come later. Until connection_settle says that it has, the pointer stays good
 * and silence is no fault. A connection that is owed many isn't read. */
void connection_owe(struct connection *connection);
void connection_settle(struct connection *connection);

/* Lets the connection stay silent, and calls `closed` when it ends. NULL undoes that. */
void connection_keep(struct connection *connection, void (*closed)(void *arg), void *arg);
bool connection_is_kept(const struct connection *connection);
void connection_notify(struct connection *connection, Wire__Message *notice);

/* From within a handler: ends the connection and hands over its stream, with no callbacks set and
 * with whatever is buffered either way. Answer the request first. */
struct bufferevent *connection_detach(struct connection *connection);
