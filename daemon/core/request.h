/* A request as its handler sees it: who asks, and how to answer now or later. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "daemon/core/blob.h"
#include "proto/wire/frame.h"
#include "proto/wire/message.h"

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

/* A handler answers its request once, or defers it and answers the copy, which that frees. An
 * answer to a connection that has gone is dropped. */
struct request *request_defer(struct request *request);
void request_reply(struct request *request, Wire__Message *reply);
void request_reply_sharing(struct request *request, Wire__Message *reply, struct blob *shared);
void request_fail(struct request *request, Wire__Cause cause, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* The same with an error, whose hint the client can then tell from its cause. */
void request_fail_with(struct request *request, Wire__Cause cause, const struct error *error);
/* Gives every deferred request in the queue the same reply. */
void requests_reply(struct requests *requests, const Wire__Message *reply);
