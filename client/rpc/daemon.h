/* A blocking client of a daemon on this node.
 *
 * It connects when it is first asked something. If the daemon goes away it connects again and sends
 * the request again, since a cache may be killed with a job step and a site daemon may restart. So
 * a request can be carried out twice; see `resent`. */
#pragma once

#include "proto/util/arena.h"
#include "proto/util/env.h"
#include "proto/wire/local.h"
#include "proto/wire/message.h"

/* Which daemons to try, in this order. */
struct daemon_choice {
    char broker[32]; /* in a container, the one that this broker finds; else empty */
    bool site;       /* the site daemon, if one answers */
    bool await_site; /* and wait for one that seems to be restarting */
    bool home;       /* or else the private daemon of home_scope, if it runs */
    uint64_t home_scope;
    bool start; /* or else the one of start_kind and start_scope, which is started if need be */
    enum daemon_kind start_kind;
    uint64_t start_scope;
};

struct daemon {
    struct daemon_choice choice;
    int fd;                /* -1 while there is no connection */
    enum daemon_kind kind; /* of the daemon that `fd` leads to */
    uint32_t last_id;      /* of the latest request */
    Wire__Cause cause;     /* of a failed request; UNREACHABLE if no answer came */
    bool resent; /* the last request was sent again, so it may have been carried out twice */
    /* Gets the notices that come while an answer is awaited. May be NULL. */
    void (*on_notice)(void *arg, const Wire__Message *notice);
    void *arg;
};

/* These three return a client that has not connected yet, so they can't fail. `env` says which job
 * this process is in. Call daemon_close after using it. */

/* A client of the site daemon or of a home daemon, which it never starts. */
struct daemon daemon_running(enum daemon_kind kind, uint64_t scope);
/* A client of this process's own home daemon (see daemon_scope.h), which is started if need be. */
struct daemon daemon_private(const struct env *env);
/* A client of the daemon that the ticket's kind and scope name on this node, or else of a cache. */
struct daemon daemon_for_ticket(const struct ticket *ticket, const struct env *env);

/* Connects now, for a caller that needs `fd` or `kind`, or only wants to know whether the daemon
 * runs. Returns 0 or -1. */
int daemon_open(struct daemon *daemon, struct error *error);
/* Closes the connection, if there is one. The client can be used again. */
void daemon_close(struct daemon *daemon);

/* Returns a reply of the expected kind, in the arena. Otherwise it returns NULL and sets `cause`.
 * `timeout_ms` is what the daemon may itself spend waiting for another; we wait somewhat longer. */
Wire__Message *daemon_ask(struct daemon *daemon, Wire__Message *request,
                          Wire__Message__BodyCase expected, int64_t timeout_ms, struct arena *arena,
                          struct error *error);
/* Returns the next message, such as a notice, in the arena. Otherwise it closes the connection and
 * returns NULL, with errno ETIMEDOUT, ECONNRESET if the daemon hung up, or EPROTO. */
Wire__Message *daemon_receive(struct daemon *daemon, int64_t timeout_ms, struct arena *arena,
                              struct error *error);
