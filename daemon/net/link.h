/* The link between two daemons: an authenticated, private stream of frames, whatever carries it.
 * A transport is the two functions below and a row in link.c. It gives the streams that it accepts
 * to connection_serve. */
#pragma once

#include "daemon/core/stream.h"
#include "proto/wire/ticket.h"

enum link_trouble {
    LINK_SILENT, /* no answer; one may yet come */
    LINK_CLOSED, /* the host is up, and no daemon is there */
    LINK_DENIED, /* trying again won't help */
};

struct link_result {
    struct bufferevent *stream; /* the callee's to free; NULL if there is none */
    const char *transport;
    enum link_trouble trouble;
    struct error error;
};

/* Called exactly once, from the loop, and within the patience given. */
typedef void link_dialled(void *arg, const struct link_result *result);

struct transport {
    char letter;
    const char *name;
    /* Starts to accept links if it hasn't yet, and adds to the contact what a dialler needs. */
    int (*listen)(const Wire__Reach *reach, struct contact *contact, struct error *error);
    void (*dial)(const struct contact *contact, int64_t timeout_ms, link_dialled *done, void *arg);
};

/* Makes this daemon reachable, and says how. `reach` may be NULL for the defaults. */
int link_listen(const Wire__Reach *reach, struct contact *contact, struct error *error);
/* Starts the contact's transports in their order, each when the one before has failed or is slow.
 * The first to get through wins. */
void link_dial(const struct contact *contact, int64_t timeout_ms, link_dialled *done, void *arg);
/* Whether dialling this contact could reach nobody but this daemon. */
bool link_is_self(const struct contact *contact);
