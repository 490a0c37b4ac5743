/* A connection on which this daemon answers: from a client or rank of this node, or from another
 * daemon. It is dropped when it sends garbage, falls silent or stops reading. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "daemon/core/stream.h"

struct connection;

/* Who is at the other end, by the word of the kernel, MUNGE or the key file. */
struct peer {
    uid_t uid;
    bool remote;
};

struct request {
    struct connection *connection;
    uint32_t id;
    struct peer peer;
    uid_t user;                   /* whom it is for: the peer, or whom a site daemon vouches for */
    size_t size;                  /* charged to the user while it is deferred */
    const Wire__Message *message; /* NULL once deferred */
    uint32_t note;                /* for whoever defers it */
    TAILQ_ENTRY(request) queue;
};

TAILQ_HEAD(requests, request);

/* Takes the stream, and refuses it if the peer may not use this daemon. */
void connection_serve(struct bufferevent *stream, const struct peer *peer);

/* A handler answers its request once, or defers it and answers the copy, which that frees. An
 * answer to a connection that has gone is dropped. */
struct request *request_defer(struct request *request);
void request_reply(struct request *request, Wire__Message *reply);
void request_reply_sharing(struct request *request, Wire__Message *reply, struct blob *shared);
void request_fail(struct request *request, Wire__Cause cause, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Gives every deferred request in the queue the same reply. */
void requests_reply(struct requests *requests, const Wire__Message *reply);

/* Lets the connection stay silent, and calls `closed` when it ends. NULL undoes that. */
void connection_keep(struct connection *connection, void (*closed)(void *arg), void *arg);
bool connection_is_kept(const struct connection *connection);
void connection_notify(struct connection *connection, Wire__Message *notice);

/* From within a handler: ends the connection and hands over its stream, with no callbacks set and
 * with whatever is buffered either way. Answer the request first. */
struct bufferevent *connection_detach(struct connection *connection);
