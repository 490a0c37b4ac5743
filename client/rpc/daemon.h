/* A blocking client of a daemon on this node. It connects when it is first asked something, and
 * again if the daemon goes away: a cache may be killed with a job step, and a site daemon restart.
 */
#pragma once

#include "proto/util/arena.h"
#include "proto/util/env.h"
#include "proto/wire/local.h"
#include "proto/wire/message.h"

struct daemon_choice {
    bool site;       /* the site daemon, if one answers */
    bool await_site; /* and wait for one that seems to be restarting */
    bool home;       /* or else the private daemon of home_scope, if it runs */
    uint64_t home_scope;
    bool start; /* or else this one, which is started if need be */
    enum daemon_kind start_kind;
    uint64_t start_scope;
};

struct daemon {
    struct daemon_choice choice;
    int fd; /* -1 while there is no connection */
    enum daemon_kind kind;
    uint32_t last_id;
    Wire__Cause cause; /* of a failed request; UNREACHABLE if no answer came */
    bool resent;       /* the last request went twice, so it may have been carried out twice */
    /* Gets the notices that come while an answer is awaited. May be NULL. */
    void (*noticed)(void *arg, const Wire__Message *notice);
    void *arg;
};

/* These only choose, and can't fail. `env` says which job this process is in. */
struct daemon daemon_running(enum daemon_kind kind, uint64_t scope);
/* This process's own (daemon_scope.h), started if need be. */
struct daemon daemon_private(const struct env *env);
/* The one that can best serve this ticket. */
struct daemon daemon_for_ticket(const struct ticket *ticket, const struct env *env);

/* Connects now. For a caller that needs `fd` or `kind`, or only wants to know if it runs. */
int daemon_open(struct daemon *daemon, struct error *error);
void daemon_close(struct daemon *daemon);

/* Returns a reply of the expected kind, in the arena, or NULL. `timeout_ms` is what the daemon may
 * itself spend on waiting for another. */
Wire__Message *daemon_ask(struct daemon *daemon, Wire__Message *request,
                          Wire__Message__BodyCase expected, int64_t timeout_ms, struct arena *arena,
                          struct error *error);
/* The next message, such as a notice, or NULL. */
Wire__Message *daemon_receive(struct daemon *daemon, int64_t timeout_ms, struct arena *arena,
                              struct error *error);
