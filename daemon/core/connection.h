/* A connection on which this daemon answers, and the requests that arrive on it.
 *
 * The peer is a client or rank of this node, or another daemon. Each request goes to
 * node.handle_request. A connection frees itself when the peer closes it, sends garbage, stays idle
 * or stops reading. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "daemon/core/stream.h"

struct connection;

/* Who is at the other end, according to the kernel, MUNGE or the key file. */
struct peer {
    uid_t uid;
    pid_t pid; /* as this daemon counts; 0 if it is remote or out of sight */
    bool remote;
};

struct request {
    struct connection *connection;
    uint32_t id;
    struct peer peer;
    uid_t user;                   /* whom it is for: the peer, or whom a site daemon vouches for */
    size_t size;                  /* charged to the user while it is deferred */
    const Wire__Message *message; /* NULL once deferred */
    uint32_t have_version;        /* of a deferred pull, whose message is gone */
    TAILQ_ENTRY(request) queue;
};

TAILQ_HEAD(requests, request);

/* Takes the stream and serves it, or refuses it if the peer may not use this daemon. */
void connection_serve(struct bufferevent *stream, const struct peer *peer);

/* Exempts the connection from the idle timeout, and calls `on_close` when it ends. The pointer is
 * valid until then. NULL undoes both. */
void connection_keep(struct connection *connection, void (*on_close)(void *arg), void *arg);
bool connection_is_kept(const struct connection *connection);
/* Sends a message that answers no request. It is dropped if the peer is far behind in reading. */
void connection_notify(struct connection *connection, Wire__Message *notice);

/* Ends the connection from within a handler, which must have answered its request. The caller then
 * owns the stream, which has no callbacks and keeps what is buffered in both directions. */
struct bufferevent *connection_detach(struct connection *connection);

/* A handler's request lives until the handler returns. To answer later, it takes this copy, which
 * lacks the message and is freed by the answer. Meanwhile the connection doesn't count as idle. */
struct request *request_defer(struct request *request);

/* Each request gets exactly one of these answers. It is dropped if the connection has ended. */
void request_reply(struct request *request, Wire__Message *reply);
/* `shared` is as for stream_send. */
void request_reply_sharing(struct request *request, Wire__Message *reply, struct blob *shared);
void request_fail(struct request *request, Wire__Cause cause, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* The client can tell this error's hint from its cause. */
void request_fail_with(struct request *request, Wire__Cause cause, const struct error *error);
/* Gives every deferred request in the queue the same reply, and empties the queue. */
void request_reply_all(struct requests *requests, const Wire__Message *reply);
